"""Who may use the HTTP door, and its settings."""
import socket
import stat

import pytest
from harness import BINARY, ONE, PUPPET, eventually, free_port
from http_clients import EVENTS, Raw, Site, ask, post
from resp import TIMEOUT

PAGE = "https://app.example"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_a_token_guards_all_but_health_and_ready(sandbox):
    tokens = sandbox.write("tokens", "\ufeffsesame-1\r\n\r\n")
    site = Site(sandbox, *ONE, "--http-token-file", tokens, "--log-level", "debug", "--", "cat")
    for path in ("/health", "/ready", "/ready/default"):
        assert site.get(path).status == 200
    for headers in ({}, bearer("sesame-2"), bearer("")):
        for answer in (site.call("x", headers=headers), site.call("x", "/call/none", headers),
                       site.get("/status", headers), site.get("/metrics", headers)):
            assert answer.problem == (401, "DENIED") and b"sesame" not in answer.body
            assert answer.headers["WWW-Authenticate"] == "Bearer"
    in_trailer = (b"POST /call HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
                  b"0\r\nAuthorization: Bearer sesame-1\r\n\r\n")
    assert site.raw(in_trailer).receive().status == 401
    assert site.pool.status()["checkouts"] == 0
    assert site.call("x", headers=bearer("sesame-1")).text == "x"

    # A reload reads the file again, also for connections that are open.
    kept = site.raw()
    sandbox.write("tokens", "sesame-2\nsesame-3\n")
    sandbox.procpool("reload")
    assert [kept.send(post("x", "/call", f"Authorization: Bearer sesame-{n}")).receive().status
            for n in (1, 2, 3)] == [401, 200, 200]
    sandbox.write("tokens", "Bearer sesame\n")
    failure = sandbox.procpool("reload", status=70).stderr
    assert "line 1" in failure
    assert site.call("x").status == 401 and site.call("x", headers=bearer("sesame-2")).text == "x"
    site.pool.stop()
    assert "sesame" not in site.pool.log() + failure


def test_a_new_token_counts_without_a_reload(sandbox):
    tokens = sandbox.write("tokens", "sesame-1")
    site = Site(sandbox, *ONE, "--http-token-file", "tokens", "--", "cat")
    workers = site.pool.pids()

    def admitted():
        return [n for n in (1, 2, 3) if site.get("/status", bearer(f"sesame-{n}")).status == 200]
    sandbox.write("tokens", "sesame-2\n")
    eventually(lambda: admitted() == [2])
    for spoil, complaint in ((tokens.unlink, "No such file"), (tokens.touch, "no token in it")):
        spoil()
        site.pool.await_log(complaint)
        assert admitted() == [2] and site.get("/status").status == 401
    tokens.write_text("sesame-1\nsesame-3\n")
    eventually(lambda: admitted() == [1, 3])
    assert site.pool.pids() == workers and "sesame" not in site.pool.log()


def test_a_web_page_is_refused_unless_its_origin_is_listed(sandbox):
    config = sandbox.write("a.toml", 'http-origin = ["http://other", "HTTPS://App.Example:443"]')
    site = Site(sandbox, *ONE, "--config", config, "--http-origin", "http://third:3000",
                "--http-token-file", sandbox.write("tokens", "t"), "--", "cat")
    for origin in ("null", "", PAGE + ".evil", "http://app.example"):
        for method, path in (("POST", "/call"), ("OPTIONS", "/call"), ("GET", "/health")):
            answer = site.ask(method, path, "x", {"Origin": origin, **bearer("t")})
            assert answer.problem == (403, "DENIED")
            assert "Access-Control-Allow-Origin" not in answer.headers
    assert site.pool.status()["checkouts"] == 0

    for origin in (PAGE, "http://other", "http://third:3000"):
        page = {"Origin": origin}
        answers = [site.ask("OPTIONS", "/call", None, page), site.call("x", headers=page),
                   site.call("x", headers={**page, **bearer("t")}),
                   site.call("x", headers={**page, **bearer("t"), **EVENTS})]
        assert [answer.status for answer in answers] == [204, 401, 200, 200]
        assert {answer.headers["Access-Control-Allow-Origin"] for answer in answers} == {origin}
        assert "Authorization" in answers[0].headers["Access-Control-Allow-Headers"]


def test_no_origin_is_listed_by_default(sandbox):
    assert Site(sandbox, *ONE, "--", "cat").call("x", headers={"Origin": PAGE}).status == 403


def test_a_browser_neither_runs_nor_keeps_what_a_worker_wrote(sandbox):
    site = Site(sandbox, *ONE, "--keep-results", "1h", "--reply-type", "text/html", "--", *PUPPET)
    page = "<script>alert(1)</script>"
    place = site.call(page, headers={"Prefer": "respond-async"}).headers["Location"]
    replies = [site.get(place + "?wait=forever"), site.call(page), site.call(page, headers=EVENTS)]
    assert all(page in each.text for each in replies)
    for answer in (*replies, site.ask("HEAD", place), site.call("exit 1"), site.get("/status")):
        assert answer.headers.get_all("Cache-Control") == ["no-store"]
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        policy = answer.headers["Content-Security-Policy"]
        assert {"default-src 'none'", "sandbox"} <= set(policy.split("; "))
        assert "script" not in policy


@pytest.mark.parametrize("media, sandboxed", [("application/pdf", False),
                                              ("application/pdf, text/html", True)])
def test_only_a_pdf_is_spared_the_browsers_sandbox(sandbox, media, sandboxed):
    answer = Site(sandbox, *ONE, "--reply-type", media, "--", "cat").call("x")
    policy = answer.headers["Content-Security-Policy"].split("; ")
    assert "default-src 'none'" in policy and ("sandbox" in policy) == sandboxed


