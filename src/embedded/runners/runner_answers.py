"""Calls the function, and words its answers. One call at a time, or many, this is the same."""
from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any

from runner_call import CallArgument, Rejected, rejection
from runner_channel import Call, Channel
from runner_loading import attribute, is_async, required_parameters
from runner_values import Codec, Json, Text, Unfit, describe

PLAIN = {dict, list, str, bytes, int, float, bool, type(None)}  # Neither awaited nor streamed.


class Cancelled(Unfit):
    """Ends a stream that was stopped, which must not pass for a whole one."""

    def __str__(self) -> str:
        return "the call was cancelled"


async def close_stream(values: AsyncIterator[Any]) -> None:
    if hasattr(values, "aclose"):
        await values.aclose()


class Answerer:
    """The base of the two runners."""

    def __init__(self, channel: Channel, function: Any, data: str, vectorized: bool) -> None:
        self.channel, self.vectorized = channel, vectorized
        self.codec = Codec(data, channel.hint, attribute(function, "procpool_bad_request") or Unfit)
        self.is_async = is_async(function)
        second = required_parameters(function)[1:2]
        self.takes_call = second in (["call"], ["call="])
        self.function: Callable[..., Any] = function
        if second == ["call="]:
            self.function = lambda value, call: function(value, call=call)

    def argument(self, call: Call) -> CallArgument:
        return CallArgument(call, self.channel, self.vectorized)

    def call_alone(self, call: Call) -> Any:
        value = self.codec.decode(call.request)
        if self.takes_call:
            return self.function(value, self.argument(call))
        return self.function(value)

    def part(self, call: Call, value: Any) -> bytes:
        if call.rejection:  # The generator caught it, and went on.
            raise Rejected
        body = self.codec.encode(value)
        if isinstance(body, Text):
            call.reply_type = call.reply_type or body.type
        is_line = self.codec.data == "json" or isinstance(body, Json)
        return call.content(b"part", body + b"\n" if is_line else body)

    def reply(self, call: Call, body: bytes) -> bytes:
        if call.rejection:
            return call.message(b"reject", call.rejection)
        if isinstance(body, Text):
            call.reply_type = call.reply_type or body.type
        if call.reply_type:
            return call.content(b"reply", body)
        return b"reply %b %d\n%b" % (call.number, len(body), body)

    def failure(self, call: Call, error: BaseException, kind: bytes = b"error") -> bytes:
        """Even sys.exit only fails the call, unless it is in a child that the function forked."""
        if isinstance(error, KeyboardInterrupt) or self.channel.in_fork():
            raise error
        if hasattr(type(error), "procpool_rejects_with"):  # As the presets' helpers do.
            call.rejection = rejection(error, getattr(error, "procpool_rejects_with"))
        if call.rejection:
            return call.message(b"reject", call.rejection)
        return call.message(kind, describe(error))
