"""map --files and --output: files into files."""
import json
import os
import re

import pytest
from mapping import Mapper, either_pool, small_disk

# It notes that it ran only if it got a request, since spare ones get none.
SHOUT = ["--framing", "eof", "--shell",
         'cd %{dir}; tr a-z A-Z | tee reply; [ ! -s reply ] || echo >> "$HOME/ran"']


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes()
            for path in folder.rglob("*") if path.is_file()}


def failures(result):
    return dict(re.findall(r"^procpool: line (\d+): (.*)", result.stderr, re.M))


@either_pool
def test_files_become_files(sandbox, kind):
    (sandbox.path / "in").mkdir()
    sandbox.write("in/a.tar.gz", b"\xef\xbb\xbfa\0\xff\r\n")
    sandbox.write("b", "")
    result = Mapper(sandbox, kind, worker=SHOUT).run(
        "--files", "--output", "out/%{parent}/%{line} %{stem} %{name}",
        lines=["in/a.tar.gz", "", "b"])
    assert result.stdout == "out/in/1 a.tar a.tar.gz\n\nout/./3 b b\n"
    assert tree(sandbox.path / "out") == {"in/1 a.tar a.tar.gz": b"\xef\xbb\xbfA\0\xff\r\n",
                                          "3 b b": b""}


@either_pool
def test_text_loses_its_line_end_and_gets_one_back(sandbox, kind):
    for name, content in (("a", "one\n"), ("b", "\ufeffone\r\n"), ("c", "one")):
        sandbox.write(name, content)
    result = Mapper(sandbox, kind).run("--files", "--output", "out/%{name}", "--json", lines="abc")
    assert tree(sandbox.path / "out") == dict.fromkeys("abc", b"one\n")
    assert json.loads(result.stdout.splitlines()[0]) == {"line": 1, "request": "a",
                                                         "output": "out/a"}


def test_a_name_is_only_text(sandbox):
    names = [b"two words ", b"%{line}", b"%{", b"-rf", b"-", b"\xff\xfe", b"a\nb", b"$(x)", b"c\r",
             b"n" * 255]
    for number, name in enumerate(names):
        (sandbox.path / os.fsdecode(name)).write_text(f"file {number}")
    result = Mapper(sandbox, worker=SHOUT).run("-0", "--files", "--output", "out/%{name}",
                                               "--journal", "done.db", lines=b"\0".join(names))
    assert result.stdout == b"".join(b"out/" + name + b"\0" for name in names)
    assert tree(sandbox.path / "out") == {os.fsdecode(name): b"FILE %d" % number
                                          for number, name in enumerate(names)}


@either_pool
def test_a_file_that_cannot_be_sent_fails_its_own_line(sandbox, kind):
    sandbox.write("good", "a")
    sandbox.write("large", "a" * 2000)
    os.truncate(sandbox.write("huge", ""), 1 << 36)
    os.mkfifo(sandbox.path / "pipe")
    causes = {"missing": "No such file", "large": "--max-request", "huge": "too large",
              "pipe": "not a regular", "tmp": "directory", "good\0": "NUL",
              "good ": "space", "/proc/self/mem": "cannot read"}
    mapper = Mapper(sandbox, kind, worker=["--max-request", "1k", *SHOUT])
    result = mapper.run("--files", lines=[*causes, "good"], status=70)
    assert result.stdout == "\n" * len(causes) + "A\n"
    for (name, cause), message in zip(causes.items(), failures(result).values(), strict=True):
        assert message.startswith(name.rstrip("\0")) and cause in message


def test_an_output_belongs_to_one_line_and_is_never_its_input(sandbox):
    for name in ("a.md", "a.rst", "b.txt", "c.md", "d.md"):
        sandbox.write(name, name)
    (sandbox.path / "link").symlink_to(".")
    (sandbox.path / "c.txt").hardlink_to(sandbox.path / "c.md")
    (sandbox.path / "d.txt").symlink_to("/dev/null")
    mapper = Mapper(sandbox, worker=SHOUT)
    result = mapper.run("--files", "--output", "%{parent}/%{stem}.txt", status=70,
                        lines=["a.md", "a.rst", "link/a.rst", "b.txt", "c.md", "d.md"])
    assert [message.rpartition(".txt ")[2] for message in failures(result).values()] == [
        *["belongs to line 1"] * 2, *["is its own input"] * 2, "is not a regular file"]
    assert [(sandbox.path / f"{stem}.txt").read_text() for stem in "abc"] == [
        "A.MD", "b.txt", "c.md"]
    assert mapper.count() == 1


