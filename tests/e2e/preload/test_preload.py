"""With --preload a program loads once, and each worker is a fork that has all that a worker has."""
import os
import re
import pwd
from pathlib import Path

import pytest
from harness import ONE, PUPPET, PYTHON, WORKERS, eventually
from preloading import converse, preloaded, python, status_field, template_of


def test_the_program_loads_once_for_all_its_workers(sandbox):
    pool = preloaded(sandbox, "--size", 4, "--max-uses", 1, "--", *PUPPET, "note loads")
    client = pool.client()
    pids = {int(client.call("pid")) for _ in range(20)}
    assert len(pids) == 20 and template_of(pool) not in pids
    assert (sandbox.path / "loads").read_text() == f"{template_of(pool)}\n"


def test_a_worker_that_is_used_once_has_seen_no_other_request(sandbox):
    client = preloaded(sandbox, "--max-uses", 1, "--", *PUPPET, "set loaded").client()
    assert [client.call(each) for each in ("set secret; get", "get")] == ["secret", "loaded"]


def test_a_fork_is_the_supervisors_child_and_leads_its_own_session(sandbox):
    pool = preloaded(sandbox, "--log-level", "debug", "--", "cat")
    pid, = pool.pids()
    assert (os.getpgid(pid), os.getsid(pid), int(status_field(pid, "PPid"))) == (pid, pid, pool.pid)
    assert pool.call("x") == "x"
    assert int(status_field(pid, "SigCgt"), 16) == int(status_field(pid, "SigBlk"), 16) == 0
    pool.await_log(f"[{pid}] start")


def test_a_pool_of_size_0_loads_ahead_of_its_first_caller(sandbox):
    pool = sandbox.serve("--preload", "--size", 0, "--", *PUPPET, "note loads")
    eventually((sandbox.path / "loads").exists)
    assert pool.call("x") == "x"
    assert (sandbox.path / "loads").read_text() == f"{template_of(pool)}\n"


def test_map_can_preload(sandbox):
    result = sandbox.procpool("map", "--preload", "-j3", "--", *PUPPET, "note loads",
                              input="a\nb\n")
    assert result.stdout == "a\nb\n" and len((sandbox.path / "loads").read_text().split()) == 1


def test_status_names_the_template_and_workers_show_their_share_of_memory(sandbox):
    loading = ["--size", 4, "--", *PUPPET, "grow 40"]
    forks = preloaded(sandbox, *loading)
    cold = sandbox.serve("--probe", "up", *loading, name="cold")
    assert cold.status()["template_pid"] is None
    assert Path(f"/proc/{template_of(forks)}/comm").read_text() == "python3\n"
    for worker in forks.workers():
        assert 8 << 20 < worker["pss_bytes"] < 20 << 20 < 40 << 20 < worker["memory_bytes"]
    assert all(worker["pss_bytes"] > 40 << 20 for worker in cold.workers())


# ---- Streams

@pytest.mark.parametrize("flags", [[], ["--pty"], ["--stderr", "merge"], ["--stderr", "fail"],
                                   ["--ready-output", "^Welcome"], ["--probe", "up"]], ids=str)
def test_a_banner_is_logged_once_and_is_in_no_reply(sandbox, flags):
    pool = preloaded(sandbox, *flags, "--max-uses", 1, "--", *PUPPET,
                     r"err Loading\n; out Welcome\nprompt>")
    assert [pool.call(word) for word in ("one", "", "three")] == ["one", "", "three"]
    pool.stop()
    assert [pool.log().count(word) for word in ("Loading", "Welcome", "prompt>")] == [1, 1, 1]


def test_a_fork_has_a_terminal_of_its_own(sandbox):
    client = preloaded(sandbox, "--size", 2, "--pty", *python()).client()
    assert len({client.call("os.ttyname(1)") for _ in range(2)}) == 2


