"""The recipes of the guide, deployed as releases behind a link, with nginx in front."""
import contextlib
import re
import shutil

import pytest

from examples import HAS_DJANGO, HAS_EXPRESS, HAS_FASTAPI, copy_example
from harness import Clients, eventually, kill
from web import UnixHTTPConnection, start_nginx

pytestmark = pytest.mark.large

RECIPES = {"django": ("uvicorn", HAS_DJANGO, "urls.py"),
           "fastapi": ("uvicorn", HAS_FASTAPI, "app.py"),
           "express": ("node", HAS_EXPRESS, "app.js")}


class Site:
    def __init__(self, sandbox, need, recipe):
        program, check, self.code = RECIPES[recipe]
        need("nginx", program, check=check)
        self.sandbox, self.recipe = sandbox, recipe
        self.link("Hello0")
        shutil.copy(sandbox.path / "current/pool.toml", sandbox.path)
        self.pool = sandbox.serve("--config", "pool.toml", "--cwd", "current")
        copy_example("proxy", sandbox.path)
        start_nginx(sandbox, "front.sock")

    def link(self, greeting):
        release = self.sandbox.path / re.sub(r"\W", "", greeting)
        copy_example(self.recipe, release)
        code = (release / self.code).read_text().replace("Hello", greeting)
        code = code.replace('app.get("/", ', 'app.all("/", ').replace(
            '@app.get("/")', '@app.api_route("/", methods=["GET", "POST"])')
        (release / self.code).write_text(code)
        (self.sandbox.path / "next").symlink_to(release)
        (self.sandbox.path / "next").rename(self.sandbox.path / "current")

    def browser(self):
        return contextlib.closing(UnixHTTPConnection(self.sandbox.path / "front.sock"))


def release_seen(browser, name, method="GET"):
    browser.request(method, f"/?name={name}", body=b"x" * 100 if method == "POST" else None)
    body = browser.getresponse().read().decode()
    greeting = re.match(rf"Hello(\d+), {name},", body)
    assert greeting, body
    return int(greeting[1])


@pytest.mark.parametrize("recipe", RECIPES)
def test_after_a_reload_every_request_gets_the_new_code(sandbox, need, recipe):
    site = Site(sandbox, need, recipe)
    deployed, served, done = 0, [], []

    def browse(method, number):
        with site.browser() as browser:
            while not done:
                least = deployed
                assert release_seen(browser, f"{number}-{len(served)}", method) >= least
                served.append(least)

    with Clients(browse, ["GET", "POST", "POST"]) as crowd, contextlib.ExitStack() as stack:
        stack.callback(done.append, True)
        for release in (1, 2):
            crowd.wait_for(lambda: served.count(deployed) > 20)
            site.link(f"Hello{release}")
            assert sandbox.procpool("reload").stderr == ""
            deployed = release
        crowd.wait_for(lambda: served.count(deployed) > 20)
    assert site.pool.status()["connections"] <= 3 + len(served) // 1000, "nginx kept none"


def test_a_broken_django_is_refused_and_the_site_outlives_its_workers(sandbox, need):
    site = Site(sandbox, need, "django")
    config = sandbox.path / "pool.toml"
    config.write_text(config.read_text() + 'start-timeout = "15s"\n')
    site.link('" oops "')
    assert "500" in sandbox.procpool("reload", status=70).stderr
    assert site.pool.metrics()["procpool_last_reload_successful"] == 0

    old = site.pool.pids()
    for pid in old:
        kill(pid, 9)
    eventually(lambda: not site.pool.pids() & old)
    site.pool.await_rest()
    with site.browser() as browser:
        assert release_seen(browser, "Ada") == 0
