"""A confined request learns nothing from the supervisor's files, or from an earlier request."""
import shutil
import tempfile
from pathlib import Path

import pytest
from confining import confined, confining
from harness import BINARY
from preloading import ask, evaluating, refusal

TOKEN = "a-token-for-this-test"


def check(sandbox, *flags, **options):
    return sandbox.procpool("serve", "--check", *confining(sandbox), *flags, "--shell", "cat",
                            **options).stderr


# ---- The supervisor's own

@pytest.mark.parametrize("flags, env, secret", [
    (["--config", "open/pool.toml"], {}, "the settings"),
    (["--config", "link.toml"], {}, "the settings"),
    (["--http", 1, "--http-token-file", "open/tokens"], {}, "--http-token-file"),
    (["--log-file", "open/log"], {}, "the log"),
    (["--socket", "open/socket", "--detach"], {}, "the log"),
    ([], {"TMPDIR": "open"}, "the directories of all workers")], ids=range(6))
def test_a_grant_that_holds_a_secret_is_refused(sandbox, flags, env, secret):
    for folder in ("open", "other"):
        (sandbox.path / folder).mkdir()
    sandbox.write("open/tokens", TOKEN)
    (sandbox.path / "link.toml").symlink_to(sandbox.write("open/pool.toml", ""))
    check(sandbox, "--allow-read", "other", *flags, env=env)
    assert f"could read {secret}" in check(sandbox, "--allow-read", "open", *flags, env=env,
                                           status=78)


def test_a_file_that_stderr_goes_to_is_the_log(sandbox):
    (sandbox.path / "open").mkdir()
    sandbox.run("sh", "-c", '"$@" 2> open/log', "sh", BINARY, "serve", "--check",
                *confining(sandbox), "--allow-read", "open", "--", "cat", status=78)
    assert "could read the log" in (sandbox.path / "open/log").read_text()


@pytest.mark.usefixtures("both_ways")
def test_secrets_in_a_public_folder_are_left_out_of_it(sandbox, root):
    folder = Path(tempfile.mkdtemp(prefix="procpool-test.", dir="/usr/local/etc"))
    sandbox.cleanup.callback(shutil.rmtree, folder)
    folder.chmod(0o755)
    for name in ("public", "pool.toml", "pool.toml~", "tokens"):
        sandbox.write(folder / name, "" if "toml" in name else TOKEN)
    loading = "def reads(path):\n try: return bool(open(path))\n except OSError: return False"
    pool = confined(sandbox, "--config", folder / "pool.toml", "--log-file", folder / "log",
                    "--http", "web.sock", "--http-token-file", folder / "tokens",
                    *evaluating(sandbox, "function", "py", loading))
    paths = list(map(str, folder.iterdir()))
    assert len(paths) == 5
    assert ask(pool, f"list(filter(reads, {paths}))") == [f"{folder}/public"]


@pytest.mark.parametrize("flags, cure", [
    (["--http", 1], ["--http-token-file", "tokens"]),
    (["--pool", "open", "--gateway", 1, "--shell", "cat"], ["--sandbox"])], ids=["http", "gateway"])
def test_the_network_is_refused_where_it_leads_to_the_supervisor(sandbox, flags, cure):
    confining(sandbox)
    sandbox.write("tokens", TOKEN, 0o600)
    words = ["serve", "--check", "--pool", "a", "--sandbox", "--allow-net", "--shell", "cat"]
    assert "a worker could call" in sandbox.procpool(*words, *flags, status=78).stderr
    sandbox.procpool(*words, *flags, *cure)


# ---- An earlier request's

# `mark` returns what it finds of an earlier mark: a signal's number, and a lock.
LOCKING = """import fcntl, struct
null, noise = os.open("/dev/null", os.O_RDWR), os.open("/dev/urandom", os.O_RDONLY)
def mark(fd, place):
    lock = lambda kind: struct.pack("hhqqq", kind, 0, place, 1, 0)
    seen = fcntl.fcntl(open(f"/proc/self/fd/{fd}"), fcntl.F_OFD_GETLK, lock(fcntl.F_WRLCK))
    found = [fcntl.fcntl(fd, fcntl.F_GETSIG) != 0, seen[0] != fcntl.F_UNLCK]
    fcntl.fcntl(fd, fcntl.F_SETSIG, 40)
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, lock(fcntl.F_RDLCK))
    return found"""


