"""Runs many calls of an async function at once, each as a task, for --concurrency."""
from __future__ import annotations

import asyncio
import collections
from collections.abc import AsyncIterator, Awaitable, Generator, Iterator
from typing import Any

from runner_answers import PLAIN, Answerer, Cancelled, close_stream
from runner_channel import REQUESTS, Call
from runner_loop import Tasks

# More than this is not held back for the end of the loop's turn, so that procpool and the callers
# work on the first answers while the function makes the rest.
WRITE_SIZE, WRITE_COUNT = 1 << 16, 8


async def as_async(values: Iterator[Any]) -> AsyncIterator[Any]:
    try:
        for value in values:
            yield value
    finally:
        if isinstance(values, Generator):
            values.close()


class ConcurrentRunner(Answerer):
    """procpool always reads its answers, and pauses a stream instead, so a write may block."""

    def serve(self) -> None:
        all_tasks = Tasks(self.channel)
        self.loop = all_tasks.loop
        self.tasks: dict[Call, asyncio.Task[None]] = {}  # The loop does not keep them alive.
        self.spared: set[Call] = set()  # They are cleaning up, which a cancel must not cut short.
        self.resumptions: dict[Call, asyncio.Event] = {}
        self.unsent: list[bytes] = []
        self.ended = self.loop.create_future()
        self.channel.steered = collections.deque()
        self.channel.on_look = lambda: self.loop.call_soon_threadsafe(self.act)
        self.loop.add_reader(REQUESTS, self.on_readable)
        all_tasks.wait(self.ended)
        self.loop.remove_reader(REQUESTS)
        all_tasks.finish()

    def on_readable(self) -> None:
        self.channel.leave_if_fork()
        self.channel.read_if_ready()
        self.act()

    def act(self) -> None:
        """On all that the channel has read."""
        channel = self.channel
        while channel.batches:
            for call in channel.batches.popleft():
                self.tasks[call] = self.loop.create_task(self.answer(call))
        while channel.steered:
            call = channel.steered.popleft()
            if call.cancelled:
                # After the task's first step. Cancelled before it, the task would never answer.
                self.loop.call_soon(self.interrupt, call)
            elif call in self.resumptions and not call.paused:
                self.resumptions[call].set()
        if channel.ended and not self.ended.done():
            self.ended.set_result(None)

    def interrupt(self, call: Call) -> None:
        if call in self.tasks and call not in self.spared:
            self.spared.add(call)
            self.tasks[call].cancel()

    def send(self, messages: bytes) -> None:
        self.channel.leave_if_fork()
        if not self.unsent:
            self.loop.call_soon(self.flush)
        self.unsent.append(messages)
        if len(messages) >= WRITE_SIZE or len(self.unsent) >= WRITE_COUNT:
            self.flush()

    def flush(self) -> None:
        messages, self.unsent = self.unsent, []
        if messages:
            self.channel.send_answers(b"".join(messages))

    async def answer(self, call: Call) -> None:
        try:
            answer = await self.outcome(call)
        except GeneratorExit:  # The worker is exiting.
            raise
        except BaseException as error:
            answer = self.failure(call, Cancelled() if call.cancelled else error)
        del self.tasks[call], self.channel.running[call.number]
        self.spared.discard(call)
        self.send(answer)

    async def outcome(self, call: Call) -> bytes:
        result = self.call_alone(call)
        if isinstance(result, Awaitable):
            result = await result
        if type(result) in PLAIN or not isinstance(result, (AsyncIterator, Iterator)):
            return self.reply(call, self.codec.encode(result))
        await self.stream(call, result if isinstance(result, AsyncIterator) else as_async(result))
        return self.reply(call, b"")

    async def stream(self, call: Call, values: AsyncIterator[Any]) -> None:
        try:
            async for value in values:
                while call.paused:
                    self.resumptions[call] = asyncio.Event()
                    await self.resumptions[call].wait()
                if call.cancelled:  # The generator swallowed its cancellation.
                    raise Cancelled
                self.send(self.part(call, value))
                await asyncio.sleep(0)  # A generator that never waits would hold up the others.
        finally:
            self.spared.add(call)
            self.resumptions.pop(call, None)
            await close_stream(values)
