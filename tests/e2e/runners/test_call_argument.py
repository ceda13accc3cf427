"""A function's second parameter, `call`, in every language."""
import json

import pytest
from harness import ONE
from http_clients import FORM, Site, form
from languages import PROGRAMS, ask, copy_functions, run_function
from queueing import held


@pytest.fixture(params=PROGRAMS)
def calls(request, sandbox, need):
    return copy_functions(sandbox, need, f"calls.{request.param}")


def test_it_has_the_id_the_parameters_and_the_headers(sandbox, calls):
    site = Site(sandbox, *ONE, "--function", f"{calls}:act")
    params = {"width": "200", "städt": 'a "b"\n😀\\', "country": "NA", "empty": ""}
    options = [word for pair in params.items() for word in ("PARAM", *pair)]
    assert ask(site.pool, "show", "ID", "order-17", *options) == {
        "id": "order-17", "params": params, "headers": {}, "cancelled": False}
    shown = ask(site.pool, "show")
    assert shown["params"] == {} and shown["id"] not in ("", "order-17")

    headers = {"X-Request-Id": "abc", "X-Tenant": "blue", "Cookie": "secret=1"}
    shown = json.loads(site.call('"show"', "/call?width=50", headers).text)
    assert (shown["id"], shown["params"]) == ("abc", {"width": "50"})
    assert shown["headers"]["x-tenant"] == "blue" and "cookie" not in shown["headers"]


def test_a_rejection_is_the_callers_mistake(sandbox, calls):
    site = Site(sandbox, *ONE, "--function", f"{calls}:act")
    client = site.pool.client()
    assert "no städt" in client.refused("REJECTED", "CALL", "default", '"reject"')
    assert "caught" in client.refused("REJECTED", "CALL", "default", '"catch"')
    assert site.call('"reject"').problem == (400, "REJECTED")
    assert site.call('"status"', "/call?status=410").problem == (410, "REJECTED")
    wrong = site.call('"status"', "/call?status=200")
    assert wrong.problem == (422, "FAILED") and b"400 to 499" in wrong.body
    assert site.pool.await_rest()["starts"] == 1


def test_a_reply_type_is_for_one_reply(sandbox, calls):
    site = Site(sandbox, *ONE, "--function", f"{calls}:act")
    assert site.call('"type"', "/call?type=image/png").headers["Content-Type"] == "image/png"
    assert site.call('"typed parts"').headers.get_content_type() == "text/csv"
    assert site.call('"show"').headers.get_content_type() == "application/json"
    site.pool.client().refused("FAILED", "CALL", "default", '"type"',
                               "PARAM", "type", "text/plain\r\nSet-Cookie: a=1")
    assert site.pool.await_rest()["starts"] == 1


def test_a_vectorized_function_gets_a_list_of_calls(serve, calls):
    pool = serve(*ONE, "--batch", 8, "--vectorized", "--function", f"{calls}:together")
    with held(pool) as queue:
        queue.call('"a"', "PARAM", "n", "1")
        queue.call("{", "PARAM", "n", "2")
        queue.call('"reject"')
        queue.call('"b"')
        queue.call('"c"', "PARAM", "n", "5")
    assert queue.outcomes() == ['"1"', "FAILED", "REJECTED", '"none"', '"5"']


def test_a_parameter_with_a_default_is_not_the_call(serve, calls):
    pool = serve(*ONE, "--function", f"{calls}:with_default")
    assert ask(pool, 0) == "default"
    pool.client().refused("BADREQUEST", "CALL", "default", "0", "PARAM", "width", "1")


def printed_by(pool, request, *ids):
    """The lines of the log that hold each call's id."""
    for name in ids:
        pool.call(request, "ID", name)
    pool.stop()
    return [[line for line in pool.log().splitlines() if name in line] for name in ids]


def test_what_it_prints_is_logged_with_its_id(serve, calls):
    pool = serve(*ONE, "--function", f"{calls}:act")
    for (line,) in printed_by(pool, '"print"', "order-1", "order-2", "order-3"):
        assert "working" in line


@pytest.mark.parametrize("file, source, count", [
    ("f.py", "import sys\nsys.stdout = open(1, 'w', closefd=False)\nf = print", 1),
    ("f.rb", "$stdout.sync = false\ndef f(x) = puts(x)", 1),
    ("f.cjs", "exports.f = () => console.log(`${'x'.repeat(999)}\\n`.repeat(100).trim())", 100)])
def test_buffered_prints_are_written_before_the_reply(sandbox, serve, need, file, source, count):
    need(PROGRAMS[file.partition(".")[2]])
    sandbox.write(file, source)
    pool = serve(*ONE, "--function", f"{file}:f")
    assert list(map(len, printed_by(pool, "0", "order-1", "order-2"))) == [count, count]


PYTHON_CALLABLES = """
    import functools
    class Model:
        def __call__(self, x, call): return call.params
        def method(self, x, call): return call.params
    def by_keyword(x, *, call): return call.params
    def three(model, x, call): return call.params
    def other_name(x, context): return "unreachable"
    @functools.wraps(by_keyword)
    def supplied(x): return "its own"
    model, partial = Model(), functools.partial(three, None)"""

