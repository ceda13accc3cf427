"""A worker with state, for a lease. A request is steps, and the reply is the count of `add`s."""
import asyncio
import os
import time
from pathlib import Path

total = 0


def step(request, call):
    global total
    for word in request.split():
        if word == "add":
            total += 1
        elif word == "exit":
            os._exit(3)
        elif word == "parts":
            return iter(["a", "b"])
        else:
            Path(word).touch()
            while not os.path.exists("go") and not (word == "spin" and call.cancelled):
                time.sleep(0.005)
    return str(total)


async def shared_step(request, call):
    if request == "deaf":
        Path(request).touch()
        while True:
            try:
                await asyncio.sleep(1000)
            except asyncio.CancelledError:
                pass
    return request
