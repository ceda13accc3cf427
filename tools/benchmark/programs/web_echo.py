"""A function that gives its bytes back, as procpool and as a bare WSGI app serve it."""

from collections.abc import Callable
from typing import Any


def echo(request: bytes) -> bytes:
    return request


def application(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    reply = echo(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    start_response("200 OK", [("Content-Length", str(len(reply)))])
    return [reply]
