"""A cluster made from manifests alone, for commands that need no log."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from dunnage.cluster.fold import apply
from dunnage.cluster.view import Cluster
from dunnage.manifests.expand import admit, by_namespace, claims_of, missing_pods
from dunnage.schema.events import FORMAT_VERSION, Event, Payload
from dunnage.schema.machines import Catalog, CatalogUpdated
from dunnage.schema.pods import Pod
from dunnage.schema.storage import PersistentVolumeClaim
from dunnage.schema.system import ServiceStarted
from dunnage.schema.workloads import Deployment, Job, LimitRange, ReplicaSet, StatefulSet, Workload


class Expansion(NamedTuple):
    pods: list[Pod]
    claims: list[PersistentVolumeClaim]


def build(
    payloads: Iterable[Payload],
    catalog: Catalog,
    started: Iterable[ServiceStarted],
    now: datetime,
    *,
    expand: bool = True,
) -> Cluster:
    """With `expand`, workloads get the pods that they lack."""
    cluster = Cluster()
    fold_all(cluster, [*started, CatalogUpdated(catalog), *admit(payloads)], now)
    if expand:
        made = expansion(cluster)
        fold_all(cluster, [*made.claims, *made.pods], now)
    return cluster


def fold_all(cluster: Cluster, payloads: Iterable[Payload], now: datetime) -> None:
    for payload in payloads:
        seq = cluster.state.seq + 1
        apply(cluster, Event(str(seq), payload.TYPE, "offline", now, payload.subject, payload, FORMAT_VERSION, seq))


def expansion(cluster: Cluster) -> Expansion:
    """What its workloads lack. Only the pods that it has now count towards their replicas."""
    limit_ranges, claims = by_namespace(cluster.all(LimitRange).values()), cluster.all(PersistentVolumeClaim)
    taken = set(cluster.all(Pod))
    made = Expansion([], [])
    for workload in _controllers(cluster):
        groups = cluster.pods.select(workload.namespace, workload.selector) if cluster.pods.by_key else ()
        existing = [pod for group in groups for pod in group.pods.values()]
        pods = missing_pods(workload, existing, limit_ranges.get(workload.namespace, ()), taken)
        taken.update([pod.key for pod in pods])
        made.pods.extend(pods)
        for pod in pods if workload.volume_templates else ():
            made.claims.extend(claim for claim in claims_of(workload, pod.name) if claim.key not in claims)
    return made


def _controllers(cluster: Cluster) -> list[Workload]:
    # StatefulSets go first: where names clash, theirs are the ones tied to volumes.
    workloads = [w for kind in (StatefulSet, Deployment, ReplicaSet, Job) for w in cluster.all(kind).values()]
    return [w for w in workloads if not (w.owner and isinstance(cluster.find(w.owner), Deployment))]