def test_a_page_whose_name_leads_to_loopback_learns_nothing(sandbox):
    scraped = free_port()
    site = Site(sandbox, *ONE, "--metrics-listen", scraped, "--http-origin", PAGE,
                "--keep-results", "1h", "--", "cat")
    pages = [(site.address, "/status"), (site.address, "/metrics"), (scraped, "/metrics"),
             (scraped, "/")]
    for port, path in pages:
        for host in ("evil.example", f"evil.example:{port}", "evil.example.", "localhost.example",
                     "127.0.0.1.example", "evil.notlocalhost", "app.example.evil"):
            assert ask(port, "GET", path, None, {"Host": host}).problem == (403, "DENIED"), host
        for host in (f"127.0.0.1:{port}", f"[::1]:{port}", "10.1.2.3", f"LocalHost:{port}", "box",
                     "a.localhost", f"host.docker.internal:{port}", "app.example"):
            assert "default" in ask(port, "GET", path, None, {"Host": host}).text, host

    proxied = {"Host": "shop.example"}
    place = site.call("x", headers={**proxied, "Prefer": "respond-async"}).headers["Location"]
    assert site.call("x", headers=proxied).text == "x"
    for path in ("/health", "/ready", "/ready/default", place + "?wait=forever"):
        assert site.get(path, proxied).status == 200


def test_a_token_admits_any_host_but_not_to_the_port_for_metrics(sandbox):
    scraped, named = free_port(), {"Host": "shop.example", **bearer("t")}
    site = Site(sandbox, *ONE, "--metrics-listen", scraped,
                "--http-token-file", sandbox.write("tokens", "t"), "--", "cat")
    assert site.get("/status", named).status == 200
    assert ask(scraped, "GET", "/metrics", None, named).problem == (403, "DENIED")


@pytest.mark.parametrize("flags, complaint", [
    ("--http 8000", ""), ("--http [::1]:8000", ""), ("--http ./door", ""),
    ("--http 0.0.0.0:8000 --http-open", ""), ("--http 0.0.0.0:8000 --http-token-file good", ""),
    ("--http 0.0.0.0:8000", "give --http-token-file"), ("--http [::]:8000", "--http-open"),
    ("--http 8000 --http-open --http-token-file good", "not both"),
    ("--http-open", "need --http"),
    ("--http 8000 --http-token-file none", "No such file"),
    ("--http 8000 --http-token-file empty", "no token"),
    ("--http 8000 --http-token-file /dev/stdin", "not a regular file"),
    ("--http 8000 --http-origin *", "not one origin"),
    ("--http 8000 --http-origin http://a/", "not one origin"),
    ("--http 8000 --metrics-listen 8000", "something else too"),
    ("--http 8000 --gateway 8000", "something else too"),
    ("--reply-type json", "not a media type"),
    ("--reply-type a/b\r\nSet-Cookie:c", "not a media type")])
def test_check_judges_the_settings(sandbox, flags, complaint):
    sandbox.write("good", "token\n")
    sandbox.write("empty", "\n")
    result = sandbox.procpool("serve", "--check", *flags.split(" "), "--", "cat",
                              status=78 if complaint else 0)
    assert complaint in result.stderr


def test_a_path_has_the_mode_of_the_socket_and_goes_with_it(sandbox):
    path = sandbox.path / "door"
    site = Site(sandbox, *ONE, "--socket-mode", "0660", "--", "cat", address=path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    assert site.raw(post("x")).receive().text == "x"
    site.pool.stop()
    assert not path.exists()


def test_a_port_that_is_taken_is_named(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = sandbox.procpool("serve", "--http", taken.getsockname()[1], "--", "cat", status=78)
    assert "--http: cannot listen" in result.stderr


def test_a_new_address_needs_a_restart_and_a_new_type_does_not(sandbox):
    door = sandbox.path / "door"
    sandbox.serve(*ONE, "--config", sandbox.write("a.toml", f"http = '{door}'"), "--", "cat")
    sandbox.write("a.toml", f"http = {free_port()}")
    assert "a change of http needs a restart" in sandbox.procpool("reload", status=70).stderr
    sandbox.write("a.toml", f"http = '{door}'\nreply-type = 'a/b'")
    sandbox.procpool("reload")
    client = Raw(door)
    assert client.send(post("x")).receive().headers["Content-Type"] == "a/b"
    client.close()


def test_clients_of_a_listener_from_systemd_wait_for_the_next_supervisor(sandbox):
    door = sandbox.path / "door"
    with socket.create_server(str(door), family=socket.AF_UNIX) as listener:
        def start():
            activate = 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"'
            return Site(sandbox, *ONE, "--", *PUPPET, address=door, stdin=listener,
                        prefix=["sh", "-c", activate, "sh"])

        first = start()
        running = first.raw(post("await go"))
        first.pool.await_status(busy=1)
        waiting, slow = first.raw(post("waiting")), first.raw(post("slow")[:-1])
        first.pool.await_status(waiting=1)
        stop = sandbox.spawn(BINARY, "stop")
        first.pool.await_log("stopping")
        slow.send(post("slow")[-1:])
        late = first.raw(post("late"))
        sandbox.write("go", "")
        assert [each.receive().text for each in (running, waiting, slow)] == [
            "done", "waiting", "slow"]
        assert stop.wait(TIMEOUT) == 0
        eventually(lambda: first.pool.process.poll() == 0)
        start()
        assert late.receive().text == "late"
