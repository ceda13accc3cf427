"""No process is ever left behind, and a worker gets what it should and nothing else."""
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, ONE, PUPPET, accepts, alive, await_open, eventually, freeze, kill

pytestmark = pytest.mark.usefixtures("both_ways")

# Deaf to SIGTERM and to the end of stdin, with a child that is the same.
STUBBORN = "trap '' TERM; sleep 999 & exec sleep 999"


@pytest.mark.parametrize("started", [1, 10, 40, 100])
@pytest.mark.cold("the program never reads")
def test_kill_9_in_a_burst_of_starts_leaves_nothing(sandbox, started):
    pool = sandbox.serve("--size", 100, "--shell", STUBBORN, ready=False)
    eventually(lambda: pool.status()["starts"] >= started)
    pool.kill()
    eventually(lambda: not sandbox.processes())


@pytest.mark.cold("the program is not alone in its group")
def test_a_restart_straight_after_kill_9_binds_everything_and_tidies_up(sandbox):
    flags = ["--size", 3, "--gateway", sandbox.path / "gateway", "--shell", "sleep 999 & cat"]
    sandbox.procpool("serve", "--detach", *flags)
    for _ in range(3):
        before = sandbox.processes()
        kill((sandbox.path / "sock.lock").read_text())
        sandbox.procpool("serve", "--detach", *flags)
        # The workers have had SIGKILL, but may not have had the processor since.
        eventually(lambda: not sandbox.processes() & before)
        assert len(list(sandbox.temp.glob("procpool-run.*"))) == 1
        assert accepts(sandbox.path / "gateway")
    sandbox.procpool("stop")
    assert not sandbox.processes()


@pytest.mark.cold("it is about the supervisor")
def test_a_start_outwaits_a_supervisor_that_is_slow_to_die_and_tidies_up(sandbox):
    flags = [*ONE, "--gateway", "gateway", "--", *PUPPET]
    dying = sandbox.serve(*flags)
    left, = sandbox.temp.glob("procpool-run.*")
    freeze(dying.pid)
    successor = sandbox.spawn(BINARY, "serve", *flags)
    await_open(successor.pid, sandbox.path / "sock.lock")
    dying.kill()
    assert eventually(lambda: sandbox.procpool("call", "x", status=None).stdout) == "x\n"
    eventually(lambda: not left.exists())


def test_a_crashed_workers_children_die_with_it(serve):
    pool = serve(*ONE, "--", *PUPPET)
    child = pool.call("sh sleep 999 >/dev/null & echo $!")
    assert alive(child)
    pool.client().refused("CRASHED", "CALL", "default", "exit 1")
    assert not alive(child)


@pytest.mark.cold("one way of starting is enough for so many rounds")
def test_a_child_that_is_forked_as_its_group_is_killed_dies_too(sandbox):
    forks = "for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 999 & done"
    pool = sandbox.serve(*ONE, "--shell", f"read -r _; ({forks}) & ({forks}) & (:); exit 1")
    for _ in range(150):
        pool.client().refused("CRASHED", "CALL", "default", "x")
    pool.kill()
    eventually(lambda: not sandbox.processes())


def test_a_child_that_left_the_group_is_gone_after_a_stop(sandbox):
    pool = sandbox.serve(*ONE, "--", *PUPPET)
    stray = pool.call("sh setsid sh -c 'sleep 999 & sleep 999' >/dev/null & echo $!")
    eventually(lambda: os.getpgid(int(stray)) == int(stray))
    sandbox.procpool("stop")
    assert not sandbox.processes()
    assert sorted(path.name for path in sandbox.path.rglob("*")) == ["sock.stderr", "tmp"]


def test_a_child_from_before_the_exec_is_not_ours_to_kill(sandbox):
    wrapper = ["sh", "-c", 'sleep 999 & echo $! > sibling; exec "$@"', "sh"]
    sandbox.serve(*ONE, "--", "cat", prefix=wrapper).stop()
    sibling = (sandbox.path / "sibling").read_text().strip()
    assert alive(sibling)
    kill(sibling)


@pytest.mark.cold("the program never reads")
def test_a_stubborn_worker_gets_sigkill(sandbox):
    pool = sandbox.serve(*ONE, "--stop-timeout", "100ms", "--ready-output", "up",
                         "--shell", STUBBORN.replace(";", "; echo up;"))
    pool.stop()
    assert not sandbox.processes()


