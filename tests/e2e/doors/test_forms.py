"""multipart/form-data, as real clients send it."""
import html
import json
import re
import zlib

import pytest
from harness import MEGABYTE, ONE, PYTHON, WORKERS, accepts, eventually, free_port
from http_clients import FORM, Site, form

UPLOADS = [*ONE, "--framing", "tagged", "--", PYTHON, "-SB", WORKERS / "uploads.py"]
CONTENT = bytes(range(256)) + b"\r\n--\r\n\r\n."
# What a client is told to call its file, and what the worker gets.
NAMES = {"cat.png": "cat.png", 'a "b"; name=c.png': 'a "b"; name=c.png', "é 😀%41.png": "é 😀%41.png",
         "../../etc/passwd": "passwd", "C:\\Users\\ada\\cat.png": "cat.png"}
FIELDS = {"width": "200", 'q"é': "one\r\ntwo ü"}

REQUESTS = """
import json, sys, requests
url, (names, fields, content) = sys.argv[1], json.load(sys.stdin)
def send(files, data=None):
    response = requests.post(url, files=files, data=data)
    return response.json() if response.ok else response.json()["detail"]
print(json.dumps([*[send({"f": (name, bytes(content))}, fields) for name in names],
                  send({name: (None, value) for name, value in fields.items()}),
                  send([("f", ("a", b"1")), ("f", ("b", b"2"))])]))
"""

FETCH = """
async function sendAll(url, names, fields, content) {
    const send = async (...files) => {
        const body = new FormData();
        for (const name of files) body.append("f", new Blob([new Uint8Array(content)]), name);
        for (const field of Object.entries(fields)) body.append(...field);
        const response = await fetch(url, { method: "POST", body });
        return response.ok ? response.json() : (await response.json()).detail;
    };
    return Promise.all([...names.map((name) => send(name)), send(), send("a", "b")]);
}
"""

PAGE = """<meta charset=utf-8><form><input type=file name=f><input name=width value=5></form>
<pre></pre><script>%s
(async (url, ...rest) => {
    const empty = await fetch(url, { method: "POST", body: new FormData(document.forms[0]),
                                     headers: { "X-Request-Id": "from-a-page" } });
    const id = empty.headers.get("X-Request-Id");
    const all = [id, await empty.json(), await sendAll(url, ...rest)];
    document.querySelector("pre").textContent = JSON.stringify(all);
})(...%s);
</script>"""


def got(params, content=b""):
    return [params, len(content), zlib.crc32(content)]


def check(replies):
    """For a file of each name, no file, and two."""
    *named, without, two = replies
    assert named == [got({**FIELDS, "name": name}, CONTENT) for name in NAMES.values()]
    assert without == got(FIELDS) and two[0]["name"] == "a"


@pytest.fixture
def uploads(sandbox):
    return Site(sandbox, *UPLOADS)


def test_curl(sandbox, need, uploads):
    need("curl")
    sandbox.write("content", CONTENT)

    def send(*names, flags=()):
        quoted = [re.sub(r'["\\]', r"\\\g<0>", name) for name in names]
        reply = json.loads(sandbox.run(
            "curl", "-s", *flags, *[f'-Ff=@content;filename="{name}"' for name in quoted],
            *[f"-F{name}={value}" for name, value in FIELDS.items()], uploads.url + "/call").stdout)
        return reply["detail"] if isinstance(reply, dict) else reply
    # The first flag brings the backslashes of older curls.
    for flags in [[], ["--form-escape", "-HTransfer-Encoding: chunked"]]:
        check([*[send(name, flags=flags) for name in NAMES], send(), send("a", "b")])
    urlencoded = sandbox.run("curl", "-s", "-d", "a=1&b=2", uploads.url + "/call").stdout
    assert json.loads(urlencoded) == got({}, b"a=1&b=2")


@pytest.mark.large
def test_pythons_requests(sandbox, uploads):
    given = json.dumps([list(NAMES), FIELDS, list(CONTENT)])
    result = sandbox.run(PYTHON, "-c", REQUESTS, uploads.url + "/call", input=given)
    check(json.loads(result.stdout))


@pytest.mark.large
def test_nodes_fetch(sandbox, need, uploads):
    need("node")
    given = json.dumps([uploads.url + "/call", list(NAMES), FIELDS, list(CONTENT)])
    script = f"{FETCH} console.log(JSON.stringify(await sendAll(...{given})))"
    check(json.loads(sandbox.run("node", sandbox.write("f.mjs", script)).stdout))


@pytest.mark.large
def test_chromium(sandbox, need):
    need("chromium")
    port = free_port()
    site = Site(sandbox, "--http-origin", f"http://127.0.0.1:{port}", *UPLOADS)
    given = json.dumps([site.url + "/call", list(NAMES), FIELDS, list(CONTENT)])
    sandbox.write("index.html", PAGE % (FETCH, given))
    sandbox.spawn(PYTHON, "-m", "http.server", "--bind", "127.0.0.1", port)
    eventually(lambda: accepts(port))
    page = sandbox.run("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom",
                       "--disable-background-networking", "--virtual-time-budget=60000",
                       "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                       f"http://127.0.0.1:{port}/").stdout
    call_id, empty, replies = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page)[1]))
    assert call_id == "from-a-page" and empty == got({"width": "5"})
    check(replies)


