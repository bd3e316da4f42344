"""Folds disruptions and their evictions."""

from dunnage.cluster.handlers import folds
from dunnage.cluster.view import Cluster
from dunnage.schema.disruption import EvictionRefused, EvictionRequested, PodEvicted
from dunnage.schema.events import AnyEvent


@folds(EvictionRequested)
def _eviction_requested(cluster: Cluster, _: AnyEvent, request: EvictionRequested) -> None:
    cluster.state.moves.evictions[request.pod] = request


@folds(PodEvicted, EvictionRefused)
def _eviction_answered(cluster: Cluster, _: AnyEvent, answer: PodEvicted | EvictionRefused) -> None:
    cluster.state.moves.evictions.pop(answer.pod, None)
