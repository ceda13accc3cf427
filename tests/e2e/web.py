"""What the tests of web sites share: a client, and the example's nginx."""
import http.client
import socket

from harness import accepts, eventually
from resp import TIMEOUT


class UnixHTTPConnection(http.client.HTTPConnection):
    def __init__(self, path):
        super().__init__("localhost")
        self.path = path

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(self.path))
        self.sock.settimeout(TIMEOUT)


def start_nginx(sandbox, address="web.sock"):
    sandbox.spawn("nginx", "-p", sandbox.path, "-c", "nginx.conf", "-e", "stderr",
                  "-g", "daemon off;")
    eventually(lambda: accepts(sandbox.path / address))
