import os

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse

app = FastAPI()


@app.get("/")
async def greet(name: str = "world") -> PlainTextResponse:
    return PlainTextResponse(f"Hello, {name}, from worker {os.getpid()}\n")
