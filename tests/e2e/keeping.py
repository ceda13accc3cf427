"""What the tests of kept calls share."""
KEEP = ["--keep-results", "1h"]
ASYNC = {"Prefer": "respond-async"}
SLOW = "note ran; await go; done"


def runs(sandbox):
    path = sandbox.path / "ran"
    return len(path.read_text().split()) if path.exists() else 0


def outcome(pool, token):
    return pool.ask_or_refusal("RESULT", token, "WAIT", "FOREVER")
