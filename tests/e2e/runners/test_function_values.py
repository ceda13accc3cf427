"""Values that JSON lacks, or that a library would change: converted, kept, or refused by name."""
import json
import os
import random

import pytest
from harness import ONE, PYTHON
from languages import need_language, run_function

EVALUATORS = {"py": "def f(code): return eval(code)",
              "cjs": "exports.f = (code) => eval(code);",
              "rb": "def f(code) = eval(code)",
              "R": "f <- function(code) eval(parse(text = code))"}


@pytest.fixture
def check(sandbox, need):
    """Each expression gives its JSON, or an error with what follows a `!`."""
    def check_results(extension, preamble, expected, flags=()):
        need_language(need, extension)
        source = "\n".join([*preamble, EVALUATORS[extension]])
        outcomes = run_function(sandbox, f"f.{extension}:f", source, *expected, flags=flags)
        for (code, wanted), outcome in zip(expected.items(), outcomes, strict=True):
            both_fail = wanted[0] == outcome[0] == "!"
            assert wanted[1:] in outcome if both_fail else outcome == wanted, code
    return check_results


def test_pythons_own_types(check):
    check("py", ["from dataclasses import make_dataclass", "from datetime import *",
                 "from decimal import Decimal", "from enum import Enum", "from uuid import UUID",
                 "from pathlib import Path", "Box = make_dataclass('Box', ['held'])",
                 "Day = Enum('Day', {'FIRST': date(2020, 1, 2)})"], {
        "Box([Box(Day.FIRST)])": '{"held":[{"held":"2020-01-02"}]}',
        "[datetime(2020, 1, 2, 3, tzinfo=timezone.utc), time(4), timedelta(seconds=1.5)]":
            '["2020-01-02T03:00:00+00:00","04:00:00",1.5]',
        "[Decimal('1.50'), Decimal(3), Path('/a')]": '[1.5,3,"/a"]',
        "{UUID(int=1): 1, Day.FIRST: 2}":
            '{"00000000-0000-0000-0000-000000000001":1,"2020-01-02":2}',
        "{'rows': [1, Box(object())]}": "!JSON has no object, at result['rows'][1]['held']",
        "{'price': Decimal('nan')}": "!JSON has no NaN, at result['price']",
        "[{(1, 2): 3}]": "!JSON has no tuple for a key, at result[0]",
        "Box": "!JSON has no type"})


def test_pydantic(check, need):
    need(check=[PYTHON, "-c", "import pydantic"])
    check("py", ["import datetime, pydantic", "class Order(pydantic.BaseModel):",
                 "    day: datetime.date", "    unit_price: int = pydantic.Field(alias='price')"],
          {"[Order(day='2020-01-02', price=3)]": '[{"day":"2020-01-02","price":3}]'})


def test_numpy_and_pandas(check, need):
    need(check=[PYTHON, "-c", "import pandas"])
    check("py", ["import numpy as np, pandas as pd", "days = pd.to_datetime(['2020-01-02', None])",
                 "frame = pd.DataFrame({'k': ['a', 'b'], 'x': [0.5, None], 'day': days})"], {
        "days.values": '["2020-01-02T00:00:00",null]',
        "frame.day": '["2020-01-02T00:00:00",null]',
        "np.datetime64(1, 'ns')": '"1970-01-01T00:00:00.000000001"',
        "np.array([1_500_000_000, 'NaT'], 'm8[ns]')": "[1.5,null]",
        "frame[:1].to_records(index=False)": '[["a",0.5,"2020-01-02T00:00:00"]]',
        "frame": '[{"k":"a","x":0.5,"day":"2020-01-02T00:00:00"},{"k":"b","x":null,"day":null}]',
        "frame[1:][['k']]": '[{"k":"b"}]',
        "frame.groupby('k')[['x']].count()": '[{"k":"a","x":1},{"k":"b","x":0}]',
        "frame[['k', 'k']]": "!the same name",
        "frame.assign(x=np.inf)": "!JSON has no Infinity, at result[0]['x']"})


def test_current_libraries(check):
    if "PROCPOOL_CURRENT" not in os.environ:
        pytest.skip("it needs conda-forge, and runs only with tools/test-current")
    check("py", ["import datetime, pandas, polars, pyarrow, pydantic, torch",
                 "columns = {'day': [datetime.date(2020, 1, 2), None]}",
                 "class Order(pydantic.BaseModel):",
                 "    day: datetime.date", "    unit_price: int = pydantic.Field(alias='price')"], {
        **dict.fromkeys(["pandas.DataFrame(columns)", "polars.DataFrame(columns)",
                         "pyarrow.table(columns)"], '[{"day":"2020-01-02"},{"day":null}]'),
        **dict.fromkeys(["polars.DataFrame(columns)['day']", "pyarrow.table(columns)['day']"],
                        '["2020-01-02",null]'),
        "Order(day='2020-01-02', price=3)": '{"day":"2020-01-02","price":3}',
        "torch.ones(2)": "[1.0,1.0]"},
        flags=["--start-timeout", "5m",
               "--interpreter", os.environ["PROCPOOL_CURRENT"] + "/python/bin/python3"])


