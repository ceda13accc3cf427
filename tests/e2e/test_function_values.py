"""Values that JSON lacks, or that a library would change: converted, kept, or refused by name."""
import json
import os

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


@pytest.mark.parametrize("extension, plain, labelled, advice", [
    ("py", "pd.Series([2, 1])", "pd.Series(list('aab')).value_counts()", "to_dict()"),
    ("R", "c(2, 1)", "c(a = 2, b = 1)", "as.list(")], ids=["pandas", "R"])
def test_lost_labels_get_one_hint(sandbox, serve, need, extension, plain, labelled, advice):
    need_language(need, extension)
    need(check=[PYTHON, "-c", "import pandas"])
    preamble = "import pandas as pd\n" * (extension == "py")
    sandbox.write(f"f.{extension}", preamble + EVALUATORS[extension])
    pool = serve(*ONE, "--function", f"f.{extension}:f")
    assert pool.call(json.dumps(plain)) == "[2,1]" and advice not in pool.log()
    assert [pool.call(json.dumps(labelled)) for _ in range(3)] == ["[2,1]"] * 3
    pool.stop()
    assert pool.log().count(advice) == 1


def test_node(check):
    check("cjs", [], {
        "({ rows: [1, { held: new Map() }] })": '!JSON has no Map, at result["rows"][1]["held"]',
        "[[0], [1n]]": "!JSON has no BigInt, at result[1][0]",
        "Buffer.from([1])": '{"type":"Buffer","data":[1]}',
        "JSON.parse('9007199254740993')": "9007199254740992"})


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
