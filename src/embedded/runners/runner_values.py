"""Turns requests into values, and results and errors into bytes."""
from __future__ import annotations

import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from runner_channel import as_utf8

FORMS = {"json": "JSON", "text": "text", "bytes": "bytes"}
RESULTS = {"json": "JSON", "text": "text or JSON", "bytes": "bytes, text or JSON"}
MAX_SUMMARY, MAX_TRACEBACK = 1000, 8000
RUNNER_FILES = os.path.join(os.path.dirname(__file__), "runner")
ROW_NUMBERS_HINT = ("the function returned a pandas Series whose index has integers and no name, "
                    "which count as row numbers; to keep them, return series.to_dict()")
# The encoder cannot write a number from its digits. They go as a string between two of these.
DIGITS_MARK = f"<{os.urandom(16).hex()}>"


class Unfit(Exception):
    """A request or a result of the wrong form. It has no traceback worth showing."""


class Text(bytes):
    """A result that is not of the kind that --data names, and so has a type of its own."""
    type = "text/plain; charset=utf-8"


class Json(Text):
    type = "application/json"


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def from_numpy(value: Any) -> Any:
    """`tolist` alone would turn a time in nanoseconds into a bare number."""
    numpy, kind = sys.modules["numpy"], value.dtype.kind
    if value.dtype.names:
        return list(value if value.ndim else (value[name] for name in value.dtype.names))
    if kind == "m":
        return numpy.where(numpy.isnat(value), None, value / numpy.timedelta64(1, "s")).tolist()
    if kind == "M" and numpy.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        coarse = value.astype("datetime64[us]")
        exact = (coarse == value) | numpy.isnat(value)
        return numpy.where(exact, coarse.astype(object), value.astype(str)).tolist()
    return value.tolist()


def is_array(value: Any) -> bool:
    """Or a tensor, a series or a frame, of any library."""
    return any(hasattr(type(value), name) for name in ("tolist", "shape", "to_pylist"))


def without_nan(items: Any) -> Any:
    """For what an array became. There NaN stands for a missing value."""
    if isinstance(items, dict):
        return dict(zip(items, without_nan(list(items.values()))))
    if not isinstance(items, list):
        return items
    if items and type(items[0]) in (int, float):
        try:
            if not math.isnan(sum(items)):  # Many times as fast as a look at each.
                return items
        except (TypeError, OverflowError):
            pass
    floats = (float, getattr(sys.modules.get("numpy"), "floating", float))
    return [None if isinstance(item, floats) and item != item else without_nan(item)
            for item in items]


def has_labels(index: Any) -> bool:
    """As opposed to row numbers."""
    return any(index.names) or index.dtype.kind not in "iu"


def from_pandas_frame(frame: Any) -> Any:
    if has_labels(frame.index):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    if not frame.columns.is_unique:
        raise ValueError("two columns of the DataFrame have the same name")
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


class Digits:
    """A number that a float would round. The encoder refuses it, which leads to `Codec.plain`."""

    def __init__(self, number: Any) -> None:
        self.marked = f"{DIGITS_MARK}{number}{DIGITS_MARK}"


def from_decimal(number: Any) -> Any:
    if not number.is_finite():
        return float(number)
    if number.as_tuple().exponent >= 0:
        return int(number)
    exact = sys.modules["decimal"].Decimal(repr(float(number))) == number
    return float(number) if exact else Digits(number)


def from_pydantic(model: Any) -> Any:
    if hasattr(model, "model_dump"):
        return model.model_dump(mode="json", by_alias=True)
    return json.loads(model.json(by_alias=True))


# As FastAPI converts them. The classes go by name, so that none has to be imported.
CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "collections.deque": list,
    "datetime.date": lambda value: value.isoformat(),
    "datetime.time": lambda value: value.isoformat(),
    "datetime.timedelta": lambda value: value.total_seconds(),
    "decimal.Decimal": from_decimal,
    "enum.Enum": lambda value: value.value,
    "ipaddress._IPAddressBase": str,
    "pathlib.PurePath": str,
    "uuid.UUID": str,
    "numpy.generic": from_numpy,
    "numpy.ndarray": from_numpy,
    "pandas.DataFrame": from_pandas_frame,
    "pandas.NAType": lambda _: None,
    "pandas.NaTType": lambda _: None,
    "polars.DataFrame": lambda value: value.to_dicts(),
    "polars.Series": lambda value: value.to_list(),
    "pyarrow.ChunkedArray": lambda value: value.to_pylist(),
    "pyarrow.RecordBatch": lambda value: value.to_pylist(),
    "pyarrow.Scalar": lambda value: value.as_py(),
    "pyarrow.Table": lambda value: value.to_pylist(),
    "pydantic.BaseModel": from_pydantic,
}


def json_writer(convert: Callable[[Any], Any]) -> Callable[[Any, int], Any]:
    """Gives a function from a value and 0 to the pieces of its JSON."""
    encoders: Any = json.encoder
    try:  # JSONEncoder makes one of these for each value, which takes longer than using it.
        write: Callable[[Any, int], Any] = encoders.c_make_encoder(
            markers=None, default=convert, encoder=encoders.encode_basestring, indent=None,
            key_separator=":", item_separator=",", sort_keys=False, skipkeys=False, allow_nan=False)
        return write
    except (AttributeError, TypeError):  # It is private, and not every Python has it.
        encoder = json.JSONEncoder(default=convert, ensure_ascii=False, separators=(",", ":"),
                                   allow_nan=False, check_circular=False)
        return lambda value, _: [encoder.encode(value)]


