"""What keeps a fast wrong answer, or no answer, out of the table."""

from collections.abc import Callable

from rigging.waiting import PATIENCE, eventually


class Failure(Exception):
    """A measure that cannot be trusted."""


class Skipped(Exception):
    """A measure that cannot be taken here. It says what is missing."""


def expect(what: str, actual: object, wanted: object) -> None:
    if actual != wanted:
        raise Failure(f"{what}: wanted {wanted!r:.200}, got {actual!r:.200}")


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    try:
        eventually(condition, pause=0.002)  # Short, since some measures time the wait.
    except AssertionError:
        raise Failure(f"waited {PATIENCE} s for {what}") from None
