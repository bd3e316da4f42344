"""What must hold whatever fails. Budgets are counted afresh here, not by the code that enforces them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from dunnage.cluster.state import Phase
from dunnage.cluster.view import Cluster
from dunnage.launcher.cloud import Instance
from dunnage.schema.disruption import VOLUNTARY, DisruptionDecided, EvictionRequested, PodEvicted
from dunnage.schema.events import AnyEvent
from dunnage.schema.workloads import DaemonSet, Workload
from dunnage.simulation.faults.demand import GUARDED, GUARDED_MINIMUM, TOO_LARGE


class Safety:
    """Sees each event once it is folded."""

    def __init__(self, budget: str) -> None:
        self.violations: list[str] = []
        self._budget = budget
        self._ids: set[str] = set()
        self._last_decided: dict[str, int] = {}
        self._voluntary: set[str] = set()  # moves
        self._forced: set[str] = set()  # pods

    def see(self, event: AnyEvent, cluster: Cluster) -> None:
        found = [*self._stored_once(event), *([] if cluster.last.void else self._within_budgets(event, cluster))]
        self.violations += [f"seq {event.seq}: {violation}" for violation in found]

    def _stored_once(self, event: AnyEvent) -> Iterator[str]:
        if event.id in self._ids:
            yield f"the event {event.id} is stored twice"
        self._ids.add(event.id)
        if event.basis is not None:
            if event.basis < self._last_decided.get(event.source, 0) < event.seq and event.part <= 1:
                yield f"the {event.source} decided without having read its own last decision"
            self._last_decided[event.source] = event.seq

    def _within_budgets(self, event: AnyEvent, cluster: Cluster) -> Iterator[str]:
        match event.data:
            case DisruptionDecided(move, claims=claims, reason=reason) if reason in VOLUNTARY:
                self._voluntary.add(move)
                for pool in sorted({cluster.state.claims[claim].pool for claim in claims}):
                    yield from self._within_pool_budget(pool, cluster)
            case EvictionRequested(pod, force_grace_seconds=grace) if grace is not None:
                self._forced.add(pod)
            case PodEvicted(pod, workload) if workload == GUARDED and pod not in self._forced:
                pods = cluster.pods.by_owner.get(GUARDED, {})
                left = sum(other.is_ready and other.active for key, other in pods.items() if key != pod)
                if pod in pods and pods[pod].is_ready and left < GUARDED_MINIMUM:
                    yield f"evicting {pod} left {left} ready pods, and its PodDisruptionBudget wants {GUARDED_MINIMUM}"

    def _within_pool_budget(self, pool: str, cluster: Cluster) -> Iterator[str]:
        nodes = [
            claim for claim in cluster.state.claims.values() if claim.pool == pool and claim.phase == Phase.INITIALIZED
        ]
        share, percent, _ = self._budget.partition("%")
        allowed = math.ceil(len(nodes) * int(share) / 100) if percent else int(share)
        if (going := sum(claim.move in self._voluntary for claim in nodes)) > allowed:
            yield f"{going} of the {len(nodes)} nodes of {pool} are being disrupted, and its budget is {self._budget}"


def doubles(launched: Iterable[Instance]) -> list[str]:
    """Of all instances that ever ran."""
    counts = Counter(instance.claim for instance in launched)
    return [f"the claim {claim} has had {count} instances" for claim, count in counts.items() if count > 1]


def unsettled(cluster: Cluster, running: Iterable[Instance]) -> Iterator[str]:
    """What keeps the cluster from having converged."""
    instances = {instance.provider_id for instance in running}
    claimed = {claim.provider_id: claim.name for claim in cluster.state.claims.values()}
    yield from (f"the instance {orphan} has no claim" for orphan in sorted(instances - claimed.keys()))
    yield from (f"the claim {name} has no instance" for held, name in claimed.items() if held not in instances)
    yield from (f"the claim {name} is still starting or ending" for name in cluster.fleet.unsettled)
    yield from (f"the move {move} is still under way" for move in cluster.state.moves.under_way)
    yield from (f"{key} is not bound" for key, pod in cluster.pods.by_key.items() if not pod.node and key != TOO_LARGE)
    for workload in cluster.objects():
        if isinstance(workload, Workload) and not isinstance(workload, DaemonSet):
            ready = sum(pod.is_ready for pod in cluster.pods.by_owner.get(workload.subject, {}).values())
            if ready != workload.replicas:
                yield f"{workload.subject} has {ready} ready pods of {workload.replicas}"
