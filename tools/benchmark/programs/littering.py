"""Functions that leave something behind."""

import os
import subprocess


def leave_folders(count: int) -> str:
    directory = os.environ["TMPDIR"]
    for number in range(count):
        os.mkdir(f"{directory}/{number}")
    return directory


def leave_child(wanted: bool) -> bool:
    if wanted:
        subprocess.Popen(["sleep", "60"])
    return wanted
