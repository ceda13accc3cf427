"""What a function gets as `call`."""
from __future__ import annotations

import binascii
from typing import Any

from runner_channel import Call, Channel, as_utf8, parse_json


class Rejected(BaseException):
    """Unwinds a function that rejected its call. Its own `except Exception` lets this through."""


class File:
    """One file of a form."""
    __slots__ = ("name", "data")

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data

    def __repr__(self) -> str:
        return f"<file {self.name!r} of {len(self.data)} bytes>"


def files_by_field(entries: list[dict[str, str]], request: bytes) -> dict[str, list[File]]:
    files: dict[str, list[File]] = {}
    for entry in entries:
        data = binascii.a2b_base64(entry["data"])
        if not files:  # The first file begins with the request.
            data = bytes(request) + data
        files.setdefault(entry["field"], []).append(File(entry["name"], data))
    return files


class CallArgument:
    """What a function gets as `call`."""
    __slots__ = ("id", "caller", "params", "headers", "_about", "_files", "_call", "_channel",
                 "_vectorized")

    def __init__(self, call: Call, channel: Channel, vectorized: bool) -> None:
        about = parse_json(call.about.decode())[0]
        self.id: str = about.get("id", "")
        self.caller: str | None = about.get("caller")
        self.params: dict[str, str] = about.get("params", {})
        self.headers: dict[str, str] = about.get("headers", {})
        self._about = about
        self._files = files_by_field(about.pop("files"), call.request) if "files" in about else {}
        self._call, self._channel, self._vectorized = call, channel, vectorized

    def __repr__(self) -> str:
        return f"<call {self.id}>"

    @property
    def files(self) -> dict[str, File]:
        return {field: files[0] for field, files in self._files.items()}

    def all(self, name: str) -> list[Any]:
        """Every file of the form that has this field's name, or else every value."""
        if name in self._files or name not in self.params:
            return list(self._files.get(name, []))
        return [self.params[name], *self._about.get("repeats", {}).get(name, [])]

    @property
    def cancelled(self) -> bool:
        self._channel.look()
        return self._call.cancelled

    @property
    def reply_type(self) -> str | None:
        return self._call.reply_type

    @reply_type.setter
    def reply_type(self, text: str | None) -> None:
        if text is not None and not isinstance(text, str):
            raise TypeError(f"call.reply_type must be a str, not {type(text).__name__}")
        self._call.reply_type = text

    def reject(self, message: object, status: int = 400) -> None:
        if not isinstance(status, int) or not 400 <= status <= 499:
            raise ValueError(f"the status of a rejection must be 400 to 499, not {status!r}")
        self._call.rejection = self._call.rejection or rejection(message, status)
        if not self._vectorized:  # There the other calls of the list go on.
            raise Rejected


def rejection(message: object, status: int) -> bytes:
    return b"%d %b" % (status, as_utf8(str(message)[:1000]))
