"""One connection, with each step in the test's own hands, and text in place of bytes."""
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "src/python"
sys.path.insert(0, str(PACKAGE))
sys.path.append(str(ROOT / "tools"))  # Last, so that no folder there hides a module.

from procpool import Error as Refusal  # noqa: E402
from procpool.wire import Connection, as_map, encode, read_reply  # noqa: E402, F401
from rigging.waiting import PATIENCE  # noqa: E402

TIMEOUT = PATIENCE


def as_text(reply):
    if isinstance(reply, dict):
        return {key: as_text(value) for key, value in reply.items()}
    if isinstance(reply, list):
        return [as_text(item) for item in reply]
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply


class Client(Connection):
    def __init__(self, path):
        super().__init__(str(path))
        self.socket.settimeout(TIMEOUT)

    def close(self):
        self.input.close()
        self.socket.close()

    def send(self, *words):
        self.socket.sendall(encode(*words))
        return self

    def receive(self, raw=False):
        """The next reply. An error is returned, not raised. Text is decoded unless `raw`."""
        reply = read_reply(self.input)
        return reply if raw else as_text(reply)

    def ask(self, *words, raw=False):
        reply = self.send(*words).receive(raw)
        if isinstance(reply, Refusal):
            raise reply
        return reply

    def call(self, request, *options, pool="default"):
        return self.ask("CALL", pool, request, *options, raw=isinstance(request, bytes))

    def refused(self, code, *words):
        """The text of the error that the command must get."""
        return self.send(*words).receive_refusal(code)

    def receive_refusal(self, code):
        reply = self.receive()
        assert isinstance(reply, Refusal) and reply.code == code, reply
        return str(reply)
