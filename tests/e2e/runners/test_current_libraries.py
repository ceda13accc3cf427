"""Current interpreters and libraries: each pool's replies are those of a direct call.

tools/test-current makes the environments, and names their folder in PROCPOOL_CURRENT.
"""
import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from preloading import evaluating, preloaded, refusal

SLOW = ["--start-timeout", "5m", "--exit-timeout", "1m"]
REQUESTS = [0, 3, 7, 3]


def program(environment, name):
    folder = os.environ.get("PROCPOOL_CURRENT")
    if not folder:
        pytest.skip("it needs conda-forge, and runs only with tools/test-current")
    return Path(folder, environment, "bin", name)


class Case(NamedTuple):
    environment: str
    source: str  # It defines `f`.
    # If --preload refuses it: what the refusal must say, and the flags or source that follow that.
    refusal: tuple = ()
    cure: tuple = ()
    cured_source: str = ""


ONNX = """
import numpy, onnxruntime
from onnx import TensorProto, helper
x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
graph = helper.make_graph([helper.make_node("Mul", ["x", "x"], ["y"])], "square", [x], [y])
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = %d
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
def f(n): return session.run(None, {"x": numpy.float32([n, 2])})[0].tolist()"""
TORCH = """
import torch
torch.manual_seed(1)
model = torch.nn.Linear(64, 2).double()
def f(n): return model(torch.full([64], n).double()).round(decimals=6).tolist()
"""
XGBOOST = """
import numpy, xgboost
rows = numpy.arange(100.0)[:, None]
model = xgboost.XGBRegressor(n_estimators=5).fit(rows, rows[:, 0] % 10)
def f(n): return model.predict([[n]]).round(4).tolist()"""
PANDAS = """
import pandas, pyarrow
table = pandas.DataFrame({"name": ["a", "b"] * 5, "x": range(10)})
table.to_parquet("table.parquet")
def f(n):
    again = pandas.read_parquet("table.parquet")
    return [again[again.x > n].groupby("name").x.sum().to_dict(), table.name.str.upper()[n]]
"""
POLARS = """
def f(n):
    import polars
    table = polars.DataFrame({"name": ["a", "b"] * 5, "x": range(10)})
    return table.filter(polars.col("x") > n).group_by("name").sum().sort("name").to_dicts()"""
PYDANTIC = """
import pydantic
class Order(pydantic.BaseModel):
    count: int
    note: str = "é"
def f(n): return Order(count=str(n)).model_dump()"""
OPENMP = ("--env OMP_NUM_THREADS=1",), ("--env", "OMP_NUM_THREADS=1")

PYTHON_CASES = {
    "newest": Case("newest-python", "import asyncio\nasync def g(n): return n * n\n"
                                    "def f(n): return asyncio.run(g(n))"),
    "torch": Case("python", TORCH),
    "torch-warmed": Case("python", TORCH + "torch.rand(512, 512) @ torch.rand(512, 512)", *OPENMP),
    "onnxruntime": Case("python", ONNX % 2, ("intra_op_num_threads = 1",), (), ONNX % 1),
    "xgboost": Case("python", XGBOOST, *OPENMP),
    "pandas": Case("python", PANDAS),
    "pandas-newest": Case("newest-python", PANDAS),
    "pandas-parquet": Case("python", PANDAS + "f(0)", ("for pyarrow, read Parquet",), (), PANDAS),
    "polars": Case("python", "import polars" + POLARS, ('"polars-', "import it in the call"), (),
                   POLARS),
    "pydantic": Case("python", PYDANTIC),
    "pydantic-newest": Case("newest-python", PYDANTIC),
}


class Language(NamedTuple):
    extension: str
    interpreter: str
    direct: str  # Prints `f` of each of the REQUESTS, as one JSON array.
    loop: str  # Makes the file a program that calls `f` for each line.


PYTHON = Language("py", "python3", f"import json; print(json.dumps([*map(f, {REQUESTS})]))",
                  "import json, sys\nfor line in sys.stdin: print(json.dumps(f(int(line))))")
RUBY = Language("rb", "ruby", f"require 'json'; puts JSON.generate({REQUESTS}.map {{ f(_1) }})",
                "require 'json'; $>.sync = true; puts JSON.generate(f($_.to_i)) while gets")
