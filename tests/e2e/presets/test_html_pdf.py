"""The preset html-pdf, with the real Chromium."""
import base64
import contextlib
import os
import random
import select
import socket
from pathlib import Path

import pytest

from documents import SECRET_WIDTH, png, shows_a_secret, text_of
from harness import BINARY, ONE, PYTHON, eventually, kill
from process_trees import descendants
from resp import TIMEOUT

pytestmark = pytest.mark.large

# A frame that is still being written keeps its page from having loaded, and so from being printed.
HOLD = """<iframe id=hold></iframe><script>
    const hold = document.getElementById("hold").contentDocument;
    hold.open();
    const after = promises => Promise.allSettled(promises).then(() => hold.close());
</script>"""


@pytest.fixture
def pool(serve, need):
    need("chromium", "pdftotext")
    return serve(*ONE, "--preset", "html-pdf", "--drain-timeout", "1s")  # For pages that hang.


def plain_chromium(sandbox, page):
    """Starts one with no guard, except that it can reach only the test's own servers."""
    pdf = sandbox.path / f"{page.stem}.pdf"
    return pdf, sandbox.spawn(
        "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-pdf-header-footer",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server",
        "--disable-features=WebRtcHideLocalIpsWithMdns",
        f"--user-data-dir={sandbox.path / page.stem}", f"--print-to-pdf={pdf}", page)


def test_each_page_is_printed_as_it_was_written(pool):
    for page, text in [
        ("<p>Crème brûlée, Ελληνικά".encode(), "Crème brûlée, Ελληνικά"),
        ("<meta charset=koi8-r><p>Привет".encode("koi8-r"), "Привет"),
        ("<p>Crème".encode("utf-16"), "Crème"),
        (b"<script>alert(1); print(); close(); document.write(6 * 7)</script>", "42"),
        (b"<style>@media print { i { display: none } }</style>paper <i>screen</i>", "paper"),
        (b"<body onload='document.body.append(7)'>", "7"),
        (b"<noscript>hidden</noscript>shown", "shown"),
        ("<script>document.write(8)</script>".encode("utf-16"), "8"),
        (b"<!--%b-->large" % (b"x" * 5_000_000), "large"),
    ]:
        assert text_of(pool.call(page)) == text
    picture = base64.b64encode(png(SECRET_WIDTH))
    assert shows_a_secret(pool.call(b'<img src="data:image/png;base64,%b">' % picture))
    for broken, reason in (b"", "empty"), (random.Random(1).randbytes(5000), "not HTML"):
        assert reason in pool.client().refused("REJECTED", "CALL", "default", broken)
    assert pool.status()["starts"] == 1


def test_nothing_of_one_page_shows_in_the_next(pool):
    page = b"""<body><script>
        const show = () => document.write(
            `[${[document.cookie, localStorage.a, sessionStorage.a, window.name, document.referrer,
                 navigation.entries().length, history.length]}] `);
        show();
        document.cookie = "a=1; max-age=999";
        document.cookie = "b=1; domain=invalid";
        onpagehide = () => { window.name = localStorage.a = 2 };
        history.pushState(1, "", "#a");
        localStorage.a = sessionStorage.a = window.name = 1;
        show();
    </script>"""
    own = "[,,,,,1,2] [a=1,1,1,1,,2,3]"
    pages = [page, page, b"one", b"two", page]
    assert [text_of(pool.call(each)) for each in pages] == [own, own, "one", "two", own]


@pytest.mark.parametrize("script", [
    "onbeforeunload = () => { for (;;); }", "onpagehide = () => { for (;;); }",
    "onafterprint = () => setTimeout(() => { for (;;); })",
    "new Worker(URL.createObjectURL(new Blob(['for (;;);'])))"])
def test_what_a_page_leaves_running_does_not_harm_the_next(pool, script):
    page = f"one<script>{script}</script>"
    pool.client().send("CALL", "default", page, "TIMEOUT", 3000).receive()
    assert text_of(pool.call(b"next")) == "next"
    eventually(lambda: not busy_renderer(pool))


