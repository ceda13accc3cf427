"""map --journal: a run that was cut short goes on where it stopped."""
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
from harness import PUPPET, await_open, eventually
from mapping import Mapper, either_pool, noted, small_disk, text_of

JOURNAL = ["--journal", "done.db"]


@either_pool
def test_a_second_run_sends_only_what_has_no_reply(sandbox, kind):
    mapper = Mapper(sandbox, kind, worker=["--fail-reply", "No such", "--", *PUPPET])
    lines = ["note ran; a", "note ran; sh cat mended 2>&1", "", "note ran; c"]
    assert mapper.run(*JOURNAL, lines=lines, status=70).stdout == "a\n\n\nc\n"
    rows = mapper.query("SELECT line, reply, substr(error, 1, 6) FROM outcomes ORDER BY line")
    assert rows == [(1, "a", None), (2, None, "FAILED"), (4, "c", None)]
    sandbox.write("mended", "b")
    for _ in range(2):
        assert mapper.run(*JOURNAL, lines=lines).stdout == "a\nb\n\nc\n"
        assert mapper.count() == 4
    assert [path.name for path in sandbox.path.glob("done.db*")] == ["done.db"]


def test_a_line_is_known_by_its_text_and_which_repeat_it_is(sandbox):
    counter = ["--shell", 'while read -r x; do echo >> ran; echo "${x##*-}$(wc -l < ran)"; done']
    mapper = Mapper(sandbox, size=1, worker=counter)
    a, b, c = ("-" * 200 + letter for letter in "abc")
    assert mapper.run(*JOURNAL, lines=[a, b, a]).stdout.split() == ["a1", "b2", "a3"]
    assert mapper.run(*JOURNAL, lines=[c, a, a, a, b]).stdout.split() == "c4 a1 a3 a5 b2".split()


def test_any_bytes_come_back_as_they_were(sandbox):
    mapper = Mapper(sandbox, worker=["--shell", "tee -a ran | LC_ALL=C sed -u s/e//"])
    lines = b"a\0b\na\0c\n\xff\xfd\n007\n7\n1e3\ne\n'; --\n"
    for _ in range(2):
        assert mapper.run(*JOURNAL, lines=lines).stdout == lines.replace(b"e", b"")
        assert mapper.count() == 8


def test_a_row_that_is_deleted_runs_again(sandbox):
    mapper = Mapper(sandbox)
    mapper.run(*JOURNAL, lines=noted(3))
    mapper.query("DELETE FROM outcomes WHERE reply = '1'")
    assert mapper.run(*JOURNAL, lines=noted(3)).stdout == "0\n1\n2\n" and mapper.count() == 4


@pytest.mark.parametrize("name", [":memory:", "file:a?mode=memory", "-x"])
def test_its_name_is_only_a_name(sandbox, name):
    mapper = Mapper(sandbox)
    for _ in range(2):
        mapper.run(f"--journal={name}", lines=noted(1))
    assert mapper.count() == 1 and (sandbox.path / name).stat().st_size > 0


def test_a_journal_of_format_1_is_still_read(sandbox):
    """Its worker replied in capitals. This one has the same command line, and does not."""
    shutil.copy(Path(__file__).parents[1] / "journals/format_1.db", sandbox.path / "done.db")
    sandbox.write("worker", "#!/bin/sh\nexec cat\n", 0o755)
    mapper = Mapper(sandbox, worker=["--shell", "./worker"])
    result = mapper.run(*JOURNAL, lines=["one", "two", "one", "one", "crash"])
    assert result.stdout.split() == ["ONE", "TWO", "ONE", "one", "crash"]
    sandbox.write("a.txt", "file\n")
    assert mapper.run(*JOURNAL, "--files", lines=["a.txt"]).stdout == "FILE\n"


def test_a_journal_that_holds_the_text_of_the_sqlite3_preset_is_resumed(sandbox, need):
    need("sqlite3")
    shutil.copy(Path(__file__).parents[1] / "journals/sqlite3_of_1_1_0.db",
                sandbox.path / "done.db")
    command = ["map", "--preset", "sqlite3", *JOURNAL]
    result = sandbox.procpool(*command, input="select random()\nselect 7\n")
    assert result.stdout.split() == ["5906165481841674621", "7"]
    sandbox.procpool(*command, "--suffix", r";\n.print END%{nonce}\n", input="select 7", status=78)


# ---- What is refused

def assert_refused(mapper, cause, *flags):
    def files():
        return {path: path.read_bytes() for path in mapper.sandbox.path.glob("done.db*")}
    before, ran = files(), mapper.count()
    result = mapper.run(*JOURNAL, *flags, lines=noted(2000), status=78)
    assert cause in result.stderr and "done.db" in result.stderr and not result.stdout
    assert (files(), mapper.count()) == (before, ran)


