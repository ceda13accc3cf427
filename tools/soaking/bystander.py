"""A modest client of a quiet pool, which must not pay for what the others do."""

import asyncio
import itertools
import time

from .checks import Violation, require
from .resp import connect
from .rig import Rig

# In seconds. It is meant to catch a runaway even under ASan on a loaded machine, not to measure.
LONGEST_CALL = 5


class Bystander:
    def __init__(self, rig: Rig) -> None:
        self.slowest = 0.0
        self._rig = rig
        self._numbers = itertools.count()

    async def call(self) -> bool:
        request = b"%d" % next(self._numbers)
        began = time.monotonic()
        try:
            async with asyncio.timeout(LONGEST_CALL), connect(self._rig.socket) as connection:
                reply = await connection.ask("CALL", "quiet", request)
        except TimeoutError:
            raise Violation(f"a call to the quiet pool took over {LONGEST_CALL} s") from None
        self.slowest = max(self.slowest, time.monotonic() - began)
        require(reply == request, f"wrong reply: the quiet pool gave {reply} for {request!r}")
        return True
