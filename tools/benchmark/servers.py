"""Starts procpool and its peers, each with the settings that it is fastest with."""

from dataclasses import dataclass
from pathlib import Path

from rigging.waiting import LOOPBACK, accepts, free_port

from .checks import Skipped, expect, wait_until
from .process import Command, Process, output_of
from .resp import Client, encode
from .rig import PROGRAMS, REQUEST, WORKERS, Rig, render


@dataclass(frozen=True)
class Server:
    name: str
    process: Process
    socket: Path
    # The words that, put before a request, have it sent back.
    echo = ("CALL", "default")

    def check_echo(self) -> None:
        """Pipelines distinct requests on several connections: a mixed-up reply cannot pass."""
        with Client(self.socket) as first, Client(self.socket) as second:
            batches = {client: [f"{name}{n}{REQUEST}".encode() for n in range(100)]
                       for name, client in (("first", first), ("second", second))}
            for client, requests in batches.items():
                client.send(b"".join(encode(*self.echo, request) for request in requests))
            for client, requests in batches.items():
                for request in requests:
                    expect(f"{self.name}'s reply", client.receive(), request)


def launch_procpool(rig: Rig, *settings: str | Path, size: int = WORKERS) -> Server:
    """Returns as soon as the supervisor listens; its workers may still be starting."""
    path = rig.directory() / "procpool.sock"
    command: Command = [rig.procpool, "serve", "--socket", path, "--size", size,
                        "--max-overflow", 0, *settings]
    return Server("procpool", listen(rig, command, path), path)


def procpool(rig: Rig, *settings: str | Path, size: int = WORKERS) -> Server:
    server = launch_procpool(rig, *settings, size=size)
    with Client(server.socket) as client:
        wait_until(f"{size} idle workers", lambda: client.count("idle") == size)
    return server


def cat_pool(rig: Rig, *settings: str, size: int = WORKERS) -> Server:
    return checked(procpool(rig, *settings, "--", "cat", size=size))


def poolboy(rig: Rig) -> Server:
    rig.need("erl", "erlc")
    directory = rig.directory()
    path = directory / "poolboy.sock"
    output_of(["erlc", "-Werror", "-o", directory, *PROGRAMS.glob("*.erl")])
    # It is measured on one core, where a scheduler that spins only takes time from the workers.
    tuning = ["+S", "1", "+sbwt", "none", "+sbwtdcpu", "none", "+sbwtdio", "none"]
    command: Command = ["erl", *tuning, "-noinput", "-env", "ERL_CRASH_DUMP_SECONDS", 0,
                        "-pa", directory, "-run", "poolboy_server", "main", path, WORKERS]
    return checked(Server("poolboy", listen(rig, command, path), path))


def php_fpm(rig: Rig, size: int = WORKERS) -> Server:
    directory = rig.directory()
    path = directory / "php-fpm.sock"
    config = render("php-fpm.conf", directory, socket=path, size=size)
    program = max(Path("/usr/sbin").glob("php-fpm*"), default=None)  # Debian appends the version.
    if program is None:
        raise Skipped("it needs php-fpm, in /usr/sbin")
    command: Command = [program, "--nodaemonize", "--force-stderr", "--allow-to-run-as-root",
                        "--fpm-config", config]
    return Server("php-fpm", listen(rig, command, path), path)


def nginx(rig: Rig, fastcgi: Path) -> str:
    """Serves the PHP scripts in `programs` through a FastCGI socket, and returns their base URL."""
    rig.need("/usr/sbin/nginx")
    address = f"{LOOPBACK}:{free_port()}"
    directory = rig.directory()
    config = render("nginx.conf", directory, address=address, fastcgi=fastcgi)
    # nginx binds its sockets in order, so the Unix one shows that the port is ours as well.
    listen(rig, ["/usr/sbin/nginx", "-e", "stderr", "-c", config], directory / "nginx.sock")
    return f"http://{address}"


def checked(server: Server) -> Server:
    server.check_echo()
    return server


def listen(rig: Rig, command: Command, address: Path | int) -> Process:
    """Starts a server and waits until it accepts on a path, or on a loopback port."""
    process = rig.start(command)

    def listens() -> bool:
        if process.exits_within(0):
            raise process.failure("exited at start")
        return accepts(address)

    wait_until(f"{process.name} to listen on {address}", listens)
    return process
