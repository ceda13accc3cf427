"""Trivial functions, for --function."""

import time


def echo(request: object) -> object:
    return request


def nap_if_asked(request: str) -> str:
    if request == "nap":
        time.sleep(0.1)
    return request
