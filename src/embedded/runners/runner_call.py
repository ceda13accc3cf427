"""What a function gets as `call`."""
from __future__ import annotations

from runner_channel import Call, Channel, as_utf8, parse_json


class Rejected(BaseException):
    """Unwinds a function that rejected its call. Its own `except Exception` lets this through."""


class CallArgument:
    """What a function gets as `call`."""
    __slots__ = ("id", "caller", "params", "headers", "_call", "_channel", "_vectorized")

    def __init__(self, call: Call, channel: Channel, vectorized: bool) -> None:
        about = parse_json(call.about.decode())[0]
        self.id: str = about.get("id", "")
        self.caller: str | None = about.get("caller")
        self.params: dict[str, str] = about.get("params", {})
        self.headers: dict[str, str] = about.get("headers", {})
        self._call, self._channel, self._vectorized = call, channel, vectorized

    def __repr__(self) -> str:
        return f"<call {self.id}>"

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
