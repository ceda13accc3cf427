"""A tagged worker that takes parameters, and replies with them and its request's size and sum."""
import json
import zlib

incoming, outgoing = open(3, "rb"), open(4, "wb", buffering=0)
outgoing.write(b"ready 2 params\n")
for header in incoming:
    kind, number, length = header.split()
    body = incoming.read(int(length))
    if kind == b"about":
        params = json.loads(body)["params"]
    elif kind == b"call":
        reply = json.dumps([params, len(body), zlib.crc32(body)]).encode()
        outgoing.write(b"reply %s %d\n%s" % (number, len(reply), reply))
