"""Answers eviction requests as the API server does."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from dunnage.cluster.pdbs import Pdbs
from dunnage.schema.disruption import EvictionRefused, EvictionRequested, PodEvicted
from dunnage.schema.events import Output, Payload
from dunnage.sim.kubelets import terminate
from dunnage.sim.part import Part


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
        # Deleting a pod again can only shorten its grace period.
        hastened = pod.deleting is None or (forced is not None and now + timedelta(seconds=forced) < pod.deleting)
        return [*([terminate(pod, now, forced)] if hastened else []), PodEvicted(pod.key, pod.owner)]
