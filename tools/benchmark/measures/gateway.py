"""PHP behind nginx: php-cgi workers through the gateway, against php-fpm."""

from collections.abc import Iterator
from functools import partial
from urllib.request import ProxyHandler, build_opener

from rigging.waiting import PATIENCE

from .. import servers
from ..checks import expect
from ..load import wrk
from ..results import Result, compare_speeds, ratio_at_least
from ..rig import Rig

SCRIPTS = [("hello world", "hello.php", 0.6), ("a 5 ms script", "slow.php", 0.95)]


def against_php_fpm(rig: Rig) -> Iterator[Result]:
    """the gateway against php-fpm, both behind nginx"""
    rig.need("php-cgi", "wrk")
    gateway = rig.directory() / "gateway.sock"
    servers.procpool(rig, "--preset", "php-cgi", "--gateway", gateway)
    yield from compare_with_php_fpm(rig, "Gateway", servers.nginx(rig, gateway), SCRIPTS)


def compare_with_php_fpm(rig: Rig, title: str, our_site: str,
                         scripts: list[tuple[str, str, float]]) -> Iterator[Result]:
    """Each script is a name, a file, and the least ratio to php-fpm's speed that is good."""
    sites = [our_site, servers.nginx(rig, servers.php_fpm(rig).socket)]
    for site in sites:
        expect("whether PHP caches compiled scripts", get(f"{site}/opcache.php"), b"on")
    for name, script, target in scripts:
        urls = [f"{site}/{script}" for site in sites]
        for url in urls:
            expect(url, get(url), b"Hello, world!\n")
        ours, theirs = rig.interleave(*(partial(wrk, url) for url in urls))
        yield from compare_speeds(f"{title}, {name}", ratio_at_least(target),
                                  ours, "php-fpm", theirs)


def get(url: str) -> bytes:
    no_proxy = ProxyHandler({})
    with build_opener(no_proxy).open(url, timeout=PATIENCE) as response:
        return bytes(response.read())