@pytest.mark.cold("the program is not alone in its group")
def test_the_program_behind_a_shell_gets_its_grace_period(sandbox):
    program = sandbox.write("worker", """#!/bin/sh
        trap 'sleep 0.3; touch tidied; exit' TERM
        echo up
        while :; do sleep 0.05; done""", 0o755)
    sandbox.serve(*ONE, "--stop-timeout", "1m", "--ready-output", "up",
                  "--shell", f"{program}; true").stop()
    assert (sandbox.path / "tidied").exists()


@pytest.mark.parametrize("child", ["sleep 999", "sleep 999 | cat"])
def test_a_child_that_only_sleeps_does_not_keep_a_used_workers_place(serve, child):
    pool = serve(*ONE, "--max-uses", 1, "--exit-timeout", "1h", "--stop-timeout", "1h",
                 "--shutdown-timeout", "1s", "--", *PUPPET)
    left = pool.call(f"sh ({child}) >/dev/null & echo $!")
    assert pool.call("next") == "next" and not alive(left)


def test_a_child_that_is_at_work_has_the_exit_timeout_of_a_used_worker(sandbox):
    pool = sandbox.serve(*ONE, "--max-uses", 1, "--exit-timeout", "1h", "--", *PUPPET)
    saver = sandbox.write("saver", "i=0; while [ $i -lt 300000 ]; do i=$((i+1)); done; : > saved")
    pool.call(f"sh sh {saver} >/dev/null & echo started")
    assert pool.call("next", "WAIT", "FOREVER") == "next" and (sandbox.path / "saved").exists()


def test_as_pid_1_it_reaps_orphans(sandbox, need):
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    need("unshare", check=[*unshare, "true"])
    pool = sandbox.serve("--size", 2, "--", *PUPPET, prefix=unshare)
    assert "process_id:1\r\n" in pool.ask("INFO")
    pool.call("sh seq 100 | xargs -I{} sh -c 'true &'")
    eventually(lambda: pool.call("sh grep -l '^State:.Z' /proc/[0-9]*/status | wc -l") == "0")
    pool.await_status(idle=2, starts=2, retirements=0)
    sandbox.procpool("stop")
    assert pool.process.wait() == 0


@pytest.mark.cold("it has a placeholder")
def test_only_live_workers_have_directories(sandbox):
    pool = sandbox.serve("--size", 2, "--env", "DIR=%{dir}", "--", *PUPPET)
    client = pool.client()
    assert client.call("sh test $DIR = $TMPDIR && stat -c %a $DIR") == "700"
    for _ in range(50):
        client.refused("CRASHED", "CALL", "default",
                       "sh mkdir -p $DIR/a/b && touch $DIR/a/b/c && chmod 500 $DIR/a/b; exit 1")
    pool.await_rest()
    live = {client.call("env DIR") for _ in range(2)}
    eventually(lambda: {str(path) for path in sandbox.temp.glob("procpool-run.*/*")} == live)


def test_a_cleaner_may_remove_the_directories(sandbox):
    pool = sandbox.serve(*ONE, "--", *PUPPET)
    shutil.rmtree(*sandbox.temp.glob("procpool-run.*"))
    pool.client().refused("CRASHED", "CALL", "default", "exit 1")
    assert Path(pool.call("env TMPDIR")).is_dir()


@pytest.mark.parametrize("flags, streams", [([], 3), (["--pty"], 3),
                                            (["--worker-socket", "systemd"], 4)])
def test_a_worker_inherits_no_other_descriptor(sandbox, flags, streams):
    program = ["perl", "-e", 'open L, "<&=3"; accept C, L'] if "systemd" in flags else ["cat"]
    with open(sandbox.write("stray", "")) as stray:
        pool = sandbox.serve("--size", 3, *flags, "--", *program, pass_fds=[stray.fileno()])
    for pid in pool.pids():
        eventually(lambda: sorted(map(int, os.listdir(f"/proc/{pid}/fd"))) == [*range(streams)])
        assert os.getpgid(pid) == pid


@pytest.mark.cold("it has a placeholder")
def test_what_a_worker_is_given(sandbox):
    pool = sandbox.serve(
        *ONE, "--cwd", sandbox.temp, "--env", "A=[1, 2]", "--env", "B={x} %{other} $HOME %{slot}",
        "--rlimit", "fsize=1M", "--", *PUPPET, prefix=["prlimit", "--nofile=512:"],
        env={"NOTIFY_SOCKET": "nowhere", "LISTEN_FDS": "1"})
    assert pool.call("env A") == "[1, 2]"
    assert pool.call("env B") == "{x} %{other} $HOME 0"
    assert pool.call("sh env | grep -c -e NOTIFY -e LISTEN") == "0"
    assert pool.call("env PYTHONUNBUFFERED") == "1"
    assert pool.call("sh echo $(pwd) $(ulimit -n) $(ulimit -f)") == f"{sandbox.temp} 512 2048"


