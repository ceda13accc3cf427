"""Calls pools of warm workers.

A Pool starts workers for this program alone:

    with procpool.Pool(function="model.py:predict", size=4, call_timeout="10s") as pool:
        pool.call([1, 2, 3])
        future = pool.submit([4, 5])
        for reply in pool.map(rows): ...

A Client calls a supervisor that `procpool serve` started, in the same ways. Each error code of
procpool-protocol(7) is a subclass of Error.
"""

from .client import Client, Lease
from .errors import (BadReply, BadRequest, CallTimeout, Cancelled, Crashed, Denied, Disconnected,
                     Error, Failed, Full, NoCall, NoLease, NoPool, NoSupervisor, Pending, Rejected,
                     Stopping, Unavailable, WaitTimeout)
from .pipeline import Future
from .pool import Pool

__all__ = [
    "BadReply", "BadRequest", "CallTimeout", "Cancelled", "Client", "Crashed", "Denied",
    "Disconnected", "Error", "Failed", "Full", "Future", "Lease", "NoCall", "NoLease", "NoPool",
    "NoSupervisor", "Pending", "Pool", "Rejected", "Stopping", "Unavailable", "WaitTimeout",
]
