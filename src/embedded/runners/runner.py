"""Serves a Python function, in the second tagged framing of procpool-worker(7).

usage: runner.py FILE NAME json|text|bytes single|vectorized
"""
from __future__ import annotations

import io
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any

from runner_answers import PLAIN, Answerer, Cancelled, close_stream
from runner_channel import READ_SIZE, REQUESTS, Call, Channel
from runner_loading import crowding_hint, load_function
from runner_loop import Tasks
from runner_memory import LARGE
from runner_values import Unfit


class SerialRunner(Answerer):
    """Runs one call, or one batch, at a time."""
    may_interrupt = False
    started_tasks: Tasks | None = None

    def tasks(self) -> Tasks:
        """From its first use, the event loop also runs between calls."""
        if not self.started_tasks:
            self.started_tasks = Tasks(self.channel)
            self.channel.read = self.started_tasks.read
        return self.started_tasks

    def serve(self) -> None:
        if self.is_async:  # The file may have started tasks.
            self.tasks()
        if not self.vectorized and not self.takes_call:
            self.serve_quickly()
        answer = self.answer_together if self.vectorized else self.answer_each
        for calls in iter(self.channel.next_batch, None):
            answer(calls)
        if self.started_tasks:
            self.started_tasks.finish()

    def serve_quickly(self) -> None:
        channel = self.channel
        while not channel.ended:
            if channel.batches or channel.batch_size > 1:
                self.answer_each(channel.next_batch() or [])
                continue
            data = channel.read(REQUESTS, READ_SIZE)
            channel.ended = not data
            self.answer_quickly(io.BytesIO(data))

    def answer_quickly(self, chunk: io.BytesIO) -> None:
        """A call with a small, plain reply does without a `Call`, which would double its cost.

        At the first message that is anything else, the channel gets the rest of the chunk.
        """
        channel, function = self.channel, self.function
        decode, encode = self.codec.decode, self.codec.encode
        for header in chunk:
            if header[-1] != 10:  # A newline.
                return channel.parse(header)
            kind, number, digits = header.split()
            length = int(digits)
            request = chunk.read(length)
            if len(request) < length or (kind != b"ahead" and kind != b"call"):
                return channel.parse(header + request + chunk.read())
            if kind == b"call":
                channel.skipping = False
            elif not channel.may_begin(number):
                continue
            try:
                result = function(decode(request))
                body = encode(result) if type(result) in PLAIN else None
                if type(body) is bytes and len(body) < LARGE:
                    answer = b"reply %b %d\n%b" % (number, len(body), body)
                else:
                    call = channel.begin(number, request)
                    rest = chunk.read()
                    if rest:  # A stream reads on, to look for its cancel.
                        channel.parse(rest)
                    answer = self.reply_alone(call, self.finish(call, result) if body is None
                                              else body)
                    del channel.running[number]
            except BaseException as error:
                answer = self.failure(channel.begin(number, request), error)
                del channel.running[number]
            channel.send_answers(answer, number)

    def answer_each(self, calls: list[Call]) -> None:
        channel = self.channel
        reply = self.reply_alone if len(calls) == 1 else self.reply
        for call in calls:
            if not call.ahead:
                channel.skipping = False
            elif not channel.may_begin(call.number):
                del channel.running[call.number]
                continue
            try:
                result = self.call_alone(call)
                plain = type(result) in PLAIN
                answer = reply(call, self.codec.encode(result) if plain
                               else self.finish(call, result))
            except BaseException as error:
                answer = self.failure(call, error)
            del channel.running[call.number]
            channel.send_answers(answer, call.number)

    def reply_alone(self, call: Call, body: bytes) -> bytes:
        """The shared memory has room for one reply, so no further call may begin after it."""
        self.channel.leave_if_fork()
        if (len(body) < LARGE or type(body) is not bytes or call.rejection
                or not self.channel.memory.put(body)):
            return self.reply(call, body)
        self.channel.skipping = True
        return call.content(b"reply-in-memory", b"%d" % len(body))

    def answer_together(self, calls: list[Call]) -> None:
        answers, values = {}, {}
        for call in calls:
            try:
                values[call] = self.codec.decode(call.request)
            except Unfit as error:
                answers[call] = self.failure(call, error)
        try:
            results = self.awaited(self.call_together(values), list(values)) if values else []
            rows = self.codec.as_list(results, len(values))
            answers.update(zip(values, map(self.row, values, rows)))
        except BaseException as error:
            kind = b"batch-error" if len(values) > 1 else b"error"
            for call in values:
                answers[call] = self.failure(call, error, kind)
        for call in calls:
            del self.channel.running[call.number]
        self.channel.send_answers(b"".join(answers[call] for call in calls))

    def call_together(self, values: dict[Call, Any]) -> Any:
        if self.takes_call:
            return self.function(list(values.values()), list(map(self.argument, values)))
        return self.function(list(values.values()))

    def row(self, call: Call, result: Any) -> bytes:
        """The answer for an item of the list that a vectorized function returned."""
        if isinstance(result, BaseException):
            return self.failure(call, result)
        try:
            return self.reply(call, self.codec.encode(result))
        except Exception as error:
            return self.failure(call, error)

    def finish(self, call: Call, result: Any) -> bytes:
        """Awaits or streams a result that needs it, and returns the reply."""
        result = self.awaited(result, [call])
        if isinstance(result, AsyncIterator):
            self.run_until(self.stream_async(call, result), lambda: self.stops(call))
        elif isinstance(result, Iterator):
            self.stream(call, result)
        else:
            return self.codec.encode(result)
        return b""

    def stops(self, call: Call) -> bool:
        """Whether an async generator is to end."""
        return call.stream_cancelled or (call.cancelled and self.takes_call)

    def send_part(self, call: Call, value: Any) -> None:
        self.channel.send(self.part(call, value))
        self.channel.look()

    def stream(self, call: Call, values: Iterator[Any]) -> None:
        try:
            for value in values:
                self.send_part(call, value)
                if call.stream_cancelled:
                    raise Cancelled
        finally:
            if isinstance(values, Generator):
                values.close()

    async def stream_async(self, call: Call, values: AsyncIterator[Any]) -> None:
        try:
            async for value in values:
                self.send_part(call, value)
                if self.stops(call):
                    raise Cancelled
        finally:
            self.may_interrupt = False  # Or the cancel could cut its clean-up short.
            await close_stream(values)

    def awaited(self, result: Any, calls: list[Call]) -> Any:
        if not isinstance(result, Awaitable):
            return result
        if not self.takes_call:
            return self.tasks().result_of(self.tasks().start(result))
        return self.run_until(result, lambda: all(call.cancelled for call in calls))

    def run_until(self, work: Awaitable[Any], unwanted: Callable[[], bool]) -> Any:
        """Runs it as a task, which is cancelled once it is unwanted."""
        tasks = self.tasks()
        loop, channel, task = tasks.loop, self.channel, tasks.start(work)
        self.may_interrupt = True

        def check() -> None:
            channel.read_if_ready()
            if channel.ended:
                loop.remove_reader(REQUESTS)
            if not task.done() and self.may_interrupt and unwanted():
                self.may_interrupt = False
                task.cancel()

        loop.add_reader(REQUESTS, check)
        channel.on_look = lambda: loop.call_soon_threadsafe(check)
        if unwanted():  # The cancel came with the call.
            loop.call_soon(check)
        try:
            return tasks.result_of(task)
        finally:
            channel.on_look = None
            if not channel.in_fork():  # A fork shares its parent's epoll.
                loop.remove_reader(REQUESTS)


def main(file: str, name: str, data: str, mode: str,
         after_load: Callable[[], None] = lambda: None) -> None:
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore
    kind: Any = SerialRunner
    concurrent = os.environ.pop("PROCPOOL_CONCURRENCY", None)  # Not for a pool that it starts.
    if concurrent:  # Only then, since asyncio is slow to import.
        from runner_concurrent import ConcurrentRunner
        kind = ConcurrentRunner
    channel = Channel()
    function = load_function(file, name)
    runner = kind(channel, function, data, mode == "vectorized")
    if concurrent and not runner.is_async:
        sys.exit(f"--concurrency needs an async function, and {name} in {file} is not one; "
                 "define it with `async def`, or use --size for more workers")
    features = {"params": runner.takes_call, "concurrent": concurrent,
                "large-messages": not concurrent,
                "in-turn": not concurrent and not runner.vectorized}
    channel.greet([name for name, has in features.items() if has], after_load)
    hint = crowding_hint()
    if hint:
        channel.hint(hint)
    runner.serve()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4])
