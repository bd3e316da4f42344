"""Answers eviction requests as the API server does."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from dunnage.cluster.pdbs import Pdbs
from dunnage.schema.disruption import EvictionRefused, EvictionRequested, PodEvicted
from dunnage.schema.events import Output, Payload
from dunnage.sim.kubelets import terminate
from dunnage.sim.part import Part

BARE = "bare/"


class Evictions(Part):
    def decide(self, now: datetime) -> Sequence[Output]:
        requests = self.cluster.state.moves.evictions
        if not requests:
            return ()
        pdbs = Pdbs(self.cluster)
        return [answer for request in requests.values() for answer in self._answer(request, pdbs, now)]

    def _answer(self, request: EvictionRequested, pdbs: Pdbs, now: datetime) -> list[Payload]:
        pod, forced = self.cluster.pods.by_key.get(request.pod), request.force_grace_seconds
        if pod is None or request.uid not in ("", pod.uid):
            return [EvictionRefused(request.pod, "the pod is gone")]
        if forced is None and (refusal := pdbs.evict(pod)):
            return [EvictionRefused(pod.key, refusal)]
        # Room that is promised to an evicted pod passes to its owner's next, so a bare one needs an owner to come back.
        changes: list[Payload] = [] if pod.owner else [replace(pod, owner=BARE + pod.key)]
        # Deleting a pod again can only shorten its grace period.
        if pod.deleting is None or (forced is not None and now + timedelta(seconds=forced) < pod.deleting):
            changes.append(terminate(pod, now, forced))
        return [*changes, PodEvicted(pod.key, "" if pod.owner.startswith(BARE) else pod.owner)]
