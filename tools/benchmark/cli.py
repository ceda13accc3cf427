"""The command line of tools/bench."""

import argparse
import json
import resource
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from . import overview
from .checks import Failure, Skipped
from .measures import MEASURES
from .process import FAMILY
from .results import Latency, Result, Row
from .rig import Rig
from .table import markdown

TOOLS = Path(__file__).resolve().parent.parent
BUILT = TOOLS.parent / "build" / "procpool"


def main() -> int:
    options = parse_arguments()
    prepare(options.procpool)
    results: list[Result] = []
    failed, skipped = [], []
    for name in options.measures:
        try:
            take(name, Rig(options.procpool, options.baseline, options.rounds), results)
        except Skipped as reason:
            print(f"skipped: {reason}", file=sys.stderr)
            skipped.append(name)
        except (Failure, OSError) as error:  # The others are still worth having.
            print(f"failed: {error}", file=sys.stderr)
            failed.append(name)
    rows = [result for result in results if isinstance(result, Row)]
    latencies = [result for result in results if isinstance(result, Latency)]

    print(overview.markdown(rows) if options.overview else markdown(rows, latencies))
    for title, names in (("Skipped", skipped), ("Failed", failed)):
        if names:
            print(f"\n{title}: {', '.join(names)}.")
    if options.json:
        report = {"rows": [asdict(row) | {"missed": row.missed} for row in rows],
                  "latencies": [asdict(latency) for latency in latencies],
                  "skipped": skipped, "failed": failed}
        options.json.write_text(json.dumps(report, indent=2) + "\n")
    if options.plot:
        from .plot import plot  # Late, since only this needs matplotlib.
        plot(rows, options.plot)
    missed = not options.overview and any(row.missed for row in rows)
    return 1 if failed or missed else 0


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:20}{(measure.__doc__ or '').splitlines()[0]}"
                        for name, measure in MEASURES.items())
    parser = argparse.ArgumentParser(
        description="Measures procpool against its peers and prints the results as Markdown.\n"
                    "Exits 1 if a target is missed or a measure fails.",
        epilog=f"measures:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", metavar="MEASURE",
                        help="what to measure (default: everything)")
    parser.add_argument("--overview", action="store_true",
                        help="only the comparisons of docs/performance.md, with no targets")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw those comparisons")
    parser.add_argument("--rounds", type=int, metavar="N",
                        help="turns for each candidate (default: 3 to 7, by measure)")
    parser.add_argument("--procpool", type=Path, metavar="PATH", default=BUILT,
                        help="the binary to measure (default: build/procpool, built if missing)")
    parser.add_argument("--baseline", type=Path, metavar="PATH",
                        help="another build of procpool, for the measures that compare with one")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every round's figures")
    options = parser.parse_args()
    usual = (each.measure for each in overview.COMPARISONS) if options.overview else MEASURES
    options.measures = options.measures or list(dict.fromkeys(usual))
    if unknown := [name for name in options.measures if name not in MEASURES]:
        parser.error(f"there is no measure named {unknown[0]}; --help lists them")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.procpool != BUILT and not options.procpool.is_file():
        parser.error(f"there is no file {options.procpool}")
    options.procpool = options.procpool.absolute()
    if options.baseline:
        if not options.baseline.is_file():
            parser.error(f"there is no file {options.baseline}")
        options.baseline = options.baseline.absolute()
    return options


def prepare(procpool: Path) -> None:
    run_tool("packages", "bench")
    if not procpool.exists():
        run_tool("build")
    # Ten thousand clients are as many descriptors.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # Exiting unwinds the stack, and that stops the servers.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))


def run_tool(name: str, *arguments: str) -> None:
    try:
        subprocess.run([TOOLS / name, *arguments], stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")


def take(name: str, rig: Rig, results: list[Result]) -> None:
    """Adds a measure's results as they come, so that a late failure does not lose them."""
    print(f"{name}: ", end="", file=sys.stderr, flush=True)
    began = time.monotonic()
    with rig:
        rig.callback(FAMILY.kill_all)  # It runs last, for what has left its process group.
        for result in MEASURES[name](rig):
            results.append(result)
    print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