@pytest.mark.parametrize("flags, early", [([], "one\ntwo\n"), (["--pty"], "one\ntwo\n"),
                                          (["--stderr", "merge"], "one\nlog\ntwo\n")], ids=str)
def test_under_eof_what_the_template_printed_begins_each_reply(sandbox, flags, early):
    pool = preloaded(sandbox, "--framing", "eof", *flags,
                     "--shell", "echo one; echo log >&2; echo two; exec cat")
    assert [pool.call(word) for word in ("a", "", "c")] == [early + "a", early, early + "c"]


def test_under_eof_the_ready_line_is_in_no_reply(sandbox):
    pool = preloaded(sandbox, "--framing", "eof", "--ready-output", "^up$",
                     "--shell", "echo up; exec cat")
    assert [pool.call(word) for word in "ab"] == ["a", "b"]


def test_each_gateway_connection_gets_the_greeting(sandbox):
    gateway = sandbox.path / "gateway"
    preloaded(sandbox, "--gateway", gateway, "--shell", "echo hello; exec cat")
    assert [converse(gateway, word) for word in "ab"] == ["hello\na", "hello\nb"]


@pytest.mark.parametrize("kind", ["fastcgi", "systemd"])
def test_a_forked_server_accepts_on_a_listener_of_its_own(sandbox, kind):
    gateway = sandbox.path / "gateway"
    pool = preloaded(sandbox, "--size", 3, "--worker-socket", kind, "--gateway", gateway,
                     "--", PYTHON, "-B", WORKERS / "server.py", kind)
    assert {int(converse(gateway, "pid\n")) for _ in range(6)} == pool.pids()
    for worker in pool.workers():
        assert int(converse(worker["address"], "pid\n")) == worker["pid"]


def test_forks_can_share_one_listener(sandbox):
    address = sandbox.path / "shared"
    pool = preloaded(sandbox, "--size", 2, "--worker-socket", "systemd", "--listen", address,
                     "--", PYTHON, "-B", WORKERS / "server.py", "systemd")
    for _ in range(2):
        assert {int(converse(address, "pid\n")) for _ in range(10)} <= pool.pids()
        sandbox.procpool("reload")
        pool.await_rest()


@pytest.mark.parametrize("name, source, interpreter", [
    ("f.py", "import os\nprint('Loading')\ndef f(x):\n    return [x, os.getpid()]", PYTHON),
    ("f.rb", "puts 'Loading'\ndef f(x) = [x, Process.pid]", "ruby")], ids=["python", "ruby"])
def test_a_function_can_be_preloaded(sandbox, need, name, source, interpreter):
    need(interpreter)
    pool = preloaded(sandbox, "--size", 2, "--function", f"{sandbox.write(name, source)}:f",
                     "--interpreter", interpreter)
    assert {pool.call("7").replace(" ", "") for _ in range(4)} == {f"[7,{p}]" for p in pool.pids()}
    pool.stop()
    assert pool.log().count("Loading") == 1


def test_every_copy_of_a_stream_is_replaced(sandbox):
    program = """if True:
        import os
        requests, replies, errors = open("/dev/stdin"), os.dup(1), os.dup(2)
        os.dup2(2, 1)
        for line in requests:
            os.write(errors, b"said " + line.encode())
            os.write(replies, f"{os.get_inheritable(replies)} {line}".encode())"""
    pool = preloaded(sandbox, "--size", 2, "--", PYTHON, "-c", program)
    assert [pool.call(word) for word in "abcd"] == [f"False {word}" for word in "abcd"]
    for pid in pool.pids():
        eventually(lambda: re.search(rf"\[{pid}] (id=\w+ )?output: said", pool.log()))


def test_a_file_is_read_on_from_where_the_template_was_by_each_fork(sandbox):
    sandbox.write("data", "0123456789")
    loading = "import os; file = open('data', 'rb', 0); file.read(3); os.unlink('data')"
    client = preloaded(sandbox, "--size", 2, *python(loading)).client()
    assert [client.call("int(file.read(2))") for _ in range(4)] == ["34", "34", "56", "56"]


