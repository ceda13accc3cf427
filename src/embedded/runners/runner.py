"""Serves a Python function, in the tagged framing of procpool-worker(7).

usage: runner.py FILE NAME json|text|bytes single|vectorized
"""
from __future__ import annotations

import atexit
import functools
import importlib.util
import io
import json
import os
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

PLAIN = {dict, list, str, bytes, int, float, bool, type(None)}  # Neither awaited nor streamed.
FORMS = {"json": "JSON", "text": "text", "bytes": "bytes"}
MAX_SUMMARY, MAX_TRACEBACK = 1000, 8000


class Unfit(Exception):
    """A request or a result of the wrong form. It has no traceback worth showing."""


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON has no {type(value).__name__}")
    return value.tolist()


def with_plain_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.tolist() if hasattr(key, "tolist") else key: with_plain_keys(item)
                for key, item in value.items()}
    return [with_plain_keys(item) for item in value] if isinstance(value, (list, tuple)) else value


decoder = json.JSONDecoder(parse_constant=refuse_constant)
encoders: Any = json.encoder
# JSONEncoder.encode makes one of these for each value, which takes longer than using it.
json_pieces = encoders.c_make_encoder(
    markers=None, default=from_numpy, encoder=encoders.encode_basestring, indent=None,
    key_separator=":", item_separator=",", sort_keys=False, skipkeys=False, allow_nan=False)


def decode(request: bytes, data: str) -> Any:
    try:
        if data == "json":
            text = request.decode().strip("\ufeff \t\r\n")
            value, end = decoder.raw_decode(text)
            return value if end == len(text) else decoder.decode(text)  # Which says what is wrong.
        return request.decode() if data == "text" else request
    except (ValueError, RecursionError) as error:
        raise Unfit(f"the request is not {FORMS[data]}: {error}") from None


def encode(value: Any, data: str) -> bytes:
    try:
        if data == "json":
            try:
                text = "".join(json_pieces(value, 0))
            except TypeError:  # The encoder asks `from_numpy` about values, but not about keys.
                text = "".join(json_pieces(with_plain_keys(value), 0))
            return text.encode("utf-8", "backslashreplace")  # JSON's own escape for a surrogate.
        if data == "text" and isinstance(value, str):
            return value.encode()
        if data == "bytes" and isinstance(value, (bytes, bytearray, memoryview)):
            return bytes(value)
        raise TypeError(f"its type is {type(value).__name__}")
    except (TypeError, ValueError, RecursionError) as error:
        raise Unfit(f"the result is not {FORMS[data]}: {error}") from None


def message(kind: bytes, body: bytes) -> bytes:
    return b"%b %d\n%b" % (kind, len(body), body)


def format_traceback(error: BaseException) -> str:
    """From the first frame of the user's code."""
    frames = error.__traceback__
    while frames and (frames.tb_frame.f_globals is globals() or frames.tb_frame.f_globals.get(
            "__name__", "").startswith(("asyncio.", "importlib"))):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def failure(error: BaseException) -> bytes:
    """The message for an error: a line that sums it up, and then the traceback."""
    if isinstance(error, Unfit) or hasattr(type(error), "procpool_shows_no_traceback"):
        text = str(error)
    else:
        lines = "".join(traceback.format_exception_only(type(error), error)).splitlines()
        # A SyntaxError begins with its place, indented.
        summary = next(line for line in lines if not line.startswith(" "))[:MAX_SUMMARY]
        details = format_traceback(error)[-MAX_TRACEBACK:]
        text = summary if details == summary else f"{summary}\n{details}"
    return message(b"error", text.encode("utf-8", "backslashreplace"))


@functools.lru_cache(maxsize=None)
def event_loop() -> Any:
    """Made at its first use, since --preload cannot share its sockets among forks."""
    import asyncio
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    atexit.register(loop.close)
    return loop


def awaited(value: Any) -> Any:
    return event_loop().run_until_complete(value) if isinstance(value, Awaitable) else value


class Channel:
    """Descriptors 3 and 4, which no child process of the function gets."""

    def __init__(self) -> None:
        self.requests = io.BufferedReader(io.FileIO(3), 1 << 16)
        self.answers = io.FileIO(4, "w")
        self.may_be_template = False
        os.set_inheritable(3, False)
        os.set_inheritable(4, False)
        os.register_at_fork(after_in_child=self.close_in_fork)

    def close_in_fork(self) -> None:
        if not self.may_be_template:
            self.requests.raw.close()  # Another thread may have held the buffer's lock.
            self.answers.close()

    def send(self, messages: bytes) -> None:
        while messages:  # A signal can cut a write short.
            messages = messages[self.answers.write(messages):]

    def await_first_call(self) -> None:
        """--preload forks its workers here, and those do need the descriptors."""
        self.send(b"ready\n")
        self.may_be_template = True
        self.requests.peek(1)
        self.may_be_template = False

    def read_calls(self, header: bytes) -> list[bytes]:
        kind, number = header.split()
        if kind == b"call":
            return [self.requests.read(int(number))]
        return self.read_batch(int(number))

    def read_batch(self, count: int) -> list[bytes]:
        return [self.read_calls(self.requests.readline())[0] for _ in range(count)]