def test_the_journal_of_another_program_is_refused(sandbox):
    Mapper(sandbox, worker=["--", "sed", "-u", "-e", "s/a/b/"]).run(*JOURNAL, lines="a")
    for worker in (["--", "sed", "-u", "-e s/a/b/"], ["--", "cat"],
                   ["--suffix", r"!\n", "--", "sed", "-u", "-e", "s/a/b/"]):
        assert_refused(Mapper(sandbox, worker=worker), "'s/a/b/'")
    assert_refused(Mapper(sandbox, "running"), "not of pool default")
    same = ["--call-timeout", "1h", "--batch", 5, "--", "sed", "-u", "-e", "s/a/b/"]
    assert Mapper(sandbox, size=3, worker=same).run(*JOURNAL, lines="a").stdout == "b\n"


def test_the_journal_of_another_function_is_refused(sandbox):
    sandbox.write("f.py", "one = two = abs\n")
    Mapper(sandbox, worker=["--function", "f.py:one"]).run(*JOURNAL, lines=[-1])
    assert_refused(Mapper(sandbox, worker=["--function", "f.py:two"]), "f.py:one")


def test_the_journal_of_another_pool_is_refused(sandbox):
    pools = ["--pool", "a", "--shell", "cat", "--pool", "b", "--shell", "cat"]
    mapper = Mapper(sandbox, "running", size=1, worker=pools)
    mapper.run(*JOURNAL, "--pool", "a", lines="x")
    assert_refused(mapper, "pool a", "--pool", "b")
    assert_refused(mapper, "pool a", "--pool", "a", "--socket",
                   sandbox.serve("--size", 1, *pools, name="other").socket)


def test_a_journal_in_use_is_refused_but_can_be_queried(sandbox):
    mapper = Mapper(sandbox)
    process = mapper.start(*JOURNAL, lines=["a", "await go; b"])
    assert process.stdout.readline() == "a\n"
    eventually(lambda: mapper.query("SELECT reply FROM outcomes") == [("a",)])
    assert "in use" in mapper.run(*JOURNAL, lines="c", status=78).stderr
    sandbox.write("go", "")
    assert (process.stdout.read(), process.wait()) == ("b\n", 0)


def test_a_run_outwaits_one_that_is_slow_to_die(sandbox):
    mapper = Mapper(sandbox, "running")
    dying = mapper.start(*JOURNAL, lines=["a", "await go; b"])
    assert dying.stdout.readline() == "a\n"
    successor = mapper.start(*JOURNAL, lines=["a", "c"])
    await_open(successor.pid, sandbox.path / "done.db")
    dying.kill()
    sandbox.write("go", "")
    assert (successor.stdout.read(), successor.wait()) == ("a\nc\n", 0)


def open_cursor(sandbox):
    database = sqlite3.connect(sandbox.path / "done.db")
    sandbox.cleanup.callback(database.close)
    cursor = database.execute("SELECT reply FROM outcomes")
    assert cursor.fetchone()
    return cursor


def test_an_open_cursor_does_not_hold_up_a_run(sandbox):
    mapper = Mapper(sandbox)
    mapper.run(*JOURNAL, lines=noted(5))
    cursor = open_cursor(sandbox)
    for _ in range(2):
        assert mapper.run(*JOURNAL, lines=noted(9)).stdout == text_of(range(9))
    assert mapper.count() == 9 and len(cursor.fetchall()) == 4


def test_it_waits_for_a_cursor_on_a_journal_that_an_older_release_left(sandbox):
    mapper = Mapper(sandbox)
    mapper.run(*JOURNAL, lines=noted(5))
    mapper.query("PRAGMA journal_mode = DELETE")
    cursor = open_cursor(sandbox)
    process = mapper.start(*JOURNAL, lines=noted(9))
    assert "waiting for a query" in process.stderr.readline()
    cursor.close()
    assert (process.stdout.read(), process.wait()) == (text_of(range(9)), 0)


def test_a_foreign_file_is_refused(sandbox):
    mapper = Mapper(sandbox)
    for content in ("x", "my notes\n" * 1000):
        sandbox.write("done.db", content)
        assert_refused(mapper, "not written by map")
    (sandbox.path / "done.db").unlink()
    mapper.query("CREATE TABLE outcomes (mine)")
    assert_refused(mapper, "not written by map")
    for path in (".", "/dev/null"):
        assert "not a regular file" in mapper.run("--journal", path, lines="a", status=78).stderr


def test_a_damaged_journal_is_refused(sandbox):
    mapper = Mapper(sandbox)
    mapper.run(*JOURNAL, lines=[*range(2000), "size 20000"])
    sound = (sandbox.path / "done.db").read_bytes()
    middle = len(sound) // 8192 * 4096
    for damaged in (sound[:80], sound[:middle], sound[:-100],
                    sound[:middle] + b"\xff" * 4096 + sound[middle + 4096:],
                    sound.replace(b"x" * 1000, b"x" * 999 + b"y", 1)):
        sandbox.write("done.db", damaged)
        assert_refused(mapper, "damaged")
    for change, cause in (("DROP TABLE outcomes", "damaged"),
                          ("PRAGMA user_version = 2", "format 2")):
        sandbox.write("done.db", sound)
        mapper.query(change)
        assert_refused(mapper, cause)


