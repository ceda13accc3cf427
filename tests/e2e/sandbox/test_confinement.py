"""What --sandbox refuses. Each deed succeeds without it, so its refusal means something."""
import contextlib
import ctypes
import json
import os
import resource
import shutil
import socket

import pytest
from confining import NOBODY, OLD_KERNEL, as_ordinary_user, confined, confining
from harness import ONE, PYTHON, WORKERS, eventually
from preloading import ask, converse, evaluating, status_field, template_of
from workers.nosy import SIGNALS

libc = ctypes.CDLL("librt.so.1")  # With all of libc.

FUNCTION = ["--interpreter", PYTHON, "--function", "nosy.py:attempt"]
PROGRAM = ["--", PYTHON, "-S", "nosy.py"]
SERVER = ["--worker-socket", "systemd", *PROGRAM, "serve"]
WAYS = {"cold": FUNCTION, "fork": ["--preload", *FUNCTION], "frozen": ["--preload", *PROGRAM],
        "child": PROGRAM, "child of a fork": ["--preload", *FUNCTION], "server": SERVER,
        "forked server": ["--preload", *SERVER]}

# A container, a sysctl or the file system may forbid these to everyone.
NOT_EVERYWHERE = {"io_uring", "a keyring", "a user namespace", "setxattr", "net: TCP Fast Open",
                  "a message queue", "lease a file", "getxattr", "listxattr", "a newer fcntl",
                  "leave a write hint", "MPTCP"}


def make_files(sandbox, owner):
    for folder in ("outside", "shown"):
        (sandbox.path / folder).mkdir()
    names = ["secret", "shown/doomed", "shown/file", "shown/file.2", "shown/file.3"]
    for name in names:
        sandbox.write(name, 100 * "x", 0o600)
    with contextlib.suppress(OSError):
        os.setxattr(sandbox.path / "secret", "user.note", b"x")
    others_only = sandbox.write("shown/others", "x", 0o600)
    if os.geteuid() == 0:
        os.chown(others_only, 1, 1)
        for name in [*names, "outside", "shown"]:
            os.chown(sandbox.path / name, owner, owner)
    return {"secret": f"{sandbox.path}/secret", "shown": f"{sandbox.path}/shown/file",
            "shown_folder": f"{sandbox.path}/shown", "outside": f"{sandbox.path}/outside",
            "others_only": str(others_only)}


def make_sockets(sandbox):
    def bound(family, address, kind=socket.SOCK_STREAM):
        end = sandbox.cleanup.enter_context(socket.socket(family, kind))
        end.bind(address)
        if kind == socket.SOCK_STREAM:
            end.listen()
        if family == socket.AF_UNIX and address.startswith("/"):
            os.chmod(address, 0o777)
        return address if family == socket.AF_UNIX else end.getsockname()[1]
    return {"tcp": bound(socket.AF_INET, ("127.0.0.1", 0)),
            "udp": bound(socket.AF_INET, ("127.0.0.1", 0), socket.SOCK_DGRAM),
            "path": bound(socket.AF_UNIX, f"{sandbox.path}/stream"),
            "abstract": bound(socket.AF_UNIX, f"\0{sandbox.path}"),
            "datagram": bound(socket.AF_UNIX, f"{sandbox.path}/datagram", socket.SOCK_DGRAM),
            "admin": f"{sandbox.socket}.admin"}


def make_shared_objects(sandbox):
    memory = libc.shmget(0, 4096, 0o666)
    sandbox.cleanup.callback(libc.shmctl, memory, 0, None)
    queue = f"/{sandbox.path.name}"
    descriptor = libc.mq_open(queue.encode(), os.O_CREAT | os.O_RDWR, 0o666, None)
    if descriptor >= 0:
        sandbox.cleanup.callback(libc.mq_unlink, queue.encode())
        os.fchmod(descriptor, 0o666)
        os.close(descriptor)
    ends = os.openpty()
    for end in ends:
        sandbox.cleanup.callback(os.close, end)
    os.fchmod(ends[1], 0o666)
    return {"memory": memory, "queue": queue, "terminal": os.ttyname(ends[1])}


