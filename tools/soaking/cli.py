"""The command line, the order of a run, and its summary."""

import argparse
import asyncio
import random
import signal
import sys
import tempfile
import textwrap
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path

from .audit import Audit
from .checks import Violation, require, until_none
from .ledger import Ledger
from .load import Load
from .memory import SHORTEST_JUDGED_RUN, MemoryWatch
from .resp import connect
from .rig import Rig


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=(
        "Runs procpool under many clients while its workers, its clients and its operator do their "
        "worst. Fails if a request is wrongly answered, unanswered, run twice or run though "
        "refused, if memory or a quiet pool's latency runs away, or if anything is left behind."))
    parser.add_argument("--seconds", type=int, default=20, metavar="N", help=(
        "how long the load lasts; longer if some kind of traffic or fault has yet to happen. From "
        f"{SHORTEST_JUDGED_RUN}, memory must be flat too (default: %(default)s)"))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), metavar="N",
                        help="repeats the choices of a run, but not its timing (default: random)")
    parser.add_argument("--procpool", type=Path, metavar="PATH",
                        default=Path(__file__).resolve().parents[2] / "build/procpool",
                        help="the binary (default: build/procpool)")
    arguments = parser.parse_args()
    if not arguments.procpool.is_file():
        parser.error(f"there is no {arguments.procpool}; run tools/build, or give --procpool")
    return arguments


async def soak(rig: Rig, ledger: Ledger, load: Load, seconds: int, watch: MemoryWatch) -> None:
    async def not_listening() -> bool:
        require(rig.process.poll() is None, "the supervisor did not start")
        return not rig.socket.exists()

    await until_none("the supervisor is not listening", not_listening)
    async with connect(rig.admin_socket) as admin:
        audit = Audit(rig, admin)
        await audit.before_load()
        await load.run(seconds, tick=watch.tick)
        await audit.after_load()
    await audit.stop()
    ledger.reconcile()
    watch.require_flat()


def show(title: str, items: Iterable[object]) -> None:
    print(textwrap.fill(" ".join(map(str, items)), 100, initial_indent=f"{title:<12}",
                        subsequent_indent=" " * 12, break_on_hyphens=False))


def show_counts(title: str, counts: Mapping[str, int]) -> None:
    show(title, (f"{kind}={count}" for kind, count in counts.items()))


def run(rig: Rig, seconds: int, seed: int) -> list[str]:
    """Prints the summary, and returns what went wrong."""
    complaints: list[str] = []
    with rig, rig.logbook.open("rb") as logbook:
        ledger = Ledger(logbook)
        load = Load(rig, ledger, seed)
        watch = MemoryWatch(rig, load, seconds)
        try:
            asyncio.run(soak(rig, ledger, load, seconds, watch))
        except* (Violation, ConnectionError, FileNotFoundError) as errors:
            complaints += [str(error) if isinstance(error, Violation)
                           else "".join(traceback.format_exception(error))
                           for error in errors.exceptions[:3]]
            if rig.process.poll():
                complaints.append(f"the supervisor's exit status is {rig.process.returncode}")
    show_counts("replies", load.traffic)
    show_counts("outcomes", dict(ledger.outcomes.most_common()))
    show_counts("faults", load.faults())
    show("memory, KiB", [*watch.at_rest_kib, f"most={watch.peak_kib}"])
    show("quiet pool", [f"slowest={load.bystander.slowest * 1000:.0f}ms"])
    return complaints


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up then too.
    print(f"soaking for {arguments.seconds} s with --seed {arguments.seed}", flush=True)
    with tempfile.TemporaryDirectory(prefix="soak") as directory:
        rig = Rig(arguments.procpool.resolve(), Path(directory))
        if not (complaints := run(rig, arguments.seconds, arguments.seed)):
            print("passed")
            return 0
        sys.stdout.flush()
        print(f"the log ends:\n{rig.end_of_log}{rig.sanitizer_reports()}", file=sys.stderr)
        for complaint in complaints:
            print(f"FAILED: {complaint}", file=sys.stderr)
        return 1
