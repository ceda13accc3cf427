"""The example's nginx, with php-cgi behind the gateway."""
import contextlib
import itertools
import re
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from examples import copy_example
from harness import alive, eventually, kill
from web import UnixHTTPConnection, start_nginx

CONNECTIONS = 16
SETTINGS = """
preset = "php-cgi"
gateway = "php.sock"
size = 4
max-overflow = 4
overflow-linger = "30s"
wait-timeout = "1m"
"""
# Says which worker has it, and keeps that worker until it is released.
HOLD = """<?php
file_put_contents(__DIR__ . '/../holder.new', getmypid());
rename(__DIR__ . '/../holder.new', __DIR__ . '/../holder');
while (!file_exists(__DIR__ . '/../release')) usleep(5000);
"""


class Browser(UnixHTTPConnection):
    def greet(self, name):
        """The pid of the worker that answered, or None if nginx reports that it failed."""
        self.request("GET", f"/index.php?name={name}")
        response = self.getresponse()
        body = response.read().decode()
        if response.status == 502:
            return None
        match = re.fullmatch(rf"Hello, {name}, from worker (\d+)\n", body)
        assert response.status == 200 and match, body
        return int(match[1])


class Site:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.socket = sandbox.path / "web.sock"
        copy_example("nginx", sandbox.path)
        sandbox.write("www/hold.php", HOLD)
        sandbox.write("gateway.toml", SETTINGS)

    def start(self, *flags):
        pool = self.sandbox.serve("--config", "gateway.toml", *flags)
        start_nginx(self.sandbox)
        return pool

    def browser(self):
        return self.sandbox.cleanup.enter_context(contextlib.closing(Browser(self.socket)))

    def load(self, names):
        """Greets each name, over all the connections, and returns who answered."""
        def visit(browser):
            return [browser.greet(name) for name in names]
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            return sum(threads.map(visit, [self.browser() for _ in range(CONNECTIONS)]), [])

    @contextlib.contextmanager
    def under_load(self):
        """Gives a list that holds who answered, once the block has ended."""
        answers, done = [], threading.Event()
        names = itertools.takewhile(lambda _: not done.is_set(), range(200_000))
        with ThreadPoolExecutor(1) as background:
            load = background.submit(self.load, names)
            try:
                yield answers
            finally:
                done.set()
            answers += load.result()

    def hold(self):
        """A browser whose request has reached a worker and stays there, and that worker's pid."""
        browser, holder = self.browser(), self.sandbox.path / "holder"
        browser.request("GET", "/hold.php")
        eventually(holder.exists)
        return browser, int(holder.read_text())

    def abandon(self):
        """The pid of a worker that is busy with a request that nginx has given up."""
        browser, pid = self.hold()
        browser.close()
        eventually(lambda: '" 499 ' in (self.sandbox.path / "access.log").read_text())
        return pid


@pytest.fixture
def site(sandbox, need):
    need("nginx", "php-cgi")
    return Site(sandbox)


def await_more_requests(pool):
    goal = pool.status()["checkouts"] + 100
    eventually(lambda: pool.status()["checkouts"] >= goal)


def test_twenty_thousand_requests_are_answered_by_the_same_few_workers(site):
    pool = site.start("--overflow-linger", "1h")
    answers = site.load(iter(range(20_000)))
    assert len(answers) == 20_000 and None not in answers
    status = pool.await_status(busy=0)
    assert (status["connections"], status["retirements"]) == (20_000, 0)


def test_no_request_is_lost_when_php_exits_after_every_500(site):
    pool = site.start("--env", "PHP_FCGI_MAX_REQUESTS=500")
    answers = site.load(iter(range(20_000)))
    assert len(answers) == 20_000 and None not in answers
    assert len(set(answers)) >= 20_000 / 500
    assert pool.status()["crashes"] == 0


def test_a_worker_that_is_killed_fails_the_request_it_had_and_no_other(site):
    pool = site.start()
    with site.under_load() as answers:
        await_more_requests(pool)
        browser, pid = site.hold()
        kill(pid)
        assert browser.getresponse().status == 502
        await_more_requests(pool)
    assert answers and None not in answers


def test_a_worker_that_is_killed_at_any_moment_fails_at_most_one_request(site):
    pool = site.start()
    with site.under_load() as answers:
        for _ in range(10):
            await_more_requests(pool)
            victim = max(pool.workers(), key=lambda worker: worker["uses"])["pid"]
            kill(victim)
            eventually(lambda: victim not in pool.pids())
        await_more_requests(pool)
    assert answers.count(None) <= 10 < len(answers)


def test_a_worker_is_not_lent_while_it_runs_an_abandoned_request(sandbox, site):
    # Under lifo, a worker that was checked in too early would be the very next to be lent.
    pool = site.start("--size", 2, "--max-overflow", 0, "--strategy", "lifo",
                      "--drain-timeout", "1h")
    busy = site.abandon()
    other, = pool.pids() - {busy}
    assert [site.browser().greet(name) for name in range(5)] == [other] * 5

    sandbox.write("release", "")
    pool.await_rest()
    assert pool.pids() == {busy, other}


def test_an_abandoned_request_that_goes_on_costs_its_worker(site):
    pool = site.start("--size", 1, "--max-overflow", 0)
    busy = site.abandon()
    assert site.browser().greet("next") not in (None, busy)
    assert pool.retired("drain_timeout") == 1
    eventually(lambda: not alive(busy))


def test_nginx_and_php_can_run_as_the_user_of_the_web_server(root, sandbox, site):
    settings = (sandbox.path / "nginx.conf").read_text()
    sandbox.write("nginx.conf", settings.replace("master_process off;", "user www-data;"))
    site.start("--user", "www-data", "--socket-group", "www-data", "--socket-mode", "0660")
    pid = site.browser().greet("world")
    assert sandbox.run("stat", "-c", "%U", f"/proc/{pid}").stdout == "www-data\n"


def test_a_session_is_the_same_in_every_worker(sandbox, site):
    # Without a save path, which is PHP's own default, sessions go to the temp directory.
    sandbox.write("www/count.php", """<?php
        session_save_path('');
        session_id($_GET['id']);
        session_start();
        echo $_SESSION['count'] = ($_SESSION['count'] ?? 0) + 1;
        if (isset($_GET['last'])) session_destroy();""")
    pool = site.start("--size", 4, "--max-overflow", 0)
    session, counts = secrets.token_hex(), []
    for query in ["", "", "", "&last"]:
        browser = site.browser()
        browser.request("GET", f"/count.php?id={session}{query}")
        counts.append(browser.getresponse().read())
    assert counts == [b"1", b"2", b"3", b"4"]
    pool.await_rest()
    assert [worker["uses"] for worker in pool.workers()] == [1] * 4