class Runner:
    def __init__(self, channel: Channel, function: Callable[[Any], Any], data: str) -> None:
        self.channel, self.function, self.data = channel, function, data

    def failed(self, error: BaseException) -> bytes:
        """Even sys.exit only fails the call, unless it is in a child that the function forked."""
        if isinstance(error, KeyboardInterrupt) or self.channel.answers.closed:
            raise error
        return failure(error)

    def send_part(self, value: Any) -> None:
        ending = b"\n" if self.data == "json" else b""
        self.channel.send(message(b"part", encode(value, self.data) + ending))

    async def send_parts(self, values: AsyncIterator[Any]) -> None:
        async for value in values:
            self.send_part(value)

    def finish(self, result: Any) -> bytes:
        """Awaits or streams a result that needs it, and returns the reply."""
        result = awaited(result)
        if isinstance(result, AsyncIterator):
            awaited(self.send_parts(result))
        elif isinstance(result, Iterator):
            for value in result:
                self.send_part(value)
        else:
            return encode(result, self.data)
        return b""

    def answer_each(self, requests: list[bytes]) -> None:
        for request in requests:
            try:
                result = self.function(decode(request, self.data))
                reply = encode(result, self.data) if type(result) in PLAIN else self.finish(result)
                answer = b"reply %d\n%b" % (len(reply), reply)
            except BaseException as error:
                answer = self.failed(error)
            self.channel.send(answer)

    def answer_together(self, requests: list[bytes]) -> None:
        answers, values = {}, {}
        for index, request in enumerate(requests):
            try:
                values[index] = decode(request, self.data)
            except Unfit as error:
                answers[index] = failure(error)
        try:
            results = awaited(self.function(list(values.values()))) if values else []
            answers.update(zip(values, map(self.answer_with, as_list(results, len(values)))))
        except BaseException as error:
            answers.update(dict.fromkeys(values, self.failed(error)))
        self.channel.send(b"".join(answers[index] for index in range(len(requests))))

    def answer_with(self, result: Any) -> bytes:
        if isinstance(result, BaseException):
            return failure(result)
        try:
            return message(b"reply", encode(result, self.data))
        except Unfit as error:
            return failure(error)


def as_list(results: Any, count: int) -> list[Any]:
    results = results.tolist() if hasattr(results, "tolist") else results
    if not isinstance(results, (list, tuple)):
        raise Unfit(f"a vectorized function must return a list, not {type(results).__name__}")
    if len(results) != count:
        raise Unfit(f"the function took a list of {count} and returned one of {len(results)}")
    return list(results)


def load_module(file: str) -> ModuleType:
    """As if run by hand, but under its own name, so that its `__main__` block does not run."""
    sys.argv = [file]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if not file.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        module = sys.modules["__main__"] = importlib.import_module(file)
        return module
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    name = os.path.basename(file)[:-len(".py")].replace(".", "_")
    path = os.path.abspath(file)
    spec = importlib.util.spec_from_file_location(name + "_" * (name in sys.modules), path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # A pickle that the file wrote when run by hand looks for its classes in `__main__`.
    sys.modules["__main__"] = module
    with open(path, "rb") as source:  # Cached bytecode can miss an edit just before a reload.
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module


def load_function(file: str, name: str) -> Any:
    try:
        module = load_module(file)
    except (Exception, SystemExit) as error:
        sys.exit(format_traceback(error))
    function: Any = module
    for key in name.split("."):
        function = getattr(function, key, None)
    if not callable(function):
        names = [key for key, value in vars(module).items()
                 if callable(value) and getattr(value, "__module__", None) == module.__name__]
        sys.exit(f"{file} has no function {name}; it has: {', '.join(names) or 'none'}")
    return function


def main(file: str, name: str, data: str, mode: str,
         after_load: Callable[[], None] = lambda: None) -> None:
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore
    channel = Channel()
    runner = Runner(channel, load_function(file, name), data)
    answer = runner.answer_together if mode == "vectorized" else runner.answer_each
    channel.may_be_template = True
    after_load()
    channel.await_first_call()
    for header in channel.requests:
        answer(channel.read_calls(header))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4])
