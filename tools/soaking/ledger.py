"""Compares what the clients were told with what the workers say that they ran."""

import enum
import re
from collections import Counter
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from . import worker
from .checks import Violation, require
from .pools import ALL_FAULTS
from .resp import Refusal

HARMLESS = ("echo", "slow")
ACTS = (*HARMLESS, *ALL_FAULTS)
NEVER_REPLIED = ("crash", "hang", "close-stdout", "oversize", "double", "killed", "raise", "deaf")
NO_WORKER = ("FULL", "WAITTIMEOUT", "UNAVAILABLE")
MAY_HAVE_RUN = ("CRASHED", "CALLTIMEOUT", "BADREPLY")
NO_ROOM_FOR_REPLY = "FAILED the call ran, but --max-buffered left no room for its reply"

# A nonce keeps each reply with its caller, but a stray line comes before it.
NOISE = re.compile(rb"(?:%s)*" % worker.STRAY)
# A late copy of a reply must not reach the next caller, so that caller gets this error.
LATE_COPY = re.compile(r"BADREPLY worker (\d+) gave more than one reply to the request before")


class Verdict(enum.IntEnum):
    MAY_HAVE_RUN = 0
    RAN = 1
    DID_NOT_RUN = 2


@dataclass
class Request:
    id: int
    act: str
    pool: str
    text: bytes

    def __str__(self) -> str:
        return f"request {self.id} ({self.act}, pool {self.pool})"


class Stamp(NamedTuple):
    """Which worker replied, and how many requests it had had."""

    pid: int
    serial: int


class Ledger:
    """It keeps three bytes for each request, since a long run makes millions."""

    def __init__(self, logbook: BinaryIO) -> None:
        self.outcomes: Counter[str] = Counter()
        self.acts_run: Counter[str] = Counter()
        self._logbook = logbook
        # Indexed by id. The first place is that of worker.GARBLED.
        self._acts = bytearray(1)
        self._verdicts = bytearray(1)
        self._has_run = bytearray(1)
        self._made_late_copy: set[int] = set()
        self._blamed_for_late_copy: set[int] = set()

    def open(self, pool: str, act: str, size: int) -> Request:
        number = len(self._acts)
        self._acts.append(ACTS.index(act))
        self._verdicts.append(Verdict.MAY_HAVE_RUN)
        self._has_run.append(False)
        # The id is all through it, so that no piece of one request can pass for another's.
        unit = b"%d," % number
        text = b"%d %s %s" % (number, act.encode(), unit * (1 + size // len(unit)))
        return Request(number, act, pool, text)

    def close(self, request: Request, outcome: str, verdict: Verdict) -> None:
        self.outcomes[outcome] += 1
        self._verdicts[request.id] = verdict

    def answer(self, request: Request, reply: object, leased: bool = False) -> Stamp | None:
        """Judges a reply of the supervisor. Gives no stamp for an error."""
        if isinstance(reply, bytes):
            return self._reply(request, reply)
        if not isinstance(reply, Refusal):
            raise Violation(f"wrong reply: {request} got {reply!r}")
        if reply.text == NO_ROOM_FOR_REPLY:
            self.close(request, "reply-dropped", Verdict.RAN)
            return None
        if reply.code == "FAILED" and request.act == "raise" and worker.RAISED in reply.text:
            self.close(request, "raised", Verdict.RAN)
            return None
        unseen = reply.code in (("NOLEASE", "FULL") if leased else NO_WORKER)
        if late_copy := LATE_COPY.match(reply.text):
            self._blamed_for_late_copy.add(int(late_copy[1]))
        # Under a lease with a nonce, the blame for a late stray line falls on the next request.
        # In a batch of plain lines, one bad reply takes its neighbours with it.
        excused = (leased and request.pool == "nonce") or late_copy or request.pool == "batch"
        unjust = reply.code == "BADREPLY" and request.act in HARMLESS and not excused
        require(unseen or (reply.code in MAY_HAVE_RUN and not unjust),
                f"wrong error: {request} got {reply.text}")
        self.close(request, reply.code, Verdict.DID_NOT_RUN if unseen else Verdict.MAY_HAVE_RUN)
        return None

    def parts(self, request: Request, parts: list[bytes], ending: object) -> Stamp | None:
        """Judges a STREAM. Even before an error, its parts must be the start of the right reply."""
        data = b"".join(parts)
        if ending is None:
            return self.answer(request, data)
        require(request.text.startswith(data[:len(request.text)]),
                f"wrong reply: {request} got {data[:200]!r}")
        self.answer(request, ending)
        if parts:
            self._verdicts[request.id] = Verdict.RAN
            require(isinstance(ending, Refusal) and ending.code not in NO_WORKER,
                    f"wrong error: {request} got parts, and then {ending}")
        return None

    def stream(self, request: Request, data: bytes) -> Stamp | None:
        """Judges all that came on a raw connection, which has no way to report an error."""
        if data.endswith(b"\n"):
            return self._reply(request, data[:-1])
        require(request.text.startswith(data[:len(request.text)]),
                f"wrong reply: {request} got {data[:200]!r}")
        self.close(request, "connection-closed", Verdict.MAY_HAVE_RUN)
        return None

    def read_logbook(self) -> None:
        while record := self._logbook.read(worker.RECORD_SIZE):
            number = int.from_bytes(record, "little")
            require(worker.GARBLED < number < len(self._acts), "a worker got a garbled request")
            require(not self._has_run[number], f"run twice: request {number}")
            self._has_run[number] = True
            self.acts_run[ACTS[self._acts[number]]] += 1

    def reconcile(self) -> None:
        """For when no worker is left that could still run something."""
        self.read_logbook()
        innocent = self._blamed_for_late_copy - self._made_late_copy
        require(not innocent, f"wrong error: workers {innocent} were blamed for a late copy")
        for number, (verdict, has_run) in enumerate(zip(self._verdicts, self._has_run)):
            if verdict == Verdict.DID_NOT_RUN and has_run:
                raise Violation(f"run though refused or never sent whole: request {number}")
            if verdict == Verdict.RAN and not has_run:
                raise Violation(f"replied to though never run: request {number}")

    def _reply(self, request: Request, reply: bytes) -> Stamp:
        noise = NOISE.match(reply)
        start = noise.end() if noise and request.pool == "nonce" else 0
        stamp = re.fullmatch(rb" (\d+) (\d+)", reply[start + len(request.text):])
        if not stamp or not reply.startswith(request.text, start) or request.act in NEVER_REPLIED:
            raise Violation(f"wrong reply: {request} got {reply[:200]!r}")
        self.close(request, "reply-after-noise" if start else "reply", Verdict.RAN)
        if request.act == "late-double":
            self._made_late_copy.add(int(stamp[1]))
        return Stamp(int(stamp[1]), int(stamp[2]))
