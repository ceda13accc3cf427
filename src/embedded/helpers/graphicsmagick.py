"""The preset graphicsmagick: has one running `gm batch` carry out each command."""
from __future__ import annotations

import os
import re
import secrets
import shlex

from helping import Failed, Program, Refused, or_give_up

MARKER = secrets.token_hex(16)
# The others need a display, or can change how later commands are answered, as `set` does.
COMMANDS = "compare composite conjure convert help identify mogrify montage version".split()
# As an input, it would wait for the next command and take that for a picture.
STANDARD_STREAM = re.compile(r"(\w+:|@)?-(\[.*\])?")
# What gm keeps for later commands: settings, pictures in memory, and whatever a script does.
LASTING = re.compile(r"[-+](limit|debug|log|monitor)|(.*:)?(mpri?|msl):.*|.*\.msl|conjure|@.*",
                     re.IGNORECASE)
OUR_FAULT = re.compile("No space left|quota exceeded|Memory allocation failed|Input/output error")


def start() -> Program:
    program = Program("gm", ["gm", "batch", "-escape", "unix", "-prompt", "off", "-feedback", "on",
                             "-pass", f"{MARKER}PASS", "-fail", f"{MARKER}FAIL", "-"])
    program.watch()
    return program


gm = start()


def arguments_of(request: bytes) -> list[str]:
    try:
        words = shlex.split(os.fsdecode(request))
    except ValueError as error:
        raise Refused(f"the command cannot be split into words: {error}") from None
    words = words[1:] if words[:1] == ["gm"] else words
    if not words or words[0] not in COMMANDS:
        raise Refused(f"a request must begin with one of: {', '.join(COMMANDS)}")
    if any("\n" in word or "\r" in word or "\0" in word for word in words):
        raise Refused("an argument cannot hold a line break or NUL")
    inputs = words[:-1] if words[0] in ("convert", "composite", "montage") else words
    if any(STANDARD_STREAM.fullmatch(word) for word in inputs):
        raise Refused("a command has no stdin to read; name a file in place of `-`")
    return words


def carry_out(words: list[str]) -> bytes:
    line = " ".join('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"' for word in words)
    gm.write(os.fsencode(line) + b"\n")
    output = gm.read_until(MARKER.encode())
    if gm.read_until(b"\n") != b"PASS":
        said = gm.complaints()
        if not said or OUR_FAULT.search(said):
            raise Failed(said or "gm failed, and did not say why")
        raise Refused(said)
    return output


def run(request: bytes) -> bytes:
    global gm
    words = arguments_of(request)
    try:
        with gm.one_request():
            return carry_out(words)
    finally:
        if any(map(LASTING.fullmatch, words)):
            with or_give_up("replace gm"):
                gm.dismiss()
                gm = start()


run(b"version")  # The worker is ready only once it answers.