NODE = Language("mjs", "node", f"console.log(JSON.stringify({REQUESTS}.map((n) => f(n))))", "")
R = Language(
    "R", "Rscript", f"cat(jsonlite::toJSON(lapply(c{tuple(REQUESTS)}, f), auto_unbox = TRUE))",
    'input <- file("stdin", "r")\nwhile (length(line <- readLines(input, 1))) {\n'
    '  writeLines(jsonlite::toJSON(f(as.numeric(line)), auto_unbox = TRUE)); flush(stdout()) }')

CASES = {
    **{name: (PYTHON, case) for name, case in PYTHON_CASES.items()},
    "ruby": (RUBY, Case("ruby", """require 'timeout'
        Timeout.timeout(9) { 1 }
        def f(n)
          late = (Timeout.timeout(0.01) { loop {} } rescue 'late')
          [Thread.new { sleep 0.01; n * n }.value, late, `echo #{n}`]
        end""")),
    "node": (NODE, Case("node", "export const f = (n) => ({ n, text: 'é'.repeat(n) })")),
    "R": (R, Case("r", """model <- lm(y ~ x, data.frame(x = 1:9, y = 2 * (1:9)))
        f <- function(n) {
          writeLines(format(round(predict(model, data.frame(x = n)))), file <- tempfile())
          readLines(file)
        }""")),
}


@pytest.mark.parametrize("name", CASES)
def test_replies_are_those_of_a_direct_call(sandbox, name):
    language, case = CASES[name]
    interpreter = program(case.environment, language.interpreter)
    sandbox.env["OMP_NUM_THREADS"] = "2"  # On one core there would be nothing to refuse.

    def file(stem, *texts):
        return sandbox.write(f"{stem}.{language.extension}", "\n".join([*texts, ""]))

    def function(source):
        return ["--function", f"{file('model', source)}:f", "--interpreter", interpreter]

    def loop(source):
        return ["--", interpreter, file("loop", source, language.loop)]

    def replies(*flags):
        result = sandbox.procpool("map", "-j", 1, *SLOW, *flags, timeout=900,
                                  input="".join(f"{n}\n" for n in REQUESTS))
        return [json.loads(line) for line in result.stdout.splitlines()]

    script = file("direct", case.source, language.direct)
    direct = json.loads(sandbox.run(interpreter, script).stdout)
    assert replies(*function(case.source)) == direct
    if language is NODE:
        assert "event loop" in refusal(sandbox, *SLOW, *function(case.source))
        return
    for worker in (function, loop):
        if case.refusal:
            error = refusal(sandbox, *SLOW, *worker(case.source))
            assert 'others, which are ' in error and all(each in error for each in case.refusal)
        cured = [*case.cure, *worker(case.cured_source or case.source)]
        assert replies("--preload", "--max-uses", 2, *cured) == direct


@pytest.mark.parametrize("kind", ["function", "program"])
@pytest.mark.parametrize("environment, language, loading, draw", [
    ("python", PYTHON, "import torch; torch.rand(1)", "torch.rand(1).item()"),
    ("newest-python", PYTHON, "import numpy; numpy.random.rand()", "numpy.random.rand()"),
    ("ruby", RUBY, "rand", "rand"),
    ("r", R, "set.seed(1)", "runif(1)")], ids=["torch", "numpy", "ruby", "R"])
def test_forks_draw_different_numbers(sandbox, kind, environment, language, loading, draw):
    worker = evaluating(sandbox, kind, language.extension, loading,
                        program(environment, language.interpreter))
    pool = preloaded(sandbox, *SLOW, "--max-uses", 1, *worker, ready=False)
    assert len({pool.call(json.dumps(draw), "WAIT", "FOREVER") for _ in range(3)}) == 3


@pytest.mark.parametrize("kind", ["function", "program"])
def test_the_thread_and_descriptors_of_ruby_itself_hide_none_of_the_programs(sandbox, kind):
    for loading, cause in [("Thread.new { sleep }", "has 3 threads"), ("A = IO.pipe", "a pipe")]:
        worker = evaluating(sandbox, kind, "rb", loading, program("ruby", "ruby"))
        assert cause in refusal(sandbox, *worker)
