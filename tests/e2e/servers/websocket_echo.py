"""Sends each message back with its pid. It listens on the path that it is given."""
import asyncio
import os
import sys

import websockets


async def echo(websocket):
    async for message in websocket:
        await websocket.send(f"{message} {os.getpid()}")


async def main():
    async with websockets.unix_serve(echo, sys.argv[1]):
        await asyncio.Future()


asyncio.run(main())