class Codec:
    def __init__(self, data: str, hint: Callable[[str], None],
                 bad_request: type[Exception]) -> None:
        self.data, self.hint, self.bad_request = data, hint, bad_request
        self.decoder: Any = json.JSONDecoder(parse_constant=refuse_constant)
        self.json_pieces = json_writer(self.convert)
        self.conversions = {**CONVERSIONS, "pandas.Series": self.from_pandas_series}

    def decode(self, request: bytes) -> Any:
        try:
            if self.data == "json":
                text = request.decode().strip("\ufeff \t\r\n")
                try:  # What `decode` does inside, at half of its cost.
                    value, end = self.decoder.scan_once(text, 0)
                except StopIteration:
                    end = -1
                return value if end == len(text) else self.decoder.decode(text)  # Which says why.
            return request.decode() if self.data == "text" else request
        except (ValueError, RecursionError) as error:
            raise self.bad_request(
                f"the request is not {FORMS[self.data]} (see --data): {error}") from None

    def encode(self, value: Any) -> bytes:
        try:
            if self.data != "json":
                if isinstance(value, str):
                    return value.encode() if self.data == "text" else Text(value.encode())
                if self.data == "bytes" and isinstance(value, (bytes, bytearray, memoryview)):
                    return bytes(value)
            try:
                pieces = self.json_pieces(value, 0)
            except (TypeError, ValueError):  # The encoder converts no key, and names no field.
                pieces = self.json_pieces(self.plain(value, "result"), 0)
                pieces = ["".join(pieces).replace(f'"{DIGITS_MARK}', "")
                          .replace(f'{DIGITS_MARK}"', "")]
            body = "".join(pieces).encode("utf-8", "backslashreplace")
            return body if self.data == "json" else Json(body)
        except (TypeError, ValueError, RecursionError) as error:
            raise Unfit(f"the result is not {RESULTS[self.data]}: {error}"[:MAX_SUMMARY]) from None

    def as_list(self, results: Any, count: int) -> list[Any]:
        """What a vectorized function returned, with an item for each call."""
        name = type(results).__name__
        if is_array(results):  # Only its order counts, so a Series needs no labels.
            results = without_nan(results.to_list() if name == "Series" else self.convert(results))
        if not isinstance(results, (list, tuple)):
            raise Unfit(f"a vectorized function must return a list, not {name}")
        if len(results) != count:
            raise Unfit(f"the function took a list of {count} and returned one of {len(results)}")
        return list(results)

    def convert(self, value: Any) -> Any:
        """One step from a type that JSON lacks towards those that it has."""
        for kind in type(value).__mro__:
            conversion = self.conversions.get(f"{kind.__module__.split('.')[0]}.{kind.__name__}")
            if conversion:
                return conversion(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        if hasattr(type(value), "__dataclass_fields__"):
            return {field.name: getattr(value, field.name)
                    for field in sys.modules["dataclasses"].fields(value)}
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"JSON has no {type(value).__name__}")

    def from_pandas_series(self, series: Any) -> Any:
        index = series.index
        if has_labels(index):
            if index.nlevels > 1 or not index.is_unique:
                raise ValueError("the labels of the Series repeat or have levels, so they cannot "
                                 "be keys; return series.reset_index()")
            return dict(zip(without_nan(index.tolist()), series.tolist()))
        if type(index).__name__ != "RangeIndex":
            self.hint(ROW_NUMBERS_HINT)
        return series.tolist()

    def scalar_or_container(self, value: Any, place: str) -> Any:
        try:
            if isinstance(value, float) and not math.isfinite(value):
                refuse_constant(json.dumps(value))
            if value is None or isinstance(value, (str, int, float, dict, list, tuple)):
                return value
            if isinstance(value, Digits):
                return value.marked
            value = without_nan(self.convert(value)) if is_array(value) else self.convert(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{error}, at {place}") from None
        return self.scalar_or_container(value, place)

    def plain(self, value: Any, place: str) -> Any:
        """The value in JSON's own types. `place` names it in an error."""
        value = self.scalar_or_container(value, place)
        if isinstance(value, (list, tuple)):
            return [self.plain(item, f"{place}[{index}]") for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {self.plain_key(key, place): self.plain(item, f"{place}[{key!r}]")
                    for key, item in value.items()}
        return value

    def plain_key(self, key: Any, place: str) -> Any:
        scalar = self.scalar_or_container(key, f"a key of {place}")
        if isinstance(scalar, (dict, list, tuple)):
            raise ValueError(f"JSON has no {type(key).__name__} for a key, at {place}")
        return scalar.replace(DIGITS_MARK, "") if isinstance(scalar, str) else scalar


def format_traceback(error: BaseException) -> str:
    """From the first frame of the user's code."""
    frames = error.__traceback__
    while frames and (frames.tb_frame.f_code.co_filename.startswith(RUNNER_FILES)
                      or frames.tb_frame.f_globals.get("__name__", "").startswith(
                          ("asyncio.", "importlib"))):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def describe(error: BaseException) -> bytes:
    """A line that sums the error up, and then the traceback."""
    if isinstance(error, Unfit) or hasattr(type(error), "procpool_shows_no_traceback"):
        return as_utf8(str(error))
    lines = "".join(traceback.format_exception_only(type(error), error)).splitlines()
    # A SyntaxError begins with its place, indented.
    summary = next(line for line in lines if not line.startswith(" "))[:MAX_SUMMARY]
    details = format_traceback(error)[-MAX_TRACEBACK:]
    return as_utf8(summary if details == summary else f"{summary}\n{details}")
