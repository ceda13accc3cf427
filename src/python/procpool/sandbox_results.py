"""Requests to the preset python, and its results."""
from __future__ import annotations

import binascii
import importlib.util
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Union

from .errors import CallTimeout, Error, NoLease

Code = Union[str, bytes, Sequence[Union[str, "os.PathLike[str]"]]]
Content = Union[str, bytes]

LIMITS = {"memory_limit": "memory", "process_limit": "processes"}


class CodeError(NamedTuple):
    """An exception that the code did not catch. The traceback has only the code's own lines."""
    type: str
    message: str
    traceback: str


class Result:  # Not a dataclass, since that module would slow every import of this package.
    """What some code did. procpool-sandbox(3) explains each field.

    `status` is "ok", "error", "exit", "timeout", "memory", "processes" or "signal".
    """
    status: str
    stdout = stderr = ""
    truncated = state_lost = False
    value: str | None = None
    error: CodeError | None = None
    exit_status: int | None = None
    signal: int | None = None
    seconds = 0.0
    peak_memory = 0

    def __init__(self, **fields: Any) -> None:
        self.images: list[bytes] = []
        self.files: dict[str, bytes | None] = {}
        vars(self).update(fields)

    def __repr__(self) -> str:
        shown = (f"{name}={value!r:.1000}" for name, value in vars(self).items()
                 if value and name not in ("images", "files"))
        return f"Result({', '.join(shown)})"


def to_base64(data: Content) -> str:
    data = data.encode() if isinstance(data, str) else data
    return binascii.b2a_base64(data, newline=False).decode()


def to_request(code: Code, stdin: Content, files: Mapping[str, Content] | None,
               get: Iterable[str]) -> bytes:
    fields: dict[str, object]
    if isinstance(code, str):
        fields = {"code": code}
    elif isinstance(code, bytes):
        fields = {"code": importlib.util.decode_source(code)}
    elif not hasattr(code, "__iter__"):
        raise TypeError("code must be a string, bytes or a command's list of words, not "
                        f"{type(code).__name__}")
    elif not code:
        raise ValueError("the command is empty")
    else:
        fields = {"command": [os.fspath(word) for word in code]}
    if stdin:
        fields["stdin"] = (stdin if isinstance(stdin, str) else
                           str(stdin, "utf-8", "surrogateescape"))
    if files:
        fields["files"] = {name: to_base64(data) for name, data in files.items()}
    if get:
        fields["get"] = [get] if isinstance(get, str) else list(get)
    return json.dumps(fields).encode()


def join_lines(lines: str) -> dict[str, Any]:
    """Each line has more of the output, and the last has the other fields too."""
    parts = [json.loads(line) for line in lines.split("\n")[:-1]]
    streams = {name: "".join([part[name] for part in parts]) for name in ("stdout", "stderr")}
    return {**parts[-1], **streams} if parts else {}


def from_reply(reply: bytes) -> Result:
    fields = join_lines(reply.decode())
    fields["error"] = fields["error"] and CodeError(**fields["error"])
    fields["images"] = [binascii.a2b_base64(image) for image in fields["images"]]
    fields["files"] = {name: None if data is None else binascii.a2b_base64(data)
                       for name, data in fields["files"].items()}
    return Result(**fields)


def never_begun() -> Result:
    """For a step that was interrupted before the worker had it."""
    return Result(status="error", exit_status=1, error=CodeError("KeyboardInterrupt", "", ""))


def from_loss(loss: Error, seconds: float) -> Result:
    """For a step whose worker was killed, or had been."""
    so_far = join_lines(loss.parts)
    if loss.reason in LIMITS:
        status = LIMITS[loss.reason]
    elif isinstance(loss, CallTimeout) or so_far.get("status") == "timeout":
        status = "timeout"
    elif isinstance(loss, NoLease):
        status, so_far["error"] = "error", CodeError("NoLease", loss.summary, "")
    else:
        so_far.update(exit_status=loss.exit_status, signal=loss.signal)
        status = "signal" if loss.exit_status is None else "exit"
    so_far.update(status=status, seconds=seconds, state_lost=True)
    return Result(**so_far)
