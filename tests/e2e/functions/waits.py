"""Each file named `waits` has the same functions, for --concurrency."""
import asyncio
import os
import time
from pathlib import Path

running = set()
made = 0


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def endless():
    global made
    try:
        while True:
            made += 1
            yield "x" * 1000
    finally:
        await asyncio.sleep(0)
        Path("closed").touch()


async def count(total):
    for number in range(total):
        yield number


async def act(request):
    what, value = request
    if what == "wait":
        running.add(value)
        try:
            await until(lambda: os.path.exists("go"))
        finally:
            running.remove(value)
    elif what == "stubborn":
        while not os.path.exists("go"):
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                pass
    elif what == "block":
        Path("started").touch()
        while not os.path.exists("go"):
            time.sleep(0.01)
    elif what == "fail":
        raise ValueError(value)
    elif what == "exit":
        os._exit(3)
    elif what == "stream":
        return count(value) if value else endless()
    return {"running": len(running), "made": made}.get(what, value)


async def with_call(_, call):
    await asyncio.sleep(0.01)
    return call.params["n"] if call.params["n"] != "0" else call.reject("zero")


def plain(request):
    return request
