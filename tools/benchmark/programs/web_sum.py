"""A trivial function, as procpool and as a bare WSGI app serve it."""

import json
from collections.abc import Callable
from typing import Any


def total(numbers: list[int]) -> dict[str, int]:
    return {"total": sum(numbers)}


def application(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    request = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    reply = json.dumps(total(request)).encode()
    start_response("200 OK", [("Content-Type", "application/json"),
                              ("Content-Length", str(len(reply)))])
    return [reply]
