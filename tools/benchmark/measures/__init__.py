"""Every measure by name, in the order of the table. A docstring's first line is its --help."""

from collections.abc import Callable, Iterator

from ..results import Result
from ..rig import Rig
from . import (batch, calls, footprint, functions, gateway, growth, http, memory, neighbours,
               prefork, preload, python, queueing, request_size, starts)

MEASURES: dict[str, Callable[[Rig], Iterator[Result]]] = {
    "poolboy": calls.against_poolboy,
    "redis": calls.against_redis,
    "syscalls": calls.system_calls,
    "baseline": calls.against_baseline,
    "baseline-sys": calls.system_calls_against_baseline,
    "python": python.callers,
    "batches": calls.batches,
    "function": functions.trivial,
    "forest": functions.forest,
    "stream": functions.stream,
    "priority": queueing.priority,
    "keys": queueing.keys,
    "map": batch.map_lines,
    "map-batch": batch.in_batches,
    "map-journal": batch.with_journal,
    "map-files": batch.files_through_black,
    "gateway": gateway.against_php_fpm,
    "listen": prefork.against_php_fpm,
    "express": prefork.against_pm2,
    "websockets": prefork.websockets,
    "upheavals": prefork.upheavals,
    "http-flask": http.against_flask,
    "http-uwsgi": http.against_uwsgi,
    "http-granian": http.against_granian,
    "http-forest": http.forest_against_flask,
    "http-resp": http.against_resp,
    "respawn": starts.respawn,
    "start": starts.thousand_workers,
    "reload": starts.reload,
    "fork-respawn": preload.respawn,
    "fork-model": preload.model_memory,
    "fork-filter": preload.one_shot_filter,
    "fork-php": preload.php_memory,
    "fork-start": preload.thousand_forks,
    "idle": footprint.idle_supervisor,
    "cli": footprint.whole_process,
    "clients": growth.idle_clients,
    "waiters": growth.waiters,
    "workers": growth.workers,
    "size": request_size.every_framing,
    "memory": memory.hostile_clients,
    "stalls": neighbours.stalls,
    "lone": neighbours.lone_call,
}
