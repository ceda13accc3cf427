"""--function: what is particular to Python, Node, Ruby and R."""
import functools
import json
import textwrap

import pytest
from harness import ONE, PYTHON
from languages import run_function
from queueing import queued


@pytest.fixture
def run(sandbox):
    return functools.partial(run_function, sandbox)


def test_python_takes_a_module_and_a_method(sandbox):
    (sandbox.path / "shop").mkdir()
    sandbox.write("shop/__init__.py", "")
    sandbox.write("shop/rates.py", "VAT = 2")
    sandbox.write("shop/prices.py", "from .rates import VAT\n"
                                    "class Till:\n def gross(self, net): return net * VAT\n"
                                    "till = Till()")
    assert sandbox.procpool("map", "-j", 1, "--function", "shop.prices:till.gross",
                            input="21\n").stdout == "42\n"


def test_python_sees_the_path_and_arguments_that_it_would_by_hand(sandbox, run):
    (reply,) = run("f.py:f", """
        import sys, json
        def f(_): return [sys.path, sys.argv, __file__]
        if __name__ == "__main__": print(json.dumps(f(0)))""", 0)
    assert json.loads(reply) == json.loads(sandbox.run("python3", "f.py").stdout)


@pytest.mark.parametrize("file", ["json.py", "runner.py", "my-model.v2.py"])
def test_python_files_with_awkward_names(run, file):
    assert run(f"{file}:f", """
        import json, pickle
        class Box: pass
        def f(x): return json.dumps(type(pickle.loads(pickle.dumps(Box()))) is Box)""",
               0) == ['"true"']


def test_python_loads_a_pickle_that_the_file_wrote_by_hand(sandbox, run):
    source = """
        import pickle
        class Model:
            def predict(self, x): return x + 1
        if __name__ == "__main__":
            pickle.dump(Model(), open("model.pickle", "wb"))
        model = pickle.load(open("model.pickle", "rb"))"""
    sandbox.run(PYTHON, sandbox.write("f.py", textwrap.dedent(source)))
    assert run("f.py:model.predict", source, 1) == ["2"]


@pytest.mark.parametrize("file", ["f.py", "my.model.py", "json.py"])
def test_python_multiprocessing(run, file):
    assert run(f"{file}:f", """
        from dataclasses import dataclass
        import multiprocessing
        @dataclass
        class Box:
            value: int
        def double(box): return Box(2 * box.value)
        def f(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.apply(double, [Box(21)]).value""",
               "fork", "spawn", "forkserver", flags=["--call-timeout", "1m"]) == ["42"] * 3


@pytest.mark.parametrize("statement", ["from .rates import VAT", "from shop.rates import VAT"])
def test_python_suggests_the_module_for_a_file_of_a_package(sandbox, statement):
    (sandbox.path / "shop").mkdir()
    sandbox.write("shop/rates.py", "VAT = 2")
    sandbox.write("shop/prices.py", f"{statement}\ndef gross(net): return net * VAT")
    for cwd, file, flags in ((".", "shop/prices.py", ""),
                             ("shop", "prices.py", f"--cwd {sandbox.path} ")):
        error = sandbox.procpool("map", "--cwd", cwd, "--function", f"{file}:gross", input="1\n",
                                 status=75).stderr
        assert f"try {flags}--function shop.prices:gross" in error
    assert sandbox.procpool("map", "--function", "shop.prices:gross", input="1\n").stdout == "2\n"


@pytest.mark.parametrize("make_loop", [
    "loop = asyncio.new_event_loop()",
    "other, loop = [asyncio.new_event_loop() for _ in 'ab']; asyncio.set_event_loop(loop)",
    "other, loop = [asyncio.new_event_loop() for _ in 'ab']; "
    "asyncio.run_coroutine_threadsafe(asyncio.sleep(0), other).result("
    "threading.Thread(target=other.run_forever, daemon=True).start())"],
    ids=["only", "current", "not running"])
def test_python_calls_run_on_the_loop_that_opened_a_connection(run, make_loop):
    assert run("f.py:f", f"""
        import asyncio, socket, threading
        {make_loop}
        ours, theirs = socket.socketpair()
        reader, writer = loop.run_until_complete(asyncio.open_connection(sock=ours))
        async def f(text):
            theirs.send(text.encode())
            return (await reader.read(9)).decode()""", "a", "b") == ['"a"', '"b"']


