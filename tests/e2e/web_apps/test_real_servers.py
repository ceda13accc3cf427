"""Real web servers, as shared workers behind the gateway and on one listener.

The apps in servers/ answer `/?name=NAME` with the name and their worker's pid. With `&hold=1`, they
first create held/NAME, and wait until the file `release` exists.
"""
import asyncio
import contextlib
import getpass
import itertools
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from examples import HAS_EXPRESS, copy_example
from harness import BINARY, PYTHON, ROOT, Clients, alive, eventually
from resp import TIMEOUT
from web import UnixHTTPConnection, start_nginx

pytestmark = pytest.mark.large

APPS = Path(__file__).parents[1] / "servers"
VISITORS = 4


class Browser(UnixHTTPConnection):
    def ask(self, name, hold=False):
        self.name = name
        self.request("GET", f"/?name={name}" + "&hold=1" * hold)

    def answerer(self):
        """The pid of the worker that answered."""
        response = self.getresponse()
        body = response.read().decode()
        assert response.status == 200 and body.startswith(f"{self.name} "), body
        return int(body.split()[1])


class Site:
    """A pool behind web.sock. `code` is a file that each worker loads when it starts."""

    def __init__(self, sandbox, size, code, *flags):
        self.sandbox = sandbox
        self.code = sandbox.path / code
        (sandbox.path / "held").mkdir()
        self.pool = sandbox.serve("--size", size, *flags)

    def browser(self):
        browser = Browser(self.sandbox.path / "web.sock")
        return self.sandbox.cleanup.enter_context(contextlib.closing(browser))

    def visit(self):
        with contextlib.closing(self.browser()) as browser:
            browser.ask("visitor")
            return browser.answerer()

    def hold(self, count):
        """Browsers whose requests are all inside the app at once."""
        browsers = [self.browser() for _ in range(count)]
        for name, browser in enumerate(browsers):
            browser.ask(name, hold=True)
        eventually(lambda: len(list(self.sandbox.path.glob("held/*"))) == count)
        return browsers

    def release(self):
        self.sandbox.write("release", "")


class Crowd(Clients):
    """Visitors who check every answer. Half of them keep their connections."""

    def __init__(self, site):
        self.answerers = set()
        super().__init__(self.browse, [site.browser() for _ in range(VISITORS)])

    def browse(self, browser, number):
        with contextlib.closing(browser):
            for count in itertools.takewhile(lambda _: self.running, range(1_000_000)):
                browser.ask(f"{number}-{count}")
                self.answerers.add(browser.answerer())
                if number % 2:
                    browser.close()

    def await_answer_from(self, pids):
        self.answerers.clear()
        self.wait_for(lambda: pids & self.answerers)


def php(sandbox, need, size=2):
    need("nginx", "php-cgi")
    copy_example("nginx", sandbox.path)
    shutil.copy(APPS / "index.php", sandbox.path / "www")
    library = sandbox.write("library.php", "<?php function helper() {}")
    site = Site(sandbox, size, library, "--config", "pool.toml", "--", "php-cgi",
                "-d", f"opcache.preload={library}",
                "-d", f"opcache.preload_user={getpass.getuser()}")
    start_nginx(sandbox)
    return site


def express(sandbox, need, size=2):
    need("node", check=HAS_EXPRESS)
    copy_example("express", sandbox.path)
    shutil.copy(APPS / "app.js", sandbox.path)
    return Site(sandbox, size, "app.js", "--config", "pool.toml")


def puma(sandbox, need, size=2):
    need("puma")
    shutil.copy(APPS / "config.ru", sandbox.path)
    return Site(sandbox, size, "config.ru", "--worker-socket", "path", "--gateway", "web.sock",
                "--gateway-http", "--concurrency", 8, "--max-overflow", 0, "--probe-http", "/",
                "--", "puma", "--threads", "8:8", "--bind", "unix://%{socket}")


