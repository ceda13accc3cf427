"""A supervisor with --http, and two clients for it: Python's own, and one that sends raw bytes."""
import contextlib
import http.client
import io
import json
import re
import socket
from typing import NamedTuple

from harness import Clients, eventually, free_port
from resp import TIMEOUT

EVENTS = {"Accept": "text/event-stream"}


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def text(self):
        assert self.status == 200, self
        return self.body.decode()

    @property
    def problem(self):
        """The status and code of an error, which must have the form that every error has."""
        assert self.headers["Content-Type"] == "application/problem+json", self
        fields = json.loads(self.body)
        assert fields["status"] == self.status and re.fullmatch(".+", fields["detail"])
        assert ("Retry-After" in self.headers) == (self.status in (202, 503))
        return self.status, fields["code"]

    @property
    def events(self):
        """Each as a name and data, found as a browser finds them."""
        assert self.headers.get_content_type() == "text/event-stream", self
        events, name, data = [], "message", []
        for line in re.split("\r\n|\r|\n", self.text):
            field, _, value = line.partition(":")
            if field == "event":
                name = value.removeprefix(" ")
            elif field == "data":
                data.append(value.removeprefix(" "))
            elif not line and data:
                events.append((name, "\n".join(data)))
                name, data = "message", []
        return events


def post(body, target="/call", *headers, version="1.1"):
    """The bytes of a request."""
    lines = [f"POST {target} HTTP/{version}", "Host: x", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", body]).encode()


class KeptOpen(io.BufferedReader):
    def close(self):
        """http.client closes its file after each response, but the next may be in the buffer."""


class Raw:
    def __init__(self, address):
        by_port = isinstance(address, int)
        self.socket = socket.socket(socket.AF_INET if by_port else socket.AF_UNIX)
        # With a timeout, a Unix socket would not wait for room in the backlog.
        self.socket.connect(("127.0.0.1", address) if by_port else str(address))
        self.socket.settimeout(TIMEOUT)
        self.file = KeptOpen(self.socket.makefile("rb", 0))

    def makefile(self, _):
        return self.file

    def send(self, data):
        self.socket.sendall(data)
        return self

    def begin(self, method="POST"):
        response = http.client.HTTPResponse(self, method=method)
        response.begin()
        return response

    def receive(self, method="POST"):
        return Answer.of(self.begin(method))

    def rest(self):
        """All that comes until the supervisor closes."""
        return self.file.read()

    def close(self):
        self.file.raw.close()
        self.socket.close()


class Site:
    def __init__(self, sandbox, *arguments, address=None, **options):
        self.sandbox = sandbox
        self.address = address or free_port()
        self.url = f"http://127.0.0.1:{self.address}"
        self.pool = sandbox.serve("--http", self.address, *arguments, **options)

    def raw(self, data=b""):
        return self.sandbox.cleanup.enter_context(contextlib.closing(Raw(self.address))).send(data)

    def ask(self, method, target, body=None, headers=None):
        return ask(self.address, method, target, body, headers)

    def get(self, target, headers=None):
        return self.ask("GET", target, None, headers)

    def call(self, body, target="/call", headers=None):
        return self.ask("POST", target, body, headers)

    def await_buffered(self, wanted):
        eventually(lambda: wanted(self.pool.metrics()["procpool_buffered_bytes"]))


def connect(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT))


def ask(port, method, target, body=None, headers=None):
    with connect(port) as connection:
        connection.request(method, target, body, headers or {})
        return Answer.of(connection.getresponse())


class HttpLoad(Clients):
    """Clients that each keep a connection and call without pause.

    `call(connection, text)` makes one call, and returns false if its client is to stop.
    """

    def __init__(self, port, call, clients=4):
        self.calls = 0
        self.call = call
        super().__init__(self.run, [port] * clients)

    def run(self, port, number):
        with connect(port) as connection:
            serial = 0
            while self.running and self.call(connection, f"{number}-{serial}"):
                serial += 1
                self.calls += 1

    def await_calls(self, count):
        goal = self.calls + count
        self.wait_for(lambda: self.calls >= goal)

    def __enter__(self):
        self.await_calls(20)
        return self


def call_on(connection, body):
    connection.request("POST", "/call", body.encode())
    return Answer.of(connection.getresponse())


FORM = {"Content-Type": 'Multipart/Form-Data; charset=utf-8; boundary="b"'}


def form(*parts):
    """Each part is the attributes of its Content-Disposition, and its content."""
    return b"".join(b"--b\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % part
                    for part in parts) + b"--b--\r\n"