def test_a_worker_starts_with_no_signal_ignored_or_blocked(serve):
    status = Path(f"/proc/{min(serve(*ONE, '--', 'cat').pids())}/status").read_text()
    for field in ("SigIgn:", "SigBlk:"):
        assert int(status.partition(field)[2].split()[0], 16) & 0x7fffffff == 0


def test_arguments_pass_untouched(sandbox):
    words = ["[.a,.b]", "--size", "", "--", "a b", "%{nonce}", "-h"]
    result = sandbox.procpool("map", "-j1", "--", "sh", "-c", 'read x; printf "<%s>" "$@"; echo',
                              "sh", *words, input="go\n")
    assert result.stdout == "".join(f"<{word}>" for word in words) + "\n"


def test_workers_still_start_after_the_binary_was_replaced(sandbox):
    copy = Path(shutil.copy(BINARY, sandbox.path / "old"))
    sandbox.run(copy, "serve", "--detach", *ONE, "--probe", "up", "--", *PUPPET)
    copy.unlink()
    sandbox.procpool("call", "exit 1", status=70)
    assert sandbox.procpool("call", "again").stdout == "again\n"
    sandbox.procpool("stop")


def test_a_stop_lets_work_finish_and_refuses_the_rest(sandbox):
    pool = sandbox.serve("--size", 2, "--max-overflow", 0, "--shutdown-timeout", "1h",
                         "--", *PUPPET)
    holder = pool.client()
    lease = holder.ask("CHECKOUT", "default")[0]
    running = pool.client().send("CALL", "default", "await go; size 5000000")
    pool.await_status(busy=2)
    waiter = pool.client().send("CALL", "default", "x", "WAIT", "FOREVER")
    pool.await_status(waiting=1)
    stop = sandbox.spawn("procpool", "stop")
    waiter.receive_refusal("STOPPING")
    pool.client().refused("STOPPING", "CHECKOUT", "default")
    pool.client().refused("STOPPING", "PING")
    assert holder.ask("SEND", lease, "still") == "still"
    assert holder.ask("CHECKIN", lease) == 1
    assert stop.poll() is None
    sandbox.write("go", "")
    assert len(running.receive()) == 5000000
    assert (stop.wait(), pool.process.wait()) == (0, 0)


def test_a_request_that_crosses_a_stop_is_known_not_to_have_run(serve):
    pool = serve(*ONE, "--", "cat")
    client = pool.client()
    client.call("x")
    pool.stop()
    client.receive_refusal("STOPPING")


def test_a_stop_does_not_wait_forever(serve):
    pool = serve(*ONE, "--shutdown-timeout", "100ms", "--", *PUPPET)
    client = pool.client().send("CALL", "default", "sleep 999")
    pool.await_status(busy=1)
    pool.stop()
    client.receive_refusal("CALLTIMEOUT")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.cold("the program never reads")
def test_a_second_signal_stops_at_once(sandbox, number):
    pool = sandbox.serve(*ONE, "--shutdown-timeout", "1h", "--stop-timeout", "1h",
                         "--shell", STUBBORN)
    client = pool.client().send("CALL", "default", "x")
    pool.await_status(busy=1)
    kill(pool.pid, number)
    pool.await_log("stopping")
    kill(pool.pid, number)
    assert pool.process.wait(30) == 0
    assert not sandbox.processes()
    with pytest.raises(EOFError):
        client.receive()


def test_a_private_pool_goes_when_map_is_killed(sandbox):
    mapper = sandbox.spawn("procpool", "map", "-j2", "--", *PUPPET, stdin=subprocess.PIPE)
    mapper.stdin.write(b"note ran; sleep 999\n")
    mapper.stdin.flush()
    eventually((sandbox.path / "ran").exists)
    mapper.kill()
    eventually(lambda: not sandbox.processes())


def test_a_stopped_worker_can_still_be_retired(serve):
    pool = serve(*ONE, "--stop-timeout", "1h", "--", "cat")
    pid, = pool.pids()
    freeze(pid)
    pool.client().refused("CALLTIMEOUT", "CALL", "default", "x", "TIMEOUT", 20)
    assert pool.call("next") == "next"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_no_signal_cuts_the_last_steps_of_a_stop_short(serve, sandbox, number):
    pool = serve(*ONE, "--shell", "(setsid sleep 999 &); touch up; exec cat")
    eventually((sandbox.path / "up").exists)
    pool.process.terminate()
    while pool.process.poll() is None:
        pool.process.send_signal(number)
    assert pool.process.returncode == 0 and not sandbox.processes()
