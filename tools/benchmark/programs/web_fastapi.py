"""The trivial functions, as FastAPI serves them at its quickest: with no thread for a call."""

from fastapi import FastAPI, Request, Response
from web_echo import echo
from web_sum import total


async def give_back(request: Request) -> Response:
    return Response(echo(await request.body()))


async def add_up(numbers: list[int]) -> dict[str, int]:
    reply: dict[str, int] = total(numbers)
    return reply


echoing, summing = FastAPI(), FastAPI()
echoing.post("/call")(give_back)
summing.post("/call")(add_up)
