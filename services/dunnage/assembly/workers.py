"""The worker of each service that touches the world."""

from importlib import import_module

from dunnage.runtime.context import Context
from dunnage.runtime.service import Worker

_WITH_WORKER = ("watcher", "launcher", "actuator", "exporter")


def create_worker(service: str, context: Context) -> Worker | None:
    if service not in _WITH_WORKER:
        return None
    # Imported only when needed: the clients of Kubernetes and AWS are slow to load and large in memory.
    worker: Worker = import_module(f"dunnage.{service}.worker").create_worker(context)
    return worker