def ask_twice(pool, code):
    """The second worker's answer, once the first has gone."""
    ask(pool, code)
    pool.await_status(retirements=1, stopping=0)
    return ask(pool, code)


@pytest.mark.parametrize("kind", ["function", "program"])
def test_a_fork_leaves_no_mark_on_a_device(sandbox, kind):
    pool = confined(sandbox, "--preload", "--max-uses", 1,
                    *evaluating(sandbox, kind, "py", LOCKING))
    code = (f"[mark(fd, {pool.pid} * 100 + fd) for fd in (0, null, noise)], "
            "os.write(null, b'x')")
    assert ask_twice(pool, code) == [[[False, False]] * 3, 1]


def test_a_fork_of_ruby_leaves_no_mark_on_its_stdin(sandbox, need):
    need("ruby")
    pool = confined(sandbox, "--preload", "--max-uses", 1,
                    *evaluating(sandbox, "function", "rb", "NULL = File.open('/dev/null', 'w')"))
    # F_GETSIG, and then F_SETSIG.
    code = "[$stdin, NULL].map { |io| io.fcntl(11).tap { io.fcntl(10, 40) } } << NULL.syswrite('x')"
    assert ask_twice(pool, code) == [0, 0, 1]


@pytest.mark.parametrize("kind", ["function", "program"])
def test_a_fork_leaves_nothing_in_shared_memory_even_if_that_is_read_only(sandbox, kind):
    loading = """import ctypes, mmap
libc, plain = ctypes.CDLL(None), mmap.mmap(-1, 4096)
libc.mmap.restype = ctypes.c_void_p
closed = [ctypes.c_void_p(libc.mmap(None, 4096, may, 0x21, -1, 0)) for may in (0, 1)]
def mark():
    [libc.mprotect(each, 4096, 3) for each in closed]
    found = [plain[0], *(ctypes.string_at(each, 1)[0] for each in closed)]
    plain[0] = 1
    [ctypes.memset(each, 1, 1) for each in closed]
    return found"""
    pool = confined(sandbox, "--preload", "--max-uses", 1,
                    *evaluating(sandbox, kind, "py", loading))
    assert ask_twice(pool, "mark()") == [0, 0, 0]


def test_that_needs_no_right_to_look_into_another_users_process(sandbox, root, need):
    unable = ["setpriv", "--bounding-set", "-sys_ptrace"]
    need("setpriv", check=[*unable, "true"])
    loading = "import mmap; memory = mmap.mmap(-1, 9)"
    pool = confined(sandbox, "--preload", "--max-uses", 1, "--user", "nobody",
                    *evaluating(sandbox, "function", "py", loading), prefix=unable)
    assert ask_twice(pool, "[memory[0], memory.write(b'x')]") == [0, 1]


@pytest.mark.parametrize("loading, named", [
    ("os.eventfd(0)", "eventfd"),
    ("os.close(os.pipe()[1])", "a pipe"),
    ("ends = os.pipe(); os.open(f'/proc/self/fd/{ends[0]}', os.O_PATH); [*map(os.close, ends)]",
     "a pipe"),
    ("os.open(f'/proc/self/fd/{(made := os.memfd_create(\"m\"))}', 0); os.close(made)", "memfd:m"),
    ("import ctypes; file = os.open(os.environ['HOME'] + '/notes', os.O_CREAT | os.O_RDWR)\n"
     "ctypes.CDLL(None).mmap(None, 9, 3, 1, file, 0); os.close(file)", "/notes (mapped)")],
    ids=["eventfd", "pipe", "name of a pipe", "memfd", "mapped file"])
def test_what_else_could_carry_a_message_is_refused(sandbox, loading, named):
    error = refusal(sandbox, *confining(sandbox), *evaluating(sandbox, "function", "py", loading))
    assert named in error and "leave out --preload" in error
