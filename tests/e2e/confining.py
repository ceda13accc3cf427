"""What the tests of --sandbox share."""
import os

import pytest
from harness import BINARY, ONE

NOBODY = 65534
OLD_KERNEL = {"PROCPOOL_LANDLOCK_ABI": "2"}


def confining(sandbox):
    """The flags for confined workers that the harness can still find. Skips without Landlock."""
    check = sandbox.procpool("serve", "--check", "--sandbox", "--", "cat", status=None)
    if "Landlock" in check.stderr:
        pytest.skip(check.stderr)
    return ["--sandbox", "--env", f"SANDBOX={sandbox.path}"]


def confined(sandbox, *arguments, **options):
    return sandbox.serve(*confining(sandbox), *ONE, *arguments, **options)


def as_ordinary_user(sandbox):
    """The options of `serve` for a supervisor that is not root."""
    if os.geteuid() != 0:
        return {}
    os.chown(sandbox.path, NOBODY, NOBODY)
    # It may not be able to reach the binary by its path.
    binary = os.open(BINARY, os.O_RDONLY)
    sandbox.cleanup.callback(os.close, binary)
    return {"user": NOBODY, "group": NOBODY, "extra_groups": [], "pass_fds": [binary],
            "executable": f"/proc/self/fd/{binary}"}