def test_python_without_the_private_json_encoder(sandbox, run):
    sandbox.write("sitecustomize.py", "import json\njson.encoder.c_make_encoder = None")
    good, bad = run("f.py:f", "def f(x): return {'é': [x * 1e308]}", 0, 2,
                    flags=["--env", f"PYTHONPATH={sandbox.path}"])
    assert good == '{"é":[0.0]}' and "no Infinity" in bad


@pytest.mark.parametrize("threads, hints", [(1000, 1), (1, 0)])
def test_too_many_torch_threads_get_one_hint(sandbox, serve, threads, hints):
    sandbox.write("torch.py", f"def get_num_threads(): return {threads}")
    sandbox.write("f.py", "import torch\nf = abs")
    pool = serve("--size", 3, "--function", "f.py:f")
    assert pool.call("-1") == "1"
    pool.stop()
    assert pool.log().count("--env OMP_NUM_THREADS=") == hints


def test_a_python_fork_has_neither_pipe_and_its_exit_answers_nothing(run):
    assert run("f.py:f", """
        import os, sys
        def forked():
            if os.fork() == 0:
                sys.exit(10 + os.path.exists("/dev/fd/3") + os.path.exists("/dev/fd/4"))
            return os.waitstatus_to_exitcode(os.wait()[1])
        def f(x): return [x, forked()]""", 1, 2) == ["[1,10]", "[2,10]"]


def test_python_sys_exit_only_fails_the_call(run):
    first, second, third = run("f.py:f", """
        import os, sys
        def f(x): return sys.exit(x) if x else os.getpid()""", 0, "usage: f NUMBER", 0)
    assert first == third and "SystemExit: usage: f NUMBER" in second


def test_python_async_has_one_loop_for_life(run):
    first, error, parts, last = run("f.py:f", """
        import asyncio
        loops = []
        async def count():
            for number in (1, 2):
                await asyncio.sleep(0)
                yield number
        async def later(x):
            await asyncio.sleep(0)
            loops.append(asyncio.get_running_loop())
            return len(set(loops)) / x
        def f(x): return count() if x == "count" else later(x)""", 1, 0, "count", 1)
    assert (first, parts, last) == ("1.0", "1\n2\n", "1.0")
    assert "ZeroDivisionError" in error and "asyncio/" not in error


def test_python_signals_do_not_cut_a_large_reply_short(run):
    assert run("f.py:f", """
        import signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        def f(size):
            signal.setitimer(signal.ITIMER_REAL, *[0.0005 if size else 0] * 2)
            return "x" * size""", 3_000_000, 0) == [json.dumps("x" * 3_000_000), '""']


def test_python_async_and_vectorized(run):
    assert run("f.py:f", "async def f(xs): return tuple(-x for x in xs)", 1, 2,
               flags=["--vectorized", "--batch", 4]) == ["-1", "-2"]


def test_numpy_values_become_json(sandbox, serve, need, run):
    need(check=[PYTHON, "-c", "import numpy"])
    *values, inf = run("f.py:f", "import numpy as np\ndef f(code): return eval(code)",
                       "np.arange(4).reshape(2, 2)", "[np.float32(0.5), np.bool_(1), np.int8(3)]",
                       "[{np.int64(1): np.str_('a')}]", "np.array([np.inf])")
    assert values == ["[[0,1],[2,3]]", "[0.5,true,3]", '[{"1":"a"}]'] and "not JSON" in inf
    sandbox.write("g.py", "import numpy as np\ndef g(rows): return np.array(rows).sum(axis=1)")
    pool = serve(*ONE, "--batch", 4, "--vectorized", "--function", "g.py:g")
    assert queued(pool, "[1, 2]", "[3, 4]").outcomes() == ["3", "7"]


def test_python_errors_of_any_size_and_spelling(run):
    long, odd, deep, circle, fine = run("f.py:f", """
        def f(x):
            if x == "deep": f(x)
            if x == "circle": return (ring := [], ring.append(ring))
            if x == "long": raise KeyError("k" * 20_000_000)
            if x == "odd": raise OSError("\\udcff")
            return "\\ud800"
        """, "long", "odd", "deep", "circle", "fine")
    assert "KeyError" in long and len(long) < 20_000 and "not JSON" in circle
    assert "OSError" in odd and "RecursionError" in deep and fine == r'"\ud800"'