def test_idle_browsers_do_not_fill_the_puma_of_the_recipe(sandbox, need):
    need("puma")
    shutil.copy(APPS / "config.ru", sandbox.path)
    guide = (ROOT / "docs/host-web-apps.md").read_text()
    flags = re.search(r"`(--worker-socket .* -- puma .*)`", guide)
    site = Site(sandbox, 2, "config.ru", "--max-overflow", 0, "--gateway", "web.sock",
                *flags[1].split())
    for name in range(40):
        browser = site.browser()
        browser.ask(name)
        assert browser.answerer() in site.pool.pids()


EACH = pytest.mark.parametrize("start", [php, express, puma])


@pytest.mark.parametrize("start, each", [(express, 100), (puma, 8)])
def test_shared_workers_have_many_requests_at_once_in_equal_parts(sandbox, need, start, each):
    site = start(sandbox, need)
    browsers = site.hold(2 * each)
    site.release()
    answerers = Counter(browser.answerer() for browser in browsers)
    assert answerers == dict.fromkeys(site.pool.pids(), each)


@EACH
def test_a_retired_worker_finishes_its_request_while_a_new_one_serves(sandbox, need, start):
    site = start(sandbox, need, size=1)
    old, = site.pool.pids()
    held, = site.hold(1)
    reload = sandbox.spawn(BINARY, "reload")
    eventually(lambda: old not in site.pool.pids())
    assert {site.visit()} == site.pool.pids()

    site.release()
    assert held.answerer() == old
    held.close()
    assert reload.wait(TIMEOUT) == 0
    eventually(lambda: not alive(old))
    assert site.pool.await_rest()["crashes"] == 0


@EACH
def test_no_request_fails_in_reloads_resizes_and_a_broken_deploy(sandbox, need, start):
    site = start(sandbox, need)
    pool, good_code = site.pool, site.code.read_text()

    def reload():
        old = pool.pids()
        sandbox.procpool("reload")
        assert not pool.pids() & old
        crowd.await_answer_from(pool.pids())

    with Crowd(site) as crowd:
        crowd.await_answer_from(pool.pids())
        reload()
        for size in (3, 2):
            sandbox.procpool("resize", "--size", size)
            pool.await_status(starting=0)
            assert len(pool.pids()) == size
            crowd.await_answer_from(pool.pids())

        survivors = pool.pids()
        site.code.write_text("<?php this is ( no program")
        assert sandbox.procpool("reload", status=None).returncode != 0
        eventually(lambda: pool.pids() == survivors)
        crowd.await_answer_from(survivors)

        site.code.write_text(good_code)
        reload()
    pool.await_rest()


def test_websockets_stay_through_a_reload_while_new_ones_reach_new_workers(sandbox, need):
    need(check=[PYTHON, "-c", "import websockets"])
    import websockets

    pool = sandbox.serve("--size", 2, "--max-overflow", 0, "--concurrency", 100,
                         "--worker-socket", "path", "--gateway", "web.sock", "--gateway-http",
                         "--call-timeout", "forever",
                         "--", PYTHON, APPS / "websocket_echo.py", "%{socket}")

    async def connect(count):
        return [await websockets.unix_connect(str(sandbox.path / "web.sock"), open_timeout=TIMEOUT)
                for _ in range(count)]

    async def answerers(connections):
        for number, connection in enumerate(connections):
            await connection.send(str(number))
        replies = [(await connection.recv()).split() for connection in connections]
        assert [int(number) for number, _ in replies] == list(range(len(connections)))
        return Counter(int(pid) for _, pid in replies)

    async def story():
        old, early = pool.pids(), await connect(200)
        assert await answerers(early) == dict.fromkeys(old, 100)

        await asyncio.to_thread(sandbox.procpool, "reload")
        new, late = pool.pids(), await connect(200)
        assert not new & old and pool.status()["stopping"] == 2
        assert await answerers(late) == dict.fromkeys(new, 100)
        assert await answerers(early) == dict.fromkeys(old, 100)

        await asyncio.gather(*(connection.close() for connection in early))
        await asyncio.to_thread(eventually, lambda: not any(map(alive, old)))
        assert await answerers(late) == dict.fromkeys(new, 100)
        await asyncio.gather(*(connection.close() for connection in late))

    asyncio.run(asyncio.wait_for(story(), 4 * TIMEOUT))
    assert pool.await_rest()["crashes"] == 0
