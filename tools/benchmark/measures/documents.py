"""Documents into PDFs with map and a preset, against starting the program for each."""

import os
import shlex
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rigging.waiting import PATIENCE

from ..checks import expect
from ..process import Command, output_of
from ..results import Result, Row, ratio_at_most
from ..rig import Rig
from .batch import time_process

COUNT = 100


def against_soffice(rig: Rig) -> Iterator[Result]:
    """map --preset office-pdf against soffice --convert-to for each document"""
    rig.need("soffice", "parallel", "pdftotext")
    directory = rig.directory()
    sources = write_documents(directory, "rtf", r"{\rtf1 Document %d\par}")
    output_of(["soffice", f"-env:UserInstallation={(directory / 'profile').as_uri()}",
               "--convert-to", "docx", "--outdir", directory, *sources])
    # A profile for each job slot: two offices cannot share one, and a new one is slow to make.
    peer = ("soffice -env:UserInstallation=file://$PWD/profile{%} "
            "--convert-to pdf --outdir out {}")
    yield compare(rig, "office-pdf", [path.with_suffix(".docx") for path in sources],
                  "soffice --convert-to for each", peer)


def against_chromium(rig: Rig) -> Iterator[Result]:
    """map --preset html-pdf against chromium --print-to-pdf for each page"""
    rig.need("chromium", "parallel", "pdftotext")
    sources = write_documents(rig.directory(), "html", "<!DOCTYPE html><h1>Document %d</h1>")
    peer = ("chromium --headless --disable-gpu --no-first-run --user-data-dir=profile{%} "
            "--host-resolver-rules='MAP * ~NOTFOUND' --no-proxy-server "
            "--no-pdf-header-footer --print-to-pdf=out/{/.}.pdf {}")
    yield compare(rig, "html-pdf", sources, "a Chromium for each",
                  peer + " --no-sandbox" * (os.geteuid() == 0))


def write_documents(directory: Path, extension: str, template: str) -> list[Path]:
    paths = [directory / f"{number}.{extension}" for number in range(COUNT)]
    for number, path in enumerate(paths):
        path.write_text(template % number)
    return paths


def compare(rig: Rig, preset: str, sources: list[Path], peer: str, peer_job: str) -> Row:
    """Both sides convert one document to a core at a time. Our time includes the pool's start."""
    directory = sources[0].parent
    names, out = directory / "names", directory / "out"
    names.write_text("".join(f"{path}\n" for path in sources))
    jobs = len(os.sched_getaffinity(0))

    def trial(command: Command) -> float:
        out.mkdir()
        seconds, _ = time_process(command, names, directory / "printed", 20 * PATIENCE)
        for path in sources:
            text = output_of(["pdftotext", out / f"{path.stem}.pdf", "-"])
            expect(f"the text of {path.name}", text.split(), ["Document", path.stem])
        shutil.rmtree(out)
        return seconds

    ours, theirs = rig.interleave(
        partial(trial, [rig.procpool, "map", "-j", jobs, "--preset", preset, "--files",
                        "--output", out / "%{stem}.pdf"]),
        partial(trial, ["parallel", "--plain", "-j", jobs,
                        f"cd {shlex.quote(str(directory))} && {peer_job}"]), rounds=1)
    return Row(f"map --preset {preset}, {COUNT} documents", "s", ratio_at_most(0.2), ours,
               peer, theirs)
