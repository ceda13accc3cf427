"""Every measure by name, in the order of the table. A docstring's first line is its --help.

A measure belongs here if it backs a figure or a claim in the docs, or a target of the project.
"""

from collections.abc import Callable, Iterator

from ..results import Result
from ..rig import Rig
from . import (baseline, batch, calls, confinement, documents, executor, footprint, functions,
               gateway, http, kept, memory, neighbours, payloads, prefork, preload, request_size,
               restarts, shedding, starts, web_apps)

MEASURES: dict[str, Callable[[Rig], Iterator[Result]]] = {
    "calls-poolboy": calls.against_poolboy,
    "calls-trusted": calls.trusted_against_poolboy,
    "calls-syscalls": calls.system_calls,
    "calls-batched": functions.forest,
    "baseline-http": baseline.over_http,
    "baseline-tail": baseline.tail,
    "baseline-loop": baseline.loop,
    "python-pool": executor.against_executor,
    "executor": executor.small_tasks,
    "executor-large": executor.large_values,
    "executor-start": executor.starts,
    "executor-million": executor.many_futures,
    "kept-once": kept.once,
    "kept-celery": kept.against_celery,
    "kept-million": kept.many_outcomes,
    "kept-stop": kept.during_a_stop,
    "map": batch.map_lines,
    "map-batch": batch.in_batches,
    "map-function": batch.function_lines,
    "office-pdf": documents.against_soffice,
    "html-pdf": documents.against_chromium,
    "php-gateway": gateway.against_php_fpm,
    "php-listen": prefork.against_php_fpm,
    "deploys": prefork.deploys,
    "deploys-websockets": prefork.websockets,
    "deploys-apps": web_apps.deploys,
    "gateway-http": web_apps.against_plain_gateway,
    "gateway-gunicorn": web_apps.against_gunicorn,
    "restarts": restarts.under_load,
    "http-flask": http.against_flask,
    "http-granian": http.against_granian,
    "http-fastapi": http.against_fastapi,
    "http-forest": http.forest_against_flask,
    "http-async": http.against_uvicorn,
    "large-granian": payloads.against_granian,
    "large-fastapi": payloads.against_fastapi,
    "large-http": payloads.each_byte,
    "large-framings": request_size.every_framing,
    "large-beside": payloads.beside_large,
    "start-cold": starts.thousand_workers,
    "reload-pools": starts.many_pools,
    "left-child": starts.left_children,
    "fork-respawn": preload.respawn,
    "fork-model": preload.model_memory,
    "fork-filter": preload.one_shot_filter,
    "fork-start": preload.thousand_forks,
    "sandbox-fork": confinement.fresh_forks,
    "sandbox-litter": confinement.litter,
    "limits": confinement.limits,
    "limits-idle": confinement.idle_limits,
    "idle": footprint.idle_supervisor,
    "max-buffered": memory.hostile_clients,
    "shedding": shedding.partial_requests,
    "stalls": neighbours.stalls,
}
