import os
import shutil
import subprocess

import pytest

pytest.register_assert_rewrite("harness", "resp")

from boxes import Beacon  # noqa: E402
from documents import Site, write_secrets  # noqa: E402
from harness import Sandbox  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true",
                     help="run the large tests too, and fail those whose programs are missing")


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and not item.config.getoption("--all"):
        pytest.skip("it runs only with --all")


def pytest_generate_tests(metafunc):
    if "both_ways" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("cold"):
        metafunc.parametrize("both_ways", [[], ["--preload"]], indirect=True,
                             ids=["cold", "forked"])


@pytest.fixture
def both_ways(request, sandbox):
    """Runs the test with and without --preload, unless it is marked `cold`."""
    sandbox.extra_flags = getattr(request, "param", [])


@pytest.fixture
def sandbox():
    box = Sandbox()
    yield box
    box.close()


@pytest.fixture(scope="module")
def shared_sandbox():
    """For a pool that is slow to start, and that the tests of one file share."""
    box = Sandbox()
    yield box
    box.close()


@pytest.fixture(scope="module")
def beacon(shared_sandbox):
    return Beacon(shared_sandbox)


@pytest.fixture
def serve(sandbox):
    return sandbox.serve


@pytest.fixture
def need(request, sandbox):
    """Skips the test, or with --all fails it, unless the programs exist and `check` succeeds."""
    def require(*programs, check=None):
        missing = [name for name in programs if not shutil.which(name, path=sandbox.env["PATH"])]
        if not missing and check and subprocess.run(check, capture_output=True).returncode != 0:
            missing = [" ".join(check)]
        if missing:
            give_up = pytest.fail if request.config.getoption("--all") else pytest.skip
            give_up(f"missing: {', '.join(missing)}")
    return require


@pytest.fixture
def secrets(sandbox):
    return write_secrets(sandbox.path / "secrets")


@pytest.fixture
def site(secrets):
    with Site(secrets) as server:
        yield server


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("it needs root")
