"""A WebSocket server on $PORT that sends each message back with its pid."""

import asyncio
import os
from typing import Any

from websockets.server import serve


async def echo(websocket: Any) -> None:
    async for message in websocket:
        await websocket.send(f"{message} {os.getpid()}")


async def main() -> None:
    async with serve(echo, "127.0.0.1", int(os.environ["PORT"]), backlog=1024, compression=None):
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main())
