from typing import Any


def post_worker_init(worker: Any) -> None:
    """By now the app is imported, and the worker can handle its stop signal."""
    worker.log.info("Ready to serve")