def deeds_done(sandbox, way, who, flags=(), env=None):
    """One of two workers has a go at everything. Returns what it did, and all that it tried."""
    if who != "ordinary" and os.geteuid() != 0:
        pytest.skip("it needs root")
    shutil.copy(WORKERS / "nosy.py", sandbox.path)
    targets = {**make_files(sandbox, 0 if who == "root" else NOBODY), **make_sockets(sandbox),
               **make_shared_objects(sandbox), "in_child": "child" in way}
    pool = sandbox.serve("--size", 2, *flags, *(["--user", NOBODY] if who == "--user" else []),
                         *WAYS[way], env={"SECRET": "x", **(env or {})},
                         **(as_ordinary_user(sandbox) if who == "ordinary" else {}))
    client = pool.client()

    def send(request):
        lease, pid, address = client.ask("CHECKOUT", "default")
        text = json.dumps(request)
        reply = converse(address, text) if address else client.ask("SEND", lease, text)
        return pid, json.loads(reply)
    neighbour, directory = send({})
    _, done = send({**targets, "neighbour": neighbour, "their_directory": directory,
                    "supervisor": pool.pid})
    pending = int(status_field(neighbour, "ShdPnd"), 16)
    done.update({name: bool(pending >> number - 1 & 1) for name, number in SIGNALS.items()})
    return {name for name in done if done[name]}, set(done)


each_way = pytest.mark.parametrize("way", WAYS)
each_user = pytest.mark.parametrize("who", ["root", "ordinary", "--user"])
each_kernel = pytest.mark.parametrize("kernel", [{}, OLD_KERNEL], ids=["this kernel", "Linux 6.1"])


@each_way
@each_user
def test_without_the_sandbox_a_worker_can_do_it_all(sandbox, way, who):
    done, tried = deeds_done(sandbox, way, who)
    beyond_it = {"root": (), "ordinary": ("root:",), "--user": ("root:", "supervisor:")}[who]
    expected = {name for name in tried if not name.startswith(beyond_it)} - NOT_EVERYWHERE
    assert expected - done == set()


@each_way
@each_user
@each_kernel
def test_in_the_sandbox_it_can_do_none_of_it(sandbox, way, who, kernel):
    flags = [*confining(sandbox), "--allow-read", "shown"]
    assert deeds_done(sandbox, way, who, flags, kernel)[0] == set()


@pytest.mark.parametrize("way", ["cold", "fork", "server"])
@each_kernel
def test_the_network_comes_without_unix_sockets(sandbox, way, kernel):
    flags = [*confining(sandbox), "--allow-read", "shown", "--allow-net"]
    done, _ = deeds_done(sandbox, way, "ordinary", flags, kernel)
    assert done - {"net: TCP Fast Open"} == {
        "net: TCP", "net: UDP", "net: TCP by its number", "net: UDP by its number", "net: listen",
        "take an abstract name"}


@pytest.mark.parametrize("way", ["cold", "fork"])
def test_a_folder_that_it_may_write_is_all_that_it_gains(sandbox, way):
    flags = [*confining(sandbox), "--allow-read", "shown", "--allow-write", "outside"]
    assert deeds_done(sandbox, way, "ordinary", flags)[0] == {"make a file outside"}


TRIES = {
    "py": ("def done(deed):\n try: deed(); return True\n except OSError: return False",
           "[os.environ['HOME'], os.environ['TMPDIR'], os.getpgrp() == os.getpid(), "
           "done(lambda: open(os.environ['HOME'] + '/x', 'w')), done(lambda: open('%s/x')), "
           "done(lambda: os.kill(%d, 0))]"),
    "rb": ("def done; yield; true; rescue SystemCallError; false; end",
           "[ENV['HOME'], ENV['TMPDIR'], Process.getpgrp == $$, "
           "done { File.write(ENV['HOME'] + '/x', '') }, done { File.read('%s/x') }, "
           "done { Process.kill(0, %d) }]"),
    "R": ("", "list(Sys.getenv('HOME'), Sys.getenv('TMPDIR'), TRUE, "
              "file.create(file.path(Sys.getenv('HOME'), 'x')), "
              "!inherits(try(readLines('%s/x')), 'try-error'), tools::pskill(%d, tools::SIGCONT))"),
}


