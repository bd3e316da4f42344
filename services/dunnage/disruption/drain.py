"""Empties a move's nodes, tier by tier and within every PodDisruptionBudget, and then retires them."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import takewhile

from dunnage.cluster.fold_moves import drain_deadline, remaining
from dunnage.cluster.host import Host
from dunnage.cluster.move_state import Move
from dunnage.cluster.pdbs import Pdbs
from dunnage.cluster.protection import evictable, pod_protection
from dunnage.cluster.view import Cluster
from dunnage.disruption.trials import bulk, eviction_order
from dunnage.schema.disruption import VOLUNTARY, EvictionRequested
from dunnage.schema.pods import CRITICAL_PRIORITY, Pod
from dunnage.schema.provisioning import ClaimRetired

# A pod that was bound just before the taint may not be in the log yet.
_SHORTEST = timedelta(seconds=5)
_STUCK_AFTER = timedelta(minutes=1)  # past its deletion time, a pod is no longer waited for
_AFTER_REFUSAL = timedelta(seconds=1), timedelta(minutes=1)  # the first pause, doubling up to the second
_BETWEEN_WAVES = timedelta(seconds=5)  # at most


class Drain:
    """One look at a move that is draining. `reached` says whether a time has come, and notes it if not."""

    def __init__(self, cluster: Cluster, move: Move, now: datetime, reached: Callable[[datetime], bool]) -> None:
        self._cluster, self._move, self._now, self._reached = cluster, move, now, reached
        self._asked = cluster.state.moves.evictions
        self._nodes = [(host, claim, self._awaited(host)) for host, claim in remaining(cluster, move)]
        self.waits_on_others = False  # on pods elsewhere: those of a PDB, or the successors of the last wave

    @property
    def unevicted(self) -> list[Pod]:
        """Those that it has yet to ask for."""
        return [pod for _, _, pods in self._nodes for pod in pods if pod.active and not self._going(pod)]

    def deletions(self) -> list[EvictionRequested]:
        """A pod that would outlast its node's deadline is deleted outright, with the time that is left as its grace."""
        requests = []
        for _, claim, pods in self._nodes:
            if (deadline := drain_deadline(self._move, claim)) is None:
                continue
            grace = max(1, int((deadline - self._now).total_seconds()))
            requests += [
                EvictionRequested(pod.key, pod.uid, grace)
                for pod in pods
                if (pod.deleting is None or pod.deleting > deadline) and evictable(pod)
                if pod.key not in self._asked and pod.key not in self._move.forced
                if self._reached(deadline - timedelta(seconds=pod.shape.grace_seconds)) and self._rested(pod)
            ]
        return requests

    def wave(self) -> list[Pod]:
        """The pods to evict now.

        Where a move counts on spare room, they go largest first, a size at a time, as its trial had them land.
        """
        ready = eviction_order(pod for pod in self._front_tiers() if self._may_ask(pod))
        in_turn = self._move.decision.reason in VOLUNTARY and self._move.decision.destinations
        if not ready or (in_turn and not self._last_wave_landed()):
            return []
        unsteered = [pod for pod in ready if in_turn and not pod.tied_to_node and not self._steered(pod)]
        pdbs = self._pdbs_less_those_asked()
        self.waits_on_others = True
        if unsteered := [pod for pod in unsteered if not pdbs.refusing(pod)]:
            ready = list(takewhile(lambda pod: bulk(pod) == bulk(unsteered[0]), unsteered))
        return [pod for pod in ready if not pdbs.evict(pod)]

    def retirements(self) -> Iterator[ClaimRetired]:
        assert self._move.draining is not None
        for host, claim, pods in self._nodes:
            if host.node is not None and not self._reached(self._move.draining + _SHORTEST):
                continue
            deadline = drain_deadline(self._move, claim)
            if deadline is not None and any(pod.key in self._asked for pod in pods):
                deadline += _STUCK_AFTER
            if not pods or (deadline is not None and self._reached(deadline)):
                yield ClaimRetired(claim.name, self._move.decision.reason)

    def _awaited(self, host: Host) -> list[Pod]:
        return [
            pod
            for _, pod in sorted(host.load.pods.items())
            if evictable(pod) or pod_protection(pod, self._now)
            if pod.deleting is None or not self._reached(pod.deleting + _STUCK_AFTER)
        ]

    def _front_tiers(self) -> Iterator[Pod]:
        """On each node, the first tier that still has pods: those that others rely on go last."""
        for _, _, pods in self._nodes:
            front = min(map(_tier, pods), default=None)
            yield from (pod for pod in pods if _tier(pod) == front)

    def _may_ask(self, pod: Pod) -> bool:
        if protection := pod_protection(pod, self._now):
            return protection.until is not None and self._reached(protection.until)
        return pod.active and not self._going(pod) and self._rested(pod)

    def _going(self, pod: Pod) -> bool:
        return pod.key in self._asked or pod.key in self._move.evicted

    def _rested(self, pod: Pod) -> bool:
        if pod.key not in self._move.refusals:
            return True
        times, last = self._move.refusals[pod.key]
        return self._reached(last + min(_AFTER_REFUSAL[0] * 2 ** min(times - 1, 10), _AFTER_REFUSAL[1]))

    def _steered(self, pod: Pod) -> bool:
        promise = self._cluster.state.promises.get(pod.key)
        claim = self._cluster.state.claims.get(promise.host) if promise else None
        return claim is not None and claim.steering

    def _last_wave_landed(self) -> bool:
        state, destinations = self._cluster.state, self._move.decision.destinations
        going = [pod for _, _, pods in self._nodes for pod in pods if pod.active and self._going(pod)]
        if any(pod.key in self._asked for pod in going):
            return False
        hosts = filter(None, map(self._cluster.fleet.hosts.get, destinations))
        in_flight = (
            going
            or any(name in destinations for names in state.vacancies.values() for name in names)
            or any(not pod.node for host in hosts for pod in host.promised_pods)
        )
        last = self._move.last_eviction
        self.waits_on_others = True
        return not in_flight or last is None or self._reached(last + _BETWEEN_WAVES)

    def _pdbs_less_those_asked(self) -> Pdbs:
        """An eviction that has been asked for, by any move, may not show in its budget's status yet."""
        pdbs, by_key = Pdbs(self._cluster), self._cluster.pods.by_key
        for move in self._cluster.state.moves.under_way.values():
            for pod in filter(None, map(by_key.get, move.evicted)):
                if pod.node in move.decision.nodes:
                    pdbs.evict(pod)
        for pod in filter(None, map(by_key.get, self._asked)):
            pdbs.evict(pod)
        return pdbs


def _tier(pod: Pod) -> tuple[bool, bool]:
    return pod.shape.priority >= CRITICAL_PRIORITY, pod.tied_to_node