# ---- What cuts a run short

@either_pool
def test_a_kill_loses_nothing_that_has_been_finished_for_a_moment(sandbox, kind):
    mapper = Mapper(sandbox, kind)
    lines = ["await go; slow", *noted(50)]
    process = mapper.start(*JOURNAL, lines=lines)
    mapper.await_count(50)
    eventually(lambda: mapper.query("SELECT count(*) FROM outcomes") == [(50,)])
    process.kill()
    process.wait()
    sandbox.write("go", "")
    assert mapper.run(*JOURNAL, lines=lines).stdout == text_of(["slow", *range(50)])
    assert mapper.count() == 50


def test_a_reader_that_leaves_loses_nothing(sandbox):
    mapper = Mapper(sandbox)
    lines = ["a", "await go; b", "note held; await go; sleep 0.1; c", *noted(3000)]
    process = mapper.start(*JOURNAL, lines=lines)
    assert process.stdout.readline() == "a\n"
    mapper.await_count(1, "held")
    process.stdout.close()
    sandbox.write("go", "")
    assert process.wait() == -signal.SIGPIPE
    assert mapper.run(*JOURNAL, lines=lines).stdout == text_of([*"abc", *range(3000)])
    assert (mapper.count(), mapper.count("held")) == (3000, 1)


def test_a_full_disk_stops_the_run_and_leaves_a_sound_journal(sandbox, need):
    mapper = Mapper(sandbox)
    lines = [f"note ran; sleep 0.01; {number:05000}" for number in range(1000)]
    result = mapper.run("--journal", "disk/done.db", lines=lines, status=74,
                        prefix=small_disk(sandbox, need, "300k"))
    assert "full" in result.stderr and len(result.stdout.split()) == mapper.count() < 1000
    result = mapper.run("--journal", "kept/done.db", lines=lines[:20])
    assert result.stdout == text_of(f"{number:05000}" for number in range(20))


@pytest.mark.large
def test_a_run_that_is_killed_twenty_times_ends_as_an_unbroken_one(sandbox):
    sandbox.write("work.py", "import os, time\n"
                  "log = os.open('ran', os.O_WRONLY | os.O_APPEND | os.O_CREAT)\n\n"
                  "def work(number):\n    time.sleep(0.002)\n"
                  "    os.write(log, b'%d\\n' % number)\n"
                  "    return number * 2\n")
    mapper = Mapper(sandbox, worker=["--function", "work.py:work"])
    chance, saved, kills = random.Random(15), set(), []
    for _ in range(20):
        process = mapper.start(*JOURNAL, lines=range(10000), stdout=subprocess.DEVNULL)
        if chance.random() < 0.25:
            time.sleep(chance.uniform(0, 0.05))  # While it opens or reads the journal.
        else:
            mapper.await_count(mapper.count() + chance.randrange(1, 650))
            saved = {line - 1 for line, in mapper.query("SELECT line FROM outcomes")}
        kills.append((mapper.count(), saved))
        assert process.pid > 1
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    assert mapper.run(*JOURNAL, lines=range(10000)).stdout == text_of(range(0, 20000, 2))

    runs = list(map(int, (sandbox.path / "ran").read_text().split()))
    assert saved and len(set(runs)) == 10000
    for runs_before, saved_before in kills:
        assert saved_before.isdisjoint(runs[runs_before:])
    assert mapper.query("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("worker", [["--function", "f.py:f"], ["--", "python3", "f.py"]])
def test_a_program_that_was_edited_since_gets_a_warning(sandbox, worker):
    def run():
        return sandbox.procpool("map", "-j1", *JOURNAL, *worker, input="2\n")
    code = "f = lambda n: n * {}\nfor n in open(0): print(f(int(n)))"
    sandbox.write("f.py", code.format(2))
    assert [run().stderr, run().stderr] == ["", ""]
    sandbox.write("f.py", code.format(3))
    os.utime(sandbox.path / "done.db", (0, 0))
    result = run()
    assert result.stdout == "4\n" and "f.py has changed" in result.stderr


def test_skip_failed_resumes_without_the_lines_that_failed(sandbox):
    mapper = Mapper(sandbox, size=1)
    lines = ["note ran; a", "note ran; exit 1", "note ran; b"]
    flags = ["--journal", "done.db", "--json"]
    first = mapper.run(*flags, lines=lines[:2], status=70)
    resumed = mapper.run(*flags, "--skip-failed", "--halt", 1, lines=lines, status=70)
    assert resumed.stdout.startswith(first.stdout) and '"reply":"b"' in resumed.stdout
    assert mapper.count() == 3 and "1 failed (1 skipped, from the journal)" in resumed.stderr
    mapper.run(*flags, lines=lines, status=70)
    assert mapper.count() == 4
    assert "--journal" in mapper.run("--skip-failed", lines=lines, status=64).stderr