def test_a_vectorized_function_may_return_a_frame(sandbox, need):
    need(check=[PYTHON, "-c", "import pandas"])
    assert run_function(sandbox, "f.py:f", "import pandas\nf = pandas.DataFrame", {"a": 1},
                        {"a": 2}, flags=["--vectorized", "--batch", 2]) == ['{"a":1}', '{"a":2}']


def test_nan_in_a_python_array_is_null(sandbox, check, need):
    need(check=[PYTHON, "-c", "import pandas"])
    check("py", ["import array, numpy as np, pandas as pd", "from math import nan, inf"], {
        **dict.fromkeys(["np.array([0.5, nan])", "np.array([0.5, nan], 'f4')",
                         "np.array([0.5, nan], object)", "pd.Series([0.5, nan])",
                         "pd.Index([0.5, nan])", "array.array('d', [0.5, nan])"], "[0.5,null]"),
        "{'a': np.array([[1, nan]])}": '{"a":[[1.0,null]]}',
        "pd.Series(['a', nan])": '["a",null]',
        "np.array([(1, nan)], 'i4,f4')": "[[1,null]]",
        "np.array([nan, inf])": "!JSON has no Infinity, at result[1]",
        "[np.float32(nan)]": "!JSON has no NaN, at result[0]"})


@pytest.mark.parametrize("file, source", [
    ("f.py", "import pandas\ndef f(xs): return pandas.Series(xs, ['a'] * len(xs), float)"),
    ("f.cjs", "exports.f = (xs) => Float32Array.from(xs, (x) => x ?? NaN);"),
    ("f.R", "f <- function(xs) vapply(xs, function(x) if (is.null(x)) NaN else x, 0)")],
    ids=["py", "cjs", "R"])
def test_nan_in_a_vectorized_array_is_null(sandbox, need, file, source):
    need_language(need, file[2:])
    need(check=[PYTHON, "-c", "import pandas"])
    assert run_function(sandbox, f"{file}:f", source, 0.5, None,
                        flags=["--vectorized", "--batch", 2]) == ["0.5", "null"]


def test_a_decimal_keeps_its_digits(check):
    check("py", ["from decimal import Decimal", "long = Decimal('12345678901234567.89')"], {
        "{long: [long, -Decimal(1) / 3]}":
            '{"12345678901234567.89":[12345678901234567.89,-0.3333333333333333333333333333]}',
        "Decimal('1e-400')": "1E-400"})


def test_a_series_keeps_its_labels(check, need):
    need(check=[PYTHON, "-c", "import pandas"])
    check("py", ["import pandas as pd"], {
        "pd.Series(list('aab')).value_counts()": '{"a":2,"b":1}',
        "pd.DataFrame({'k': [5, 7], 'x': [0.5, None]}).groupby('k').x.mean()": '{"5":0.5,"7":null}',
        "pd.Series([1], pd.to_datetime(['2020-01-02']))": '{"2020-01-02T00:00:00":1}',
        "pd.Series([1, 2], ['a', 'a'])": "!return series.reset_index()"})


def test_dropped_row_numbers_get_one_hint(sandbox, serve, need):
    need(check=[PYTHON, "-c", "import pandas"])
    sandbox.write("f.py", "import pandas as pd\n" + EVALUATORS["py"])
    pool = serve(*ONE, "--function", "f.py:f")
    assert pool.call('"pd.Series([2, 1])"') == "[2,1]" and "to_dict()" not in pool.log()
    assert [pool.call('"pd.Series([2, 1], [3, 7])"') for _ in range(3)] == ["[2,1]"] * 3
    pool.stop()
    assert pool.log().count("to_dict()") == 1


def test_node(check):
    check("cjs", [], {
        "({ rows: [1, { held: new Map() }] })": '!JSON has no Map, at result["rows"][1]["held"]',
        "[[0], [-(2n ** 64n)], new BigInt64Array(1)]": "[[0],[-18446744073709551616],[0]]",
        "Buffer.from([1])": '{"type":"Buffer","data":[1]}',
        "new Float32Array([0.5, NaN])": "[0.5,null]"})