def test_an_output_stays_with_its_line_when_a_run_is_resumed(sandbox):
    mapper = Mapper(sandbox, worker=SHOUT)
    flags = ["--files", "--output", "%{stem}.pdf", "--journal", "done.db"]
    for name in ("r.doc", "r.docx"):
        sandbox.write(name, name)
    mapper.run(*flags, lines=["r.doc", "r.docx"], status=70)
    result = mapper.run(*flags, lines=["r.docx", "r.doc"], status=70)
    assert result.stdout == "\nr.pdf\n" and 'belongs to "r.doc"' in failures(result)["1"]
    assert (sandbox.path / "r.pdf").read_text() == "R.DOC"
    (sandbox.path / "r.pdf").unlink()
    for _ in range(2):
        mapper.run(*flags, lines=["r.docx"])
    mapper.run(*flags, lines=["r.doc", "r.docx"], status=70)
    assert (sandbox.path / "r.pdf").read_text() == "R.DOCX" and mapper.count() == 2


def test_outputs_that_go_by_number_follow_their_lines(sandbox):
    for lines in ("ab", "ba"):
        Mapper(sandbox).run("--output", "out/%{line}", "--journal", "done.db", lines=lines)
    assert tree(sandbox.path / "out") == {"1": b"b\n", "2": b"a\n"}


def test_the_journal_is_neither_read_nor_written_as_a_file(sandbox):
    mapper = Mapper(sandbox, worker=SHOUT)
    for flags in (["--files"], ["--output", "./%{name}"], ["--output", "%{name}-wal"]):
        mapper.run("--journal", "done.db", *flags, lines=["done.db"], status=70)
    assert mapper.count() == 0 and mapper.query("PRAGMA integrity_check") == [("ok",)]


def test_a_failed_line_leaves_its_output_as_it_was_and_a_good_one_keeps_the_mode(sandbox):
    first, second = (sandbox.write(f"{number}.txt", "old", 0o600) for number in (1, 2))
    result = Mapper(sandbox).run("--output", "%{line}.txt", lines=["exit 1", "new"], status=70)
    assert (result.stdout, first.read_text(), second.read_text()) == ("\n2.txt\n", "old", "new\n")
    assert second.stat().st_mode & 0o777 == 0o600


@either_pool
def test_a_second_run_sends_changed_files_and_restores_lost_outputs(sandbox, kind):
    mapper = Mapper(sandbox, kind, worker=SHOUT)
    flags = ["--files", "--output", "out/%{name}", "--journal", "done.db"]
    for name in "abcd":
        sandbox.write(name, name)
    printed = mapper.run(*flags, lines="abcd").stdout
    untouched = (sandbox.path / "out/d").stat().st_ino
    sandbox.write("a", "z")
    (sandbox.path / "out/b").unlink()
    (sandbox.path / "c").rename(sandbox.path / "away")
    mapper.run(*flags, lines="abcd", status=70)
    (sandbox.path / "away").rename(sandbox.path / "c")
    assert mapper.run(*flags, lines="abcd").stdout == printed and mapper.count() == 5
    assert tree(sandbox.path / "out") == {"a": b"Z", "b": b"B", "c": b"C", "d": b"D"}
    assert (sandbox.path / "out/d").stat().st_ino == untouched


def test_a_full_disk_leaves_only_whole_files_and_loses_no_reply(sandbox, need):
    mapper = Mapper(sandbox)
    lines = ["note ran; sleep 0.01; size 40000"] * 100
    result = mapper.run("--output", "disk/%{line}", "--journal", "done.db", lines=lines, status=74,
                        prefix=small_disk(sandbox, need, "100k"))
    assert "No space" in result.stderr
    kept = tree(sandbox.path / "kept")
    assert sorted(f"disk/{name}" for name in kept) == sorted(result.stdout.split())
    assert list(kept.values()) == [b"x" * 40000 + b"\n"] * 2
    mapper.run("--output", "out/%{line}", "--journal", "done.db", lines=lines)
    assert len(tree(sandbox.path / "out")) == mapper.count() == 100


@pytest.mark.parametrize("count", [3, 6, 9])
def test_a_kill_leaves_only_whole_files(sandbox, count):
    mapper = Mapper(sandbox, worker=["--framing", "eof", "--shell", "head -c 4M /dev/zero"])
    process = mapper.start("--output", "out/%{line}", lines=range(1000))
    for _ in range(count):
        process.stdout.readline()
    process.kill()
    process.wait()
    sizes = [path.stat().st_size for path in (sandbox.path / "out").iterdir()]
    assert len(sizes) >= count and set(sizes) == {4 << 20}


def test_a_private_pool_takes_a_large_file_and_the_summary_names_those_that_failed(sandbox):
    content = os.urandom(21 << 20)
    sandbox.write("large", content)
    result = Mapper(sandbox, worker=["--framing", "eof", "--", "cat"]).run(
        "--files", "--output", "out/%{name}", lines=["no such", "large", "none"], status=70)
    assert tree(sandbox.path / "out") == {"large": content}
    assert "procpool: failed files: 'no such' 'none'\n" in result.stderr
