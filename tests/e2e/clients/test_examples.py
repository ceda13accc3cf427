"""The example client of each language. All take the same arguments and exit alike."""
import contextlib
import select
import shutil
import socket
import socketserver
import subprocess
import threading

import pytest

from examples import EXAMPLES, copy_example
from harness import PUPPET, PYTHON
from resp import TIMEOUT

# Each example, its interpreter, and the arguments with which that finds the library.
CLIENTS = {
    "client.py": (PYTHON, ["-c", "import redis"]),
    "client.py@conda-forge": (PYTHON, ["--version"]),  # Its redis-py is newer than Debian's.
    "client.php": ("php", ["--re", "redis"]),
    "client.rb": ("ruby", ["-e", "require 'redis'"]),
    "client.sh": ("sh", ["-c", "true"]),
    "node-redis.mjs": ("node", ["--version"]),
    "ioredis.mjs": ("node", ["--version"]),
}
DOWNLOADED = ("client.py@conda-forge", "node-redis.mjs", "ioredis.mjs")
EACH = [pytest.param(name, marks=[pytest.mark.large] * (name in DOWNLOADED)) for name in CLIENTS]


@pytest.fixture(scope="session")
def node_examples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    copy_example("clients/node", directory)
    subprocess.run(["npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"],
                   cwd=directory, check=True, timeout=4 * TIMEOUT)
    return directory


@pytest.fixture(scope="session")
def newest_redis_py(tmp_path_factory):
    """The directory to import it from."""
    if not shutil.which("micromamba"):
        pytest.skip("missing: micromamba")
    prefix = tmp_path_factory.mktemp("conda") / "redis-py"
    subprocess.run(["micromamba", "create", "--quiet", "--yes", "--no-deps", "--prefix", prefix,
                    "--channel", "conda-forge", "redis-py"], check=True, timeout=4 * TIMEOUT)
    return next(prefix.glob("**/redis/retry.py")).parents[1]


@pytest.fixture
def command_for(need, request):
    def command(name):
        interpreter, check = CLIENTS[name]
        need(interpreter, check=[interpreter, *check])
        if name == "client.py@conda-forge":
            return ["env", f"PYTHONPATH={request.getfixturevalue('newest_redis_py')}", interpreter,
                    EXAMPLES / "clients/client.py"]
        if interpreter != "node":
            return [interpreter, EXAMPLES / "clients" / name]
        need("npm")
        return [interpreter, request.getfixturevalue("node_examples") / name]
    return command


@pytest.fixture(params=EACH)
def client(request, command_for):
    return command_for(request.param)


@pytest.fixture
def pool(serve):
    return serve("--size", 2, "--max-overflow", 0, "--", *PUPPET)


@contextlib.contextmanager
def relay(path, target, poison):
    """Passes connections on to `target`, but cuts any whose reply holds `poison`.

    It goes on listening, so a library that would send its request again is able to.
    """
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as upstream, contextlib.suppress(ConnectionError):
                upstream.connect(str(target))
                other = {self.request: upstream, upstream: self.request}
                while True:
                    source = select.select(list(other), [], [])[0][0]
                    data = source.recv(65536)
                    if not data or (source is upstream and poison in data):
                        return
                    other[source].sendall(data)

    with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield {"PROCPOOL_SOCKET": str(path)}
        finally:
            server.shutdown()


def test_a_call_gets_its_reply(sandbox, pool, client):
    assert sandbox.run(*client, "two words").stdout == "two words\n"


def test_a_lease_keeps_one_worker_and_gives_it_back(sandbox, pool, client):
    assert sandbox.run(*client, "set mine", "get", "get").stdout == "done\nmine\nmine\n"
    status = pool.await_rest()
    assert (status["checkouts"], status["retirements"]) == (1, 0)


def test_a_full_pool_is_safe_to_try_again(sandbox, pool, client):
    holder = pool.client()
    for _ in range(2):
        holder.ask("CHECKOUT", "default")
    errors = sandbox.run(*client, "hello", status=75).stderr
    assert "FULL" in errors and "safe to try again" in errors


def test_a_crash_is_reported_with_the_last_words_of_the_worker(sandbox, pool, client):
    errors = sandbox.run(*client, r"err out of luck\n; exit 3", status=70).stderr
    assert "CRASHED" in errors and "out of luck" in errors and "it may have run" in errors


def test_a_request_that_is_cut_off_runs_once(sandbox, pool, client):
    with relay(sandbox.path / "relay", pool.socket, poison=b"cut here") as env:
        result = sandbox.run(*client, "note runs; cut here", env=env, status=None)
    # Node exits with 13 when it is left with a promise that can never settle.
    assert result.returncode not in (0, 13, 75), result
    pool.await_rest()
    assert len((sandbox.path / "runs").read_text().split()) == 1


@pytest.mark.large
def test_a_call_may_outlast_the_five_seconds_that_libraries_allow(sandbox, serve, command_for):
    commands = [command_for(name) for name in CLIENTS
                if "@" not in name or shutil.which("micromamba")]
    pool = serve("--size", len(commands), "--", *PUPPET)
    running = [sandbox.spawn(*command, "sleep 6; late", stdout=subprocess.PIPE)
               for command in commands]
    for process in running:
        assert process.communicate(timeout=TIMEOUT)[0] == b"late\n", process.args
    assert pool.await_rest()["calls"] == len(commands)