# ---- Surroundings

@pytest.mark.parametrize("wrapper", [[], ["env"], ["sh", "-c", 'exec "$@"', "sh"],
                                     ["bash", "-c", 'true | true; exec nice "$@"', "sh"]], ids=str)
@pytest.mark.parametrize("own", [None, "libanl.so.1"])
def test_the_shim_passes_through_wrappers_but_reaches_no_child(sandbox, wrapper, own):
    loading = """if True:
        import os
        def child():
            with os.popen("echo ${LD_PRELOAD-None}; ls /proc/self/fd") as output:
                return output.read().split()
        early = child()"""
    pool = preloaded(sandbox, *(["--env", f"LD_PRELOAD={own}"] if own else []),
                     "--", *wrapper, *python(loading)[1:])
    assert pool.call("early") == pool.call("child()") == str([str(own), *"0123"])
    assert pool.call("os.environ.get('LD_PRELOAD')") == str(own)
    assert pool.call("'/libanl' in open('/proc/self/maps').read()") == str(bool(own))


def test_each_fork_has_its_own_temp_directory(sandbox):
    pool = preloaded(sandbox, "--size", 2,
                     *python("import tempfile; early = tempfile.gettempdir()"))
    question = "[tempfile.gettempdir(), os.environ['TMPDIR'], os.popen('printf $TMPDIR').read()]"
    first, second = (set(eval(pool.call(question))) for _ in range(2))
    assert len(first) == len(second) == 1
    assert len(first | second | {pool.call("early")}) == 3


def test_a_temp_directory_from_the_settings_stands(sandbox):
    pool = preloaded(sandbox, "--env", f"TMPDIR={sandbox.path}", "--", *PUPPET)
    assert pool.call("env TMPDIR") == str(sandbox.path)


def test_forks_have_the_user_limits_and_directory_of_the_pool(sandbox, root):
    pool = preloaded(sandbox, "--user", "nobody", "--rlimit", "nofile=20", "--cwd", sandbox.temp,
                     *python("import resource, tempfile"))
    nobody = pwd.getpwnam("nobody").pw_uid
    assert pool.call("os.getuid(), os.stat(tempfile.mkdtemp()).st_uid") == str((nobody, nobody))
    assert pool.call("resource.getrlimit(resource.RLIMIT_NOFILE)") == "(20, 20)"
    assert pool.call("os.getcwd()") == str(sandbox.temp)
    pool.kill()
    eventually(lambda: not sandbox.processes())


def test_a_template_of_another_user_can_open_its_streams_by_name(sandbox, root):
    pool = preloaded(sandbox, "--user", "nobody", "--shell", "exec cat /dev/stdin >/dev/stdout")
    assert pool.call("x") == "x"


def test_a_program_whose_timer_keeps_interrupting_its_wait_is_frozen_in_the_wait(sandbox):
    loading = """if True:
        import signal
        signal.signal(signal.SIGALRM, lambda *_: sum(range(1000)))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)"""
    client = preloaded(sandbox, "--max-uses", 1, *python(loading)).client()
    assert [client.call(f"{n} + 1") for n in range(5)] == list("12345")


# ---- The hint

@pytest.mark.parametrize("flags, hints", [(["--framing", "eof"], 1),
                                          (["--max-uses", 1, "--probe", "up"], 1),
                                          (["--framing", "eof", "--env", "A=%{slot}"], 0),
                                          (["--framing", "eof", "--preload"], 0)], ids=str)
def test_starts_that_are_slow_and_frequent_get_one_hint(serve, flags, hints):
    pool = serve(*ONE, "--size", 6, *flags, "--shell", "sleep 0.15; exec cat")
    client = pool.client()
    for _ in range(36):
        client.send("CALL", "default", "x", "WAIT", "FOREVER")
    assert {client.receive() for _ in range(36)} == {"x"}
    pool.stop()
    assert pool.log().count("with --preload") == hints
