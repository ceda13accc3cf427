"""A RESP client that shows exactly what was sent, and shares no code with procpool's own."""
import socket

TIMEOUT = 60


class Refusal(Exception):
    """An error reply."""

    @property
    def code(self):
        return str(self).split()[0]


def encode(*words):
    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(p), p) for p in parts)


def as_map(flat):
    return dict(zip(flat[::2], flat[1::2]))


class Client:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(TIMEOUT)
        self.input = self.socket.makefile("rb")

    def close(self):
        self.input.close()
        self.socket.close()

    def send(self, *words):
        self.socket.sendall(encode(*words))
        return self

    def receive(self, raw=False):
        """The next reply. An error is returned, not raised. Text is decoded unless `raw`."""
        line = self.input.readline()
        if not line:
            raise EOFError("the supervisor closed the connection")
        assert line.endswith(b"\r\n")
        kind, rest = line[:1], line[1:-2].decode(errors="replace")
        if kind == b"_" or (kind, rest) == (b"$", "-1"):
            return None
        if kind == b"$":
            data = self.input.read(int(rest) + 2)[:-2]
            return data if raw else data.decode(errors="replace")
        if kind == b"*":
            return [self.receive(raw) for _ in range(int(rest))]
        if kind == b"%":
            return as_map([self.receive(raw) for _ in range(2 * int(rest))])
        return {b"+": str, b"-": Refusal, b":": int}[kind](rest)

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
