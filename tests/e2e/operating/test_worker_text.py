"""What a worker writes stays text in the log, in status and in errors."""
import json
import re

import pytest
from harness import ONE

SAYS = 'while read -r _; do cat words >&2; echo; done'


def test_a_long_line_is_one_record_that_says_what_it_lost(sandbox):
    line = "first " + "€" * 3400 + " last."
    sandbox.write("words", f"{line}\nnext\n")
    pool = sandbox.serve(*ONE, "--log-format", "json", "--shell", SAYS)
    pool.call("")
    pool.await_log('"next"')
    records = [json.loads(record) for record in pool.log().splitlines()]
    cut, following = [record["message"] for record in records if record["event"] == "output"]
    start, lost, end = re.fullmatch(r"(first €+)\[(\d+) bytes cut\](€+ last\.)", cut).groups()
    assert len((start + end).encode()) + int(lost) == len(line.encode()) and following == "next"


def test_a_worker_is_ready_at_the_end_of_a_long_line(sandbox):
    sandbox.write("words", "loading" + "." * 20_000 + "done\n")
    pool = sandbox.serve(*ONE, "--ready-output", "done$", "--shell", "cat words; exec cat")
    assert pool.call("x") == "x"


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_controls_reach_no_terminal_and_letters_do(sandbox, log_format):
    sandbox.write("words", "naïve 日本 \u009b2J ".encode() + b"\x9b2J \xc3 end\n")
    pool = sandbox.serve(*ONE, "--log-format", log_format,
                         "--shell", "read -r _; cat words >&2; exit 1")
    error = sandbox.procpool("call", "x", input=b"", status=70).stderr
    pool.await_log("end")
    for shown in (error, pool.log_path.read_bytes(), sandbox.procpool("status", input=b"").stdout,
                  sandbox.procpool("status", "--json", input=b"").stdout):
        text = shown.decode()  # Which fails if it is not UTF-8.
        assert "naïve 日本" in text and "\u009b" not in text


def test_an_error_quotes_a_reply_in_its_own_letters(serve):
    client = serve(*ONE, "--max-reply", 100, "--", "cat").client()
    assert '"x' + "é" * 50 in client.refused("BADREPLY", "CALL", "default", "x" + "é" * 100)
