"""The presets of Chromium and LibreOffice, with the real programs."""
import contextlib
import http.client
import json
import os
import socket

import pytest

from documents import TRUSTING_OFFICE, docx
from examples import HAS_UNO, is_pdf
from harness import BINARY, alive, eventually
from process_trees import descendants
from resp import TIMEOUT

pytestmark = pytest.mark.large

TWO = ["--size", 2, "--max-overflow", 0, "--start-timeout", "1m"]


def stop_and_find_nothing_left(sandbox, pool, profile_entry):
    started = descendants(pool.pid)
    assert len(started) > 2
    assert len(list(sandbox.temp.glob(f"procpool-run.*/**/{profile_entry}"))) == 2
    sandbox.procpool("stop")
    assert [pid for pid in started if alive(pid)] == []
    assert list(sandbox.temp.iterdir()) == []
    assert list(sandbox.path.glob(".config/*")) == []  # Where a profile goes by default.


def devtools(address, method, path):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=TIMEOUT)) as connection:
        connection.request(method, path)
        return json.load(connection.getresponse())


@pytest.fixture
def offline():
    """An environment whose proxy refuses everything, so that a browser cannot call home."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield {"all_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}"}


def test_two_offices_convert_at_the_same_time(sandbox, serve, need):
    need("soffice", check=HAS_UNO)
    pool = serve("--preset", "libreoffice", "--user", os.geteuid(), *TWO)
    offices = pool.pids()  # Not always the first two: one may lose its port while it starts.
    # Neither begins until both hold a worker.
    convert = 'until [ -e go ]; do sleep 0.01; done; exec "$0" "$@"'
    jobs = [sandbox.spawn(BINARY, "with", "--", "sh", "-c", convert, TRUSTING_OFFICE, "%{port}",
                          "pdf", sandbox.write(name, docx(name))) for name in ("a", "b")]
    pool.await_status(busy=2)
    sandbox.write("go", "")
    assert [job.wait(TIMEOUT) for job in jobs] == [0, 0]
    assert [is_pdf(path) for path in sandbox.path.glob("*.pdf")] == [True, True]
    pool.await_rest()
    assert pool.pids() == offices, pool.log()
    stop_and_find_nothing_left(sandbox, pool, "user/config")


def test_two_browsers_answer_on_their_own_ports(offline, sandbox, serve, need):
    need("chromium")
    pool = serve("--preset", "chromium", "--user", os.geteuid(), *TWO, env=offline)
    holder = pool.client()
    leases = [holder.ask("CHECKOUT", "default") for _ in range(2)]
    first, second = (address for _, _, address in leases)

    tab = devtools(first, "PUT", "/json/new?about:blank")["id"]
    assert tab in [each["id"] for each in devtools(first, "GET", "/json/list")]
    assert tab not in eventually(
        lambda: [each["id"] for each in devtools(second, "GET", "/json/list")])

    assert [holder.ask("CHECKIN", lease) for lease, _, _ in leases] == [1, 1]
    stop_and_find_nothing_left(sandbox, pool, "Default")


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_chromium_loses_its_sandbox_only_as_root(root, sandbox, serve, user):
    # A stand-in, since many containers do not let the real one set up its sandbox.
    sandbox.write("chromium", '#!/bin/sh\necho "given $* and no more" >&2\nexec sleep 60\n', 0o755)
    pool = serve("--preset", "chromium", "--size", 1, "--user", user,
                 "--env", f"PATH={sandbox.path}:/usr/bin:/bin", ready=False)
    pool.await_log("about:blank and no more")
    assert ("--no-sandbox" in pool.log()) == (user == "root")
