"""Python's values and options, as the words of a command."""
from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from typing import Any


def _from_array(value: Any) -> Any:
    # `tolist` would turn some of numpy's times into bare numbers.
    if not hasattr(value, "tolist") or getattr(getattr(value, "dtype", 0), "kind", 0) in ("m", "M"):
        raise TypeError(f"JSON has no {getattr(value, 'dtype', type(value).__name__)}")
    return value.tolist()


_to_json = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=_from_array).encode


def _from_json(reply: bytes) -> Any:
    # Only the parts of a generator end in a newline.
    if reply.endswith(b"\n") or not reply:
        return [json.loads(line) for line in reply.splitlines()]
    return json.loads(reply.decode())


def to_bytes(data: str | None, request: Any) -> bytes:
    """`data` is the pool's --data, if it has a function."""
    if data == "json":
        return _to_json(request).encode()
    if isinstance(request, str):
        return request.encode()
    if isinstance(request, (bytes, bytearray, memoryview)):
        return bytes(request)
    raise TypeError(f"this pool takes str or bytes, not {type(request).__name__}")


def decoder(data: str | None, request: Any) -> Callable[[bytes], Any]:
    if data == "json":
        return _from_json
    if data == "text" or (data is None and isinstance(request, str)):
        return bytes.decode
    return bytes


def milliseconds(seconds: float) -> str:
    return "FOREVER" if seconds == math.inf else str(math.ceil(seconds * 1000))


def option_words(*, wait: float | None = None, timeout: float | None = None,
                 params: Mapping[str, object] | None = None, id: str | None = None,
                 key: str | None = None, priority: str | None = None,
                 once: str | None = None) -> list[object]:
    words: list[object] = []
    if wait is not None:
        words += ["WAIT", milliseconds(wait)] if wait else ["NOWAIT"]
    if timeout is not None:
        words += ["TIMEOUT", milliseconds(timeout)]
    for name, value in (params or {}).items():
        words += ["PARAM", name, str(value).lower() if isinstance(value, bool) else value]
    for name, value in (("ID", id), ("KEY", key), ("PRIORITY", priority), ("ONCE", once)):
        if value is not None:
            words += [name, value]
    return words
