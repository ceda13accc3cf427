"""A procpool.Sandbox whose processes the harness can find."""
import contextlib

import pytest
from confining import confining

import procpool


@contextlib.contextmanager
def open_box(sandbox, *imports, env=None, outside=None, **settings):
    confining(sandbox)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**sandbox.env, **(outside or {})}.items():
            patch.setenv(name, value)
        patch.chdir(sandbox.path)
        box = procpool.Sandbox(imports, env={**sandbox.family.mark, **(env or {})}, **settings)
    with box:
        yield box


def ok(result):
    assert result.status == "ok" and not result.stderr, result
    return result


class Beacon:
    """Lets a confined step tell the test that it has begun."""

    def __init__(self, sandbox):
        self.folder = sandbox.path / "beacons"
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o777)

    def code(self, name):
        (self.folder / name).unlink(missing_ok=True)
        return f"open('{self.folder / name}', 'w').close()\n"

    def is_lit(self, name):
        return (self.folder / name).exists()
