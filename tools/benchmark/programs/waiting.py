"""A function that waits, and the same as a bare ASGI app."""

import asyncio
import json
from typing import Any


async def nap(request: object) -> object:
    await asyncio.sleep(0.02)
    return request


async def application(_scope: object, receive: Any, send: Any) -> None:
    request = await receive()
    if request["type"] != "http.request":
        return
    reply = json.dumps(await nap(json.loads(request["body"]))).encode()
    await send({"type": "http.response.start", "status": 200, "headers": [
        (b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]})
    await send({"type": "http.response.body", "body": reply})
