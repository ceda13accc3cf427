"""An HTTP/1.1 server whose paths say what to do: web_server.py SOCKET [threads]."""
import os
import socketserver
import sys
import time
from http.server import BaseHTTPRequestHandler


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.005)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    served = 0  # On this connection.

    def log_message(self, *_):
        pass

    def body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        raw = b""
        while not raw.endswith(b"\r\n\r\n"):
            raw += self.rfile.readline()
        return raw

    def reply(self, body):
        head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
        self.wfile.write(head if self.command == "HEAD" else head + body)

    def do_GET(self):
        self.served += 1
        action = self.path.split("?")[0]
        if action == "/early":
            self.reply(b"early")
            return self.body()
        body = self.body()
        if action == "/echo":
            self.reply(body)
        elif action == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
            await_file("go")
            self.wfile.write(b"1\r\nb\r\n0\r\nSum: 2\r\n\r\n")
        elif action == "/upgrade":
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
            for line in self.rfile:
                self.wfile.write(line.upper())
        elif action == "/unchanged":
            self.wfile.write(b"HTTP/1.1 304 Not Modified\r\nContent-Length: 50\r\n\r\n")
        elif action == "/unmeasured":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nall of it")
            self.close_connection = True
        elif action == "/crash":
            with open("crashes", "a") as file:
                file.write("x")
            os._exit(1)
        else:
            if action == "/wait":
                await_file("go")
            self.reply(b"%d %d" % (os.getpid(), self.served))
            self.close_connection |= action == "/and-close"

    do_HEAD = do_POST = do_GET


kind = socketserver.ThreadingUnixStreamServer if sys.argv[2:] else socketserver.UnixStreamServer
kind.request_queue_size = 128
kind(sys.argv[1], Handler).serve_forever()