def test_a_page_cannot_read_files(sandbox, pool, secrets):
    base = secrets.as_uri()
    page = f"""<p>own</p><img src="{base}/secret.png"><iframe src="{base}/secret.txt"></iframe>
        <object data="{base}/secret.txt"></object><script src="{base}/secret.js"></script>"""
    pdf = pool.call(page.encode())
    assert text_of(pdf).startswith("own") and not shows_a_secret(pdf)

    control, chromium = plain_chromium(sandbox, sandbox.write("control.html", page))
    assert chromium.wait(TIMEOUT) == 0
    assert text_of(control.read_bytes()).count("swordfish") == 3


def test_a_page_cannot_go_elsewhere(pool, secrets, site):
    for url in f"{secrets.as_uri()}/secret.txt", f"{site.url}/secret.txt":
        for attempt in (f'<script>location = "{url}"</script>',
                        f'<meta http-equiv=refresh content="0; url={url}">',
                        f'<form action="{url}"></form><script>document.forms[0].submit()</script>'
                        f'<script>open("{url}")</script>'):
            assert text_of(pool.call(f"before {attempt} after".encode())) == "before after"
    assert site.visits == []


def test_a_page_cannot_reach_the_network(sandbox, pool, site):
    stun = sandbox.cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    stun.bind(("127.0.0.1", 0))
    url = site.url
    page = f"""<link rel=stylesheet href="{url}/style"><link rel=preconnect href="{url}">
        <link rel=prefetch href="{url}/prefetch"><script src="{url}/script"></script>
        <p>own</p><img src="{url}/img"><iframe src="{url}/iframe"></iframe>{HOLD}<script>
        navigator.sendBeacon("{url}/beacon");
        const peer = new RTCPeerConnection(
            {{iceServers: [{{urls: "stun:127.0.0.1:{stun.getsockname()[1]}"}},
                          {{urls: "turn:127.0.0.1:{site.server_port}?transport=tcp",
                            username: "a", credential: "a"}}]}});
        peer.createDataChannel("a");
        peer.setLocalDescription();
        const code = new Blob([`fetch("{url}/worker").finally(() => postMessage(1))`]);
        after([
            fetch("{url}/fetch"),
            new Promise(done => new WebSocket("ws{url[4:]}/socket").onerror = done),
            new Promise(done => new Worker(URL.createObjectURL(code)).onmessage = done),
            new Promise(done => peer.onicecandidate = e => e.candidate || done())]);
        </script>"""
    assert text_of(pool.call(page.encode())).startswith("own")
    assert site.visits == [] and not select.select([stun], [], [], 0)[0]

    plain_chromium(sandbox, sandbox.write("control.html", page))
    for way in "style script img iframe beacon fetch socket worker".split():
        eventually(lambda: any(f" /{way} " in visit for visit in site.visits))
    eventually(lambda: select.select([stun], [], [], 0)[0])


def test_without_user_namespaces_the_error_says_how_to_run(sandbox, need, root):
    """As in a default container."""
    need("chromium", "pdftotext")
    command = [PYTHON, Path(__file__).parents[1] / "programs/without_namespaces.py", BINARY, "map",
               "-j", 1, "--preset", "html-pdf", "--user", "nobody"]
    said = sandbox.run(*command, input="hello", status=None).stderr
    for advice in ["--sandbox"], ["--env", "CHROMIUM_SANDBOX=off"]:
        assert " ".join(advice) in said
        assert text_of(sandbox.run(*command, *advice, input=b"hello").stdout) == "hello"


def busy_renderer(pool):
    for pid in descendants(pool.pid):
        with contextlib.suppress(OSError):
            ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11])
            is_renderer = b"--type=renderer" in Path(f"/proc/{pid}/cmdline").read_bytes()
            if is_renderer and ticks > os.sysconf("SC_CLK_TCK"):
                return pid


def test_a_page_that_crashes_or_never_ends_costs_only_its_own_call(pool):
    client = pool.client()
    client.send("CALL", "default", "<script>for (;;);</script>")
    kill(eventually(lambda: busy_renderer(pool)))
    assert "crashed its tab" in client.receive_refusal("FAILED")
    assert text_of(client.call(b"next")) == "next" and pool.status()["starts"] == 1
    client.refused("CALLTIMEOUT", "CALL", "default", "<script>for (;;);</script>", "TIMEOUT", 1000)
    assert text_of(client.call(b"next")) == "next"
