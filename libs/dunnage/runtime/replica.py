"""The log, folded: one view of the cluster and the state of each service."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from dunnage.cluster import fold
from dunnage.cluster.view import Cluster
from dunnage.runtime.service import Service
from dunnage.schema.events import AnyEvent
from dunnage.schema.pods import Pod, PodBound, PodChanged

_POD_EVENTS = frozenset({Pod, PodBound, PodChanged})

ServiceTypes = Iterable[type[Service[Any]]]


class Replica:
    def __init__(
        self, services: ServiceTypes, cluster: Cluster | None = None, states: Mapping[str, Struct] | None = None
    ) -> None:
        """Empty, or restored from a cluster and the services' states at one place in the log."""
        self.cluster = cluster or Cluster()
        self.services: dict[str, Service[Any]] = {
            service.name: service(self.cluster, (states or {}).get(service.name)) for service in services
        }
        following = [service for service in self.services.values() if type(service).apply != Service.apply]
        self._followers = [service.apply for service in following]
        self._pod_followers = [service.apply for service in following if service.follows_pods]

    @property
    def seq(self) -> int:
        return self.cluster.state.seq

    def apply(self, event: AnyEvent) -> None:
        fold.apply(self.cluster, event)
        for follow in self._pod_followers if type(event.data) in _POD_EVENTS else self._followers:
            follow(event)