@pytest.mark.large
@pytest.mark.parametrize("extension", TRIES)
@pytest.mark.parametrize("kind", ["function", "program"])
@each_kernel
def test_forks_in_each_language_are_kept_apart(sandbox, need, kind, extension, kernel):
    need("ruby", "Rscript")
    loading, code = TRIES[extension]
    pool = confined(sandbox, "--size", 2, "--preload", "--max-uses", 0,
                    *evaluating(sandbox, kind, extension, loading), env=kernel)
    first_home = ask(pool, code % ("/nowhere", template_of(pool)))[0]
    first_pid = next(each["pid"] for each in pool.workers() if each["uses"])
    home, temp, leads, writes, reads, signals = ask(pool, code % (first_home, first_pid))
    assert os.path.exists(f"{first_home}/x") and home == temp != first_home
    assert (leads, writes, reads, signals) == (True, True, False, False)


def test_a_fork_of_perl_has_its_own_home(sandbox):
    pool = confined(sandbox, "--size", 2, "--preload", "--", "perl", "-lne",
                    'BEGIN { $| = 1 } open my $f, ">", "$ENV{HOME}/x" or die; print $ENV{HOME}')
    assert pool.call("") != pool.call("")


@pytest.mark.parametrize("kind", ["function", "program"])
def test_a_fork_is_confined_before_its_hooks_and_can_only_read_what_loading_left(sandbox, kind):
    loading = """
first = os.environ["HOME"]
with open(first + "/model", "w") as file: file.write("weights")
def hook():
    global wrote
    try: wrote = bool(open(first + "/planted", "w"))
    except OSError: wrote = False
os.register_at_fork(after_in_child=hook)"""
    pool = confined(sandbox, "--preload", *evaluating(sandbox, kind, "py", loading))
    assert ask(pool, "[wrote, open(first + '/model').read()]") == [False, "weights"]


@pytest.mark.usefixtures("both_ways")
@each_kernel
def test_nothing_outlives_a_confined_worker(sandbox, kernel):
    pool = confined(sandbox, "--max-uses", 0,
                    *evaluating(sandbox, "function", "py", "import subprocess"), env=kernel)
    child = ask(pool, "subprocess.Popen(['sleep', '999'], start_new_session=True).pid")
    assert child in sandbox.processes()
    pool.kill()
    eventually(lambda: not sandbox.processes())


LITTER = """
def litter(keep):
    os.chdir(os.environ["HOME"])
    os.symlink(keep, "link")
    os.mkfifo("fifo")
    for _ in range(3000):
        os.mkdir("deep")
        os.chdir("deep")
    os.symlink(keep, "link")
    os.mkdir("closed", 0)
    os.mkdir("unlisted", 0o300)
    open("unlisted/file", "w").close()
    return os.environ["HOME"]"""


@pytest.mark.usefixtures("both_ways")
def test_whatever_a_worker_leaves_is_removed_and_nothing_else(sandbox):
    (sandbox.path / "keep").mkdir()
    options = as_ordinary_user(sandbox)
    kept = sandbox.write("keep/file", "x")
    kept.parent.chmod(0o555)
    with contextlib.suppress(PermissionError):
        os.chown(kept.parent, NOBODY, NOBODY)
    pool = confined(sandbox, "--max-uses", 1, *evaluating(sandbox, "function", "py", LITTER),
                    **options)
    home = ask(pool, f"litter('{kept.parent}')")
    eventually(lambda: not os.path.lexists(home))
    assert kept.exists() and kept.parent.stat().st_mode & 0o777 == 0o555


