"""An exception for each error code."""
from __future__ import annotations

from typing import Any


class Error(Exception):
    """Why a command got no reply. Its text begins with the code.

    `summary` is one line, `details` is the worker's traceback if it gave one, and `stderr` is the
    end of the worker's stderr. `retry_is_safe` says that no worker saw the request.

    If a worker was lost with the call, `reason` is the log's word for why, such as "crashed" or
    "memory_limit". `signal` or `exit_status` says how it ended, and the other is None. `parts` is
    what a generator that takes `call` had sent of its reply.
    """

    retry_is_safe = False
    summary = details = stderr = cause = reason = parts = ""
    signal: int | None = None
    exit_status: int | None = None

    @property
    def code(self) -> str:
        """As on the wire, such as CRASHED."""
        return str(self).partition(" ")[0]


class Full(Error):
    """The pool or its queue is full."""
    retry_is_safe = True


class WaitTimeout(Error):
    """No worker came free in time."""
    retry_is_safe = True


class Unavailable(Error):
    """The pool's workers fail to start."""
    retry_is_safe = True


class Stopping(Error):
    """The pool is stopping."""
    retry_is_safe = True


class NoSupervisor(Error):
    """Nothing was sent, since no supervisor could be reached."""
    retry_is_safe = True


class Disconnected(Error):
    """The connection was lost. The request may have run."""


class Crashed(Error):
    """The worker died; see `reason`, `signal` and `exit_status`. The request may have run."""


class CallTimeout(Error):
    """The worker did not reply in time. The request may have run."""


class Failed(Error):
    """The worker reported a failure, such as an exception in its function."""


class BadReply(Error):
    """What the worker wrote was not one reply."""


class Rejected(Error):
    """The worker found a mistake in the request."""


class BadRequest(Error):
    """The pool cannot take this request, or these options."""


class NoPool(Error):
    """There is no pool of that name."""


class NoLease(Error):
    """The lease or stream has ended."""


class Denied(Error):
    """The command needs the admin socket."""


class Pending(Error):
    """The kept call has not ended yet."""


class NoCall(Error):
    """There is no kept call with that token, or its outcome has expired."""


class Cancelled(Error):
    """The call was killed, or the kept call cancelled. It may have run."""


_BY_CODE = {kind.__name__.upper(): kind for kind in Error.__subclasses__()}


def error_from(text: str, fields: dict[str, Any] | None = None) -> Error:
    """From an error's line, and the fields that EXPLAIN puts before it."""
    code, _, summary = text.partition(" ")
    parts: dict[str, Any] = {"summary": summary}
    for name, value in (fields or {}).items():
        parts[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    lines = [f"{code} {parts['summary']}", parts.get("details") or parts.get("stderr")]
    error = _BY_CODE.get(code, Error)("\n".join(filter(None, lines)))
    vars(error).update(parts)
    return error