COMPILED = 'Object.defineProperty(exports, "__esModule", { value: true });'  # As tsc begins.


@pytest.mark.parametrize("function, source", [
    ("f.mjs:f", "const one = await 1; export const f = async (x) => x + one;"),
    ("f.mjs:default", "export default (x) => x + 1;"),
    ("f.js:f", "module.exports = function f(x) { return x + 1; };"),
    ("f.js:f", "module.exports = new (class { one = 1; f(x) { return x + this.one; } })();"),
    ("f.js:default", f"{COMPILED} exports.default = (x) => x + 1;"),
    ("f.js:f", f"{COMPILED} exports.default = f; function f(x) {{ return x + 1; }}"),
    ("f.js:f", f"{COMPILED} exports.default = {{ one: 1, f(x) {{ return x + this.one; }} }};"),
    ("f.mjs:model.f", "export const model = { one: 1, f(x) { return x + this.one; } };"),
])
def test_node_modules_of_each_kind(need, run, function, source):
    need("node")
    assert run(function, source, 1) == ["2"]


def test_node_values(need, run):
    need("node")
    replies = run("f.mjs:f", "export const f = (code) => eval(code);",
                  "undefined", "new Float32Array([0.5])", "new Date(0)",
                  "(async function* () { yield 1; await null; yield 2; })()",
                  "({ a: new Map() })", "1 / 0", "[Promise.resolve()]",
                  "Promise.reject(new TypeError('later'))", "throw 'a string'", "throw null")
    assert replies[:4] == ["null", "[0.5]", '"1970-01-01T00:00:00.000Z"', "1\n2\n"]
    reasons = ["no Map", "no Infinity", "no Promise", "TypeError: later", "a string",
               "null"]
    for reason, reply in zip(reasons, replies[4:], strict=True):
        assert reply.startswith("!") and reason in reply


def test_node_runs_timers_between_calls(sandbox, serve, need):
    need("node")
    sandbox.write("f.mjs", "export function f() { setTimeout(() => console.log('later'), 20); }")
    pool = serve(*ONE, "--function", "f.mjs:f")
    assert pool.call("0") == "null"
    pool.await_log("later")


def test_a_node_syntax_error_in_a_module_has_its_line(sandbox, need):
    need("node")
    sandbox.write("f.mjs", "\nexport const = 1;")
    assert "f.mjs:2" in sandbox.procpool("map", "--function", "f.mjs:f", input="1\n",
                                         status=75).stderr


def test_ruby(need, run):
    need("ruby")
    in_fork = 'Process.wait2(fork { exit!([3, 4].count { File.pipe?("/dev/fd/#{_1}") }) })[1].to_i'
    source = """
        def message(_) = 'a name that the runner has too'
        Price = Struct.new(:cents) { def to_json(*) = cents.to_s }
        module Shop
          def self.run(code) = eval(code)
        end"""
    first, left, forked, lazy, own, last = run(
        "f.rb:Shop.run", source, "$$", "exit 3", in_fork, "(1..).lazy.map { _1 * 2 }.take(2)",
        "{ a: Price.new(5), b: ARGV }", "$$")
    assert first == last and "SystemExit" in left
    assert (forked, lazy, own) == ("0", "2\n4\n", '{"a":5,"b":[]}')


def test_r(need, run):
    need("Rscript", check=["Rscript", "-e", "library(jsonlite)"])
    source = """
        paste0 <- c <- function(...) stop("a name that the runner uses too")
        f <- function(code) eval(parse(text = code))"""
    assert run("f.r:f", source, "ls(globalenv())", "data.frame(a = 1:2)", "NA", "pi",
               "{ warning('only a warning'); I(1) }") == [
        '["c","f","paste0"]', '[{"a":1},{"a":2}]', "null", "3.141592653589793", "[1]"]
    assert run("f.r:f", "f <- function(xs) sqrt(unlist(xs))", 4, 9,
               flags=["--vectorized", "--batch", 4]) == ["2", "3"]
    (error,) = run("f.r:f", "f <- function(xs) data.frame(a = 1:3)", 4, flags=["--vectorized"])
    assert "not data.frame" in error
