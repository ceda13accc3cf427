"""Functions that wait, and the first of them as a bare ASGI app."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any


async def nap(request: object) -> object:
    await asyncio.sleep(0.02)
    return request


async def drip(count: int) -> AsyncIterator[int]:
    for number in range(count):
        yield number
        await asyncio.sleep(0.1)


async def application(_scope: object, receive: Any, send: Any) -> None:
    request = await receive()
    if request["type"] != "http.request":
        return
    reply = json.dumps(await nap(json.loads(request["body"]))).encode()
    await send({"type": "http.response.start", "status": 200, "headers": [
        (b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]})
    await send({"type": "http.response.body", "body": reply})
