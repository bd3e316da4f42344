"""Takes back room kept for a pod that kube-scheduler has had its chance to put there, and has not."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from dunnage.cluster.view import Cluster
from dunnage.schema.settings import Settings

_SHORTEST = timedelta(seconds=10)


def lapses(cluster: Cluster, settings: Settings) -> Iterator[tuple[datetime, str]]:
    """When each promise lapses, with its pod. None does while its host is starting or steering."""
    lasts = max(2 * settings.batch_max_duration, _SHORTEST)  # as long as one of Karpenter's nominations
    for host in cluster.fleet.promising.values():
        claim = host.claim
        if claim is not None and (host.starting or claim.steering):
            continue
        opened = [time for time in (claim.initialized, claim.released) if time] if claim else []
        for pod in host.promised_pods:
            if not pod.node:  # a running pod's room is kept for as long as its move lasts
                yield max([cluster.state.promises[pod.key].since, *opened]) + lasts, pod.key
