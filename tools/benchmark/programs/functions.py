"""A trivial function, for --function."""


def echo(request: object) -> object:
    return request
