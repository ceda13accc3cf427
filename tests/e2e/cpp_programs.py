"""Builds C++ programs against the client library that was built with the binary."""
import subprocess

from harness import BINARY, ROOT, SANITIZED

PROGRAMS = ROOT / "tests/e2e/programs"


def build(source, program):
    subprocess.run(["g++", "-std=c++20", *["-fsanitize=address,undefined"] * SANITIZED,
                    "-I", ROOT / "include", source, BINARY.with_name("libprocpool.a"),
                    "-pthread", "-o", program], check=True)
    return program
