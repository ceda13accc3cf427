"""Pools of warm workers.

Executor replaces concurrent.futures.ProcessPoolExecutor. A task that crashes or hangs fails alone:

    if __name__ == "__main__":
        with procpool.Executor(4, timeout=60, memory_limit="2G") as pool:
            texts = list(pool.map(extract, paths, return_exceptions=True))

Pool starts workers of any program or function, for this program alone:

    with procpool.Pool(function="model.py:predict", size=4, call_timeout="10s") as pool:
        pool.call([1, 2, 3])
        future = pool.submit([4, 5])
        for reply in pool.map(rows): ...

Sandbox runs strangers' code, each piece in a fresh, confined process:

    with procpool.Sandbox(imports=["pandas"]) as box:
        print(box.run(code, files={"sales.csv": data}).stdout)

Client calls a supervisor that `procpool serve` started, in the same ways.

Each error code of procpool-protocol(7) is a subclass of Error, such as Crashed or CallTimeout.

For more, see help(procpool.Executor), and so for Sandbox, Pool, Client, Future and Error.
"""
# With an __all__, help() would print every method of every class.
# flake8: noqa: F401
from .client import Client as Client, Lease as Lease
from .errors import (BadReply as BadReply, BadRequest as BadRequest, CallTimeout as CallTimeout,
                     Cancelled as Cancelled, Crashed as Crashed, Denied as Denied,
                     Disconnected as Disconnected, Error as Error, Failed as Failed, Full as Full,
                     NoCall as NoCall, NoLease as NoLease, NoPool as NoPool,
                     NoSupervisor as NoSupervisor, Pending as Pending, Rejected as Rejected,
                     Stopping as Stopping, Unavailable as Unavailable, WaitTimeout as WaitTimeout)
from .executor import Executor as Executor
from .futures import Future as Future
from .pool import Pool as Pool
from .sandbox import Sandbox as Sandbox
from .sandbox_results import Result as Result