def test_what_a_form_can_hold(uploads):
    def send(*parts, query=""):
        body = b"preamble\r\n" + form(*parts) + b"epilogue"
        return json.loads(uploads.call(body, "/call" + query, FORM).text)
    file = (b'name="f"; filename="a"', b"x")
    assert send() == got({})
    assert send(file, (b"name=name", b"mine")) == got({"name": "mine"}, b"x")
    assert send(file, (b"name=key", b""), query="?name=q") == got({"name": "q", "key": ""}, b"x")
    assert send((b'name="e"; filename=""', b""), file) == got({"name": "a"}, b"x")
    assert send((b'name="f"; filename="a/.."', b"x")) == got({}, b"x")
    assert send((b'name="f"; filename="a\\"', b"x")) == got({}, b"x")
    assert send((b"name=f; filename=e; filename*=UTF-8''%C3%A9", b"")) == got({"name": "é"})
    assert send(*[(b"name=%d" % each, b"") for each in range(1000)]) == got(
        dict.fromkeys(map(str, range(1000)), ""))
    # As from any body, for a pool that takes text.
    assert send((file[0], b"x\n\n")) == got({"name": "a"}, b"x\n")


def test_a_bad_form_is_refused_with_its_cause(uploads):
    field = (b"name=a", b"1")
    for complaint, body in [
            ("last boundary", b""), ("last boundary", form(field)[:-5]),
            ("twice", form((b"name=q", b""))),
            ("with a name", form((b"filename=a", b""))), ("UTF-8", form((b"name=a", b"\xff"))),
            ("UTF-8", form((b"name=\xff; filename=a", b""))),
            ("more than 1000", form(*[field] * 1001)),
            ("8k", form((b"name=a; x=" + b"x" * 8192, b""))),
            ("inside a part", form((b"name=a", b"\r\n--bad"), field)),
            ("base64", form((b"name=a\r\nContent-Transfer-Encoding: base64", b"")))]:
        answer = uploads.call(body, "/call?q=1", FORM)
        assert answer.problem == (400, "BADREQUEST") and complaint.encode() in answer.body
    answer = uploads.call(form(field), headers={"Content-Type": "multipart/form-data"})
    assert answer.problem == (400, "BADREQUEST") and b"needs a boundary" in answer.body
    assert uploads.pool.status()["calls"] == 0


@pytest.mark.parametrize("body", [form((b"name=a; filename=b", b"c")), b"no form"])
def test_a_worker_that_takes_no_parameters_gets_any_body_unchanged(sandbox, body):
    site = Site(sandbox, *ONE, "--framing", "eof", "--", "cat")
    assert site.call(body, headers=FORM).body == body


def test_the_largest_forms_are_read_in_one_pass(uploads):
    # To search each from its start whenever more has come would take many minutes.
    content = b"\r\n--" * (4 * MEGABYTE - 100)
    answer = uploads.call(form((b"name=f; filename=a", content)), headers=FORM)
    assert json.loads(answer.text) == got({"name": "a"}, content)
    answer = uploads.call(form(*[(b"name=f; filename=", b"")] * 50_000), headers=FORM)
    assert json.loads(answer.text) == got({})


def test_a_kept_form_survives_a_restart_and_its_key_covers_every_file(sandbox):
    settings = [*ONE, "--keep-results", "1h", "--data", "bytes", "--interpreter", PYTHON,
                "--function", WORKERS.parent / "functions/calls.py:form"]
    parts = [(b"name=f; filename=1 a", b"1"), (b"name=f; filename=b", b"2"),
             (b"name=a", b"y"), (b"name=a", b"x")]
    keyed = {**FORM, "Idempotency-Key": "k", "Prefer": "respond-async"}
    old = Site(sandbox, *settings)
    old.pool.client().ask("CHECKOUT", "default")
    place = old.call(form(*parts), headers=keyed).headers["Location"]
    assert old.call(form(*parts), headers=keyed).headers["Location"] == place
    for others in [[parts[0], (parts[1][0], b"3"), *parts[2:]], [*parts[:2], parts[3], parts[2]]]:
        assert old.call(form(*others), headers=keyed).problem == (400, "BADREQUEST")
    old.pool.kill()
    shown = json.loads(Site(sandbox, *settings).get(place + "?wait=forever").text)
    assert shown["all"][:2] == [[["1 a", "31"], ["b", "32"]], ["y", "x"]]


def test_a_sites_own_form_may_hide_its_origin(sandbox):
    site = Site(sandbox, *ONE, "--http-origin", "https://example.com", "--", "cat")
    own = {"Origin": "null", "Sec-Fetch-Site": "same-origin", "Host": "example.com"}
    answer = site.call("x", headers=own)
    assert answer.text == "x" and "Access-Control-Allow-Origin" not in answer.headers
    for change in [{"Sec-Fetch-Site": "same-site"}, {"Sec-Fetch-Site": "cross-site"},
                   {"Sec-Fetch-Site": None}, {"Host": "other.example.com"}, {"Host": "localhost"},
                   {"Origin": "https://other.example.com"}]:
        headers = {name: value for name, value in {**own, **change}.items() if value}
        assert site.call("x", headers=headers).problem == (403, "DENIED")