DECORATED = """
    import functools, xmlrpc.client
    def plain(x, call): return call.params
    def by_keyword(x, *, call): return call.params
    def wrap(f): return functools.wraps(f)(lambda *args, **kwargs: f(*args, **kwargs))
    class Decorator:
        def __init__(self, f): functools.update_wrapper(self, f)
        def __call__(self, *args, **kwargs): return self.__wrapped__(*args, **kwargs)
    class Model:
        @wrap
        def __call__(self, x, call): return call.params
        @wrap
        def method(self, x, call): return call.params
    f = """


@pytest.mark.parametrize("function", [
    "wrap(plain)", "wrap(wrap(by_keyword))", "Decorator(plain)", "Model()", "Model().method",
    "functools.lru_cache()(plain)", "functools.partial(wrap(Model.method), None)",
    "functools.wraps(plain)(lambda x, tries=3, *args, **kwargs: plain(x, *args, **kwargs))"])
def test_a_decorated_python_function_takes_it(sandbox, function):
    assert run_function(sandbox, "f.py:f", DECORATED + function, 0) == ["{}"]


@pytest.mark.parametrize("function", [
    "wrap(lambda x: x)", "functools.wraps(plain)(lambda x, tries=7: tries)",
    "xmlrpc.client._Method(lambda name, args: args[0], 'a proxy')"])
def test_a_python_wrapper_that_has_no_use_for_it_does_not(sandbox, function):
    assert run_function(sandbox, "f.py:f", DECORATED + function, 7) == ["7"]


def test_a_wrapped_ruby_method_takes_it(sandbox, need):
    need("ruby")
    assert run_function(sandbox, "f.rb:Model.f", """
        module Model; def self.f(_, call) = call.params; end
        module Timed; def f(...) = super(...); end
        Model.singleton_class.prepend(Timed)""", 0) == ["{}"]


@pytest.mark.parametrize("name", ["model", "model.method", "by_keyword", "partial"])
def test_python_callables_that_take_it(sandbox, name):
    assert run_function(sandbox, f"f.py:{name}", PYTHON_CALLABLES, 0) == ["{}"]


def test_python_callables_that_do_not(sandbox):
    assert run_function(sandbox, "f.py:supplied", PYTHON_CALLABLES, 0) == ['"its own"']
    assert "TypeError" in run_function(sandbox, "f.py:other_name", PYTHON_CALLABLES, 0)[0]


@pytest.mark.parametrize("source, takes_it", [
    ("async ({ a = ',)', b: [c, d] = [] } /* x, y */,\n call,\n) => typeof call", True),
    ("({ f(x, call) { return typeof call; } }).f", True),
    ("(x, callback) => typeof callback", False),
    ("x => Array.of(x, call)[1]; const call = 'undefined'", False)])
def test_node_functions_are_told_by_their_source(sandbox, need, source, takes_it):
    need("node")
    assert run_function(sandbox, "f.mjs:f", f"export const f = {source};", {}) == [
        '"object"' if takes_it else '"undefined"']


def test_it_has_every_file_and_field_of_a_form(sandbox, calls):
    site = Site(sandbox, *ONE, "--data", "text", "--function", f"{calls}:form")
    long, binary = "é" * 20_000, bytes(range(256))
    body = form((b"name=a", b"1"), (b"name=f; filename=../caf\xe9", b"first\n"),
                (b"name=g; filename=b", binary), (b"name=f; filename=c", b""),
                (b"name=a", long.encode()), (b"name=f; filename=d", b"12"), (b"name=a", b""),
                (b"name=long", long.encode()))
    first = ["café", b"first\n".hex()]
    assert json.loads(site.call(body, "/call?q=x", FORM).text) == {
        "request": 5, "params": {"q": "x", "a": "1", "name": "café", "long": long},
        "files": {"f": first, "g": ["b", binary.hex()]},
        "all": [[first, ["c", ""], ["d", "3132"]], ["1", long, ""], ["x"], []]}
    assert json.loads(site.call("x").text) == {"request": 1, "params": {}, "files": {},
                                               "all": [[]] * 4}


@pytest.mark.parametrize("data", ["bytes", "text"])
def test_a_result_of_another_kind_has_its_own_type(sandbox, calls, data):
    site = Site(sandbox, *ONE, "--data", data, "--function", f"{calls}:kinds")

    def result(request):
        answer = site.call(request)
        return answer.headers.get_content_type(), answer.text
    # Ruby has one class for text and bytes.
    is_bytes = data == "bytes" and calls.endswith(".rb")
    assert result("") == ("application/octet-stream" if is_bytes else "text/plain", "städt")
    assert result("x") == ("application/json", '{"n":1}')
    unfit = site.call("xx")
    assert unfit.problem == (422, "FAILED") and b"text or JSON: JSON has no" in unfit.body
    assert result("xxx") == ("application/json", '{"n":1}\n{"n":2}\n')


def test_a_large_result_has_its_own_type_too(sandbox):
    sandbox.write("f.py", "def f(request): return ['x' * (1 << 20)]")
    site = Site(sandbox, *ONE, "--data", "bytes", "--function", "f.py:f")
    answer = site.call(bytes(1 << 20))
    assert (answer.headers["Content-Type"], len(answer.body)) == ("application/json", (1 << 20) + 4)