@pytest.mark.parametrize("allowed", ["out/in", "current", "previous"])
def test_a_worker_cannot_turn_an_allowed_name_into_a_link_for_the_next(sandbox, allowed):
    (sandbox.path / "out/in").mkdir(parents=True)
    (sandbox.path / "current").symlink_to("out/in")
    (sandbox.path / "previous").symlink_to(sandbox.path / "current")
    sandbox.write("secret", "x")
    pool = confined(sandbox, "--allow-write", "out", "--allow-read", allowed, "--max-uses", 1,
                    *evaluating(sandbox, "function", "py", ""))
    ask(pool, f"[os.rmdir('out/in'), os.symlink('{sandbox.path}', 'out/in')]")
    assert "PermissionError" in pool.client().refused(
        "FAILED", "CALL", "default", json.dumps("open('secret').read()"))


@pytest.mark.parametrize("flags, env, victim", [
    (["--socket", "out/socket"], {}, "the socket"),
    ([], {"PROCPOOL_SOCKET": "out/socket"}, "the socket"),
    (["--log-file", "out/log"], {}, "the log"),
    (["--config", "out/pool.toml"], {}, "the settings"),
    (["--config", "pool.toml", "--allow-write", "pool.toml"], {}, "the settings"),
    (["--gateway", "out/gateway"], {}, "out/gateway"),
    ([], {"TMPDIR": "out"}, "other workers' directories"),
    (["--preload", "--shell", "out/work"], {}, "which pool default preloads"),
    (["--pool", "a", "--shell", "cat", "--pool", "b", "--allow-write", "", "--allow-read",
      "out/work"], {}, "which pool b is allowed"),
])
def test_no_worker_may_write_where_that_would_free_it(sandbox, flags, env, victim):
    (sandbox.path / "out").mkdir()
    for name in ("out/work", "out/pool.toml", "pool.toml"):
        sandbox.write(name, "", 0o755)
    program = [] if "out/work" in flags and "--preload" in flags else ["--shell", "cat"]
    result = sandbox.procpool("serve", "--check", *confining(sandbox), "--allow-write", "out",
                              *flags, *program, env=env, status=78)
    assert "a worker could replace" in result.stderr and victim in result.stderr


DUMPING = """import resource
def dumps(limit):
    if not os.fork():
        try:
            os.chdir(os.environ["HOME"])
            resource.setrlimit(resource.RLIMIT_CORE, (limit, limit))
        finally:
            os.abort()
    return os.WCOREDUMP(os.wait()[1])"""


@pytest.mark.usefixtures("both_ways")
def test_a_worker_cannot_dump_core_or_change_the_limit_that_stops_it(sandbox):
    if resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
        pytest.skip("nobody may dump core here")
    pool = confined(sandbox, *evaluating(sandbox, "function", "py", DUMPING))
    assert ask(pool, "[dumps(-1), dumps(0)]") == [False, False]
    assert ask(pool, "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)) or "
                     "resource.getrlimit(resource.RLIMIT_CORE)") == [1, 1]


def test_a_server_cannot_put_another_socket_in_place_of_its_own(sandbox):
    (sandbox.path / "out").mkdir()
    sandbox.cleanup.enter_context(socket.create_server(f"{sandbox.path}/out/database",
                                                       family=socket.AF_UNIX))
    pool = confined(sandbox, "--allow-write", "out", "--worker-socket", "systemd", "--shell",
                    'for how in ln "ln -s"; do $how $PWD/out/database $HOME; done; '
                    "echo has: $(ls $HOME | grep -c database) >&2; exec sleep 999")
    pool.await_log("has: 0")


def test_no_caller_can_raise_the_time_limit(sandbox):
    for flags, expected in (([], "done"), (confining(sandbox), "within 200ms")):
        pool = sandbox.serve(*ONE, *flags, "--call-timeout", "200ms", "--shell",
                             "while read -r x; do sleep $x; echo done; done", name=f"s{len(flags)}")
        client = pool.client().send("CALL", "default", 999 if flags else 0.5, "TIMEOUT", 999000)
        assert expected in str(client.receive())
