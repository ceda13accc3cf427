"""Other people's HTTP clients and proxies."""
import json
import re

import pytest
from harness import ONE, PUPPET, accepts, eventually, free_port
from http_clients import Raw, Site, ask, post
from http_functions import function

pytestmark = pytest.mark.large

FETCH = """
import { writeFileSync } from "node:fs";
const call = (body, more) => fetch(process.argv[2] + "/call", { method: "POST", body, ...more });
const events = { Accept: "text/event-stream" };

const replies = await Promise.all([1, 2, 3].map(async (n) => (await call(`[${n}]`)).json()));
const failure = await call('["raise"]');
const upload = await call(new Blob(["[4", "2]"]).stream(), { duplex: "half" });
let streamed = "";
for await (const bytes of (await call('["é", "await"]', { headers: events })).body) {
    streamed += Buffer.from(bytes);
    writeFileSync("go", "");
}
const { code } = await failure.json();
console.log(JSON.stringify([replies, failure.status, code, await upload.json(), streamed]));
"""

NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    upstream pool { server 127.0.0.1:%d; keepalive 4; }
    server {
        listen 127.0.0.1:%d;
        location / { proxy_pass http://pool; }
        proxy_http_version %s;
        proxy_set_header Connection "";
    }
}
"""


def test_nodes_fetch(sandbox, need):
    need("node")
    site = function(sandbox, "each")
    *plain, streamed = json.loads(
        sandbox.run("node", sandbox.write("fetch.mjs", FETCH), site.url).stdout)
    assert plain == [[1, 2, 3], 422, "FAILED", 42]
    assert [json.loads(data) for data in re.findall("data: (.+)", streamed)] == ["é", "await"]
    assert streamed.endswith("event: done\ndata: \n\n")


def test_wrk(sandbox, need):
    need("wrk")
    site = Site(sandbox, "--size", 2, "--wait-timeout", "forever", "--", "cat")
    script = sandbox.write("post.lua", 'wrk.method = "POST"\nwrk.body = "hello"\n')

    def answered_in_a_second():
        report = sandbox.run("wrk", "-t1", "-c32", "-d1s", "--timeout", "1m", "-s", script,
                             site.url + "/call").stdout
        if "Socket errors" in report or "Non-2xx" in report:
            pytest.fail(report)
        return int(re.search(r"(\d+) requests in", report)[1])

    answered = eventually(answered_in_a_second)
    site.await_buffered(lambda held: held == 0)
    assert site.pool.status()["calls"] >= answered


def start_nginx(sandbox, site, version):
    port = free_port()
    config = sandbox.write("nginx.conf", NGINX % (site.address, port, version))
    sandbox.spawn("nginx", "-p", sandbox.path, "-e", "stderr", "-c", config)
    eventually(lambda: accepts(port))
    return port


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_nginx_passes_calls_and_does_not_hold_events_back(sandbox, need, version):
    need("nginx")
    port = start_nginx(sandbox, function(sandbox, "each"), version)
    assert ask(port, "POST", "/call", "[1]").text == "1\n"
    assert ask(port, "POST", "/call", '["raise"]').problem == (422, "FAILED")
    client = Raw(port).send(post('[1, "await"]', "/call", "Accept: text/event-stream"))
    response = client.begin()
    assert response.readline() == b"data: 1\n"
    sandbox.write("go", "")
    assert response.read().endswith(b"event: done\ndata: \n\n")
    client.close()


def test_a_client_that_leaves_nginx_leaves_its_call(sandbox, need):
    need("nginx")
    site = Site(sandbox, *ONE, "--drain-timeout", "50ms", "--", *PUPPET)
    client = Raw(start_nginx(sandbox, site, "1.1")).send(post("note began; sleep 600"))
    eventually((sandbox.path / "began").exists)
    client.close()
    eventually(lambda: site.pool.retired("drain_timeout") == 1)