LONG = [9007199254740993, {"id": -2 ** 63 - 1, "text": 'a"9007199254740993\\'}, [10 ** 30 + 1, 1]]
EXACT = [0.1 + 0.2, 2 ** 53 - 1, 2 ** 53, 5e-324, 1.7976931348623157e308, "9007199254740993",
         {"9007199254740993": "é", "x": [[1 / 3, 2], [None, 1e15 + 2]]},
         [{"x": 2 / 3}, {"x": None}], [random.Random(n).uniform(-1, 1) * 10.0 ** (n % 60 - 45)
                                       for n in range(3000)]]


@pytest.mark.parametrize("extension, source", [
    ("py", "def f(x): return x"), ("cjs", "exports.f = (x) => x;"), ("rb", "def f(x) = x"),
    ("R", "f <- identity")], ids=list(EVALUATORS))
def test_no_number_is_rounded(sandbox, need, extension, source):
    need_language(need, extension)
    replies = run_function(sandbox, f"f.{extension}:f", source, *LONG, *EXACT)
    assert list(map(json.loads, replies[len(LONG):])) == EXACT
    for sent, reply in zip(LONG, replies):
        assert "send it as a string" in reply if extension == "R" else json.loads(reply) == sent


def test_node_gets_a_bigint_only_where_a_number_could_round(sandbox, need):
    need("node")
    assert run_function(sandbox, "f.cjs:f", "exports.f = (x) => typeof x;", 2 ** 53 - 1, 2 ** 53,
                        1e300) == ['"number"', '"bigint"', '"number"']


def test_r_keeps_digits_and_names(check):
    check("R", [], {
        "0.1 + 0.2": "0.30000000000000004",
        "list(I(1 / 3), jsonlite::unbox(2^53), ts(c(0.1, 1 / 3)))":
            "[[0.3333333333333333],9007199254740992,[0.1,0.3333333333333333]]",
        "data.frame(x = c(1 / 3, NaN), day = as.Date(c('2020-01-02', NA)))":
            '[{"x":0.3333333333333333,"day":"2020-01-02"},{"x":null,"day":null}]',
        "as.POSIXlt('2020-01-02 03:04:05.1234567', tz = 'UTC')": '"2020-01-02 03:04:05"',
        "c(1, NaN)": "[1,null]",
        "list(c('1' = 5, '2' = 6), c('1' = 7))": "[[5,6],7]",
        "list(c(a = 1 / 3, b = NaN), c(only = 'x'))":
            '[{"a":0.3333333333333333,"b":null},{"only":"x"}]',
        "tapply(1:3, c('a', 'b', 'a'), sum)": '{"a":4,"b":2}'})


def test_ruby(check):
    check("rb", ["require 'date'", "Box = Struct.new(:held)"], {
        "Box.new([Date.new(2020, 1, 2), Time.utc(2020, 1, 2)])":
            '{"held":["2020-01-02","2020-01-02T00:00:00.000Z"]}',
        "{ rows: [1, Box.new(Object.new)] }": "!JSON has no Object, at result[:rows][1][:held]",
        "[].tap { _1 << _1 }": "!not JSON"})


def test_ruby_with_active_support(check, need):
    need("ruby", check=["ruby", "-e", "require 'active_support'"])
    check("rb", ["require 'active_support'", "require 'active_support/json'",
                 "class User; def initialize = @name = 'Ada'; end",
                 "class Card; def as_json(*) = { last: 4242 }; end",
                 "class Price; def to_json(*) = '5'; end"], {
        "User.new": '{"name":"Ada"}',
        "{ all: [User.new, Card.new, Price.new, '<'] }":
            '{"all":[{"name":"Ada"},{"last":4242},5,"<"]}',
        "Time.utc(2020, 1, 2)": '"2020-01-02T00:00:00.000Z"'})


def test_r_names_the_field(check):
    check("R", [], {
        "list(rows = list(1, list(held = sum)))": "!JSON has no function, at result$rows[[2]]$held",
        "data.frame(x = c(1, Inf))": "!no NaN or Inf, at result$x"})


def test_r_gets_strings_as_they_were_sent(sandbox, need):
    need_language(need, "R")
    kept = [[{"country": "NA"}], [{"country": "NA"}, {"country": None}], ["NA", "Inf"], "NA",
            [["NA", "NaN"], ["a", "b"]], {"$date": 1}, [{"_row": "a", "x": 1}], {"NA": [], "b": {}},
            [{"at": {"$date": 1}}, {"at": {"$date": 2}}], ['x,"NA"', "\\u0000", "😀"],
            [{"tags": ["NA", "-Inf"]}, {"tags": []}]]
    *same, missing, nul, half = run_function(sandbox, "f.R:f", "f <- identity", *kept, [1, "NA"],
                                             "a\0b", "\ud800")
    assert list(map(json.loads, same)) == kept and missing == "[1,null]"
    assert "cannot hold a NUL" in nul and "surrogate" in half
