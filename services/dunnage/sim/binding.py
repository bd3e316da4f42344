"""Binds pods: first those that are steered, as the actuator would, and then the rest, as kube-scheduler would."""

from collections.abc import Sequence
from datetime import datetime

from dunnage.cluster.view import Cluster
from dunnage.scheduling.binder import Binder
from dunnage.schema.events import Object, Output, Payload
from dunnage.schema.pods import Pod, PodBound
from dunnage.schema.provisioning import BindRefused, PodsSteered
from dunnage.schema.units import Resources, add_resources, fits
from dunnage.sim.part import Part
from dunnage.sim.state import SimState


class Binding(Part):
    def __init__(self, cluster: Cluster, state: SimState) -> None:
        super().__init__(cluster, state)
        self._binder = Binder(cluster)
        self._steering = self._changed = True

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        # A pod that is placed can satisfy another's affinity, or even out its spread.
        self._changed |= not (old and new and new.node and old.node and new.active and old.shape is new.shape)

    def other_changed(self, data: Payload) -> None:
        self._steering |= isinstance(data, PodsSteered)
        self._changed |= isinstance(data, Object) or self.cluster.last.replaced is not None

    def decide(self, now: datetime) -> Sequence[Output]:
        if self._steering and (steered := self._steered()):
            return steered
        self._steering = False
        if self._changed and (waits := self.cluster.state.waits):
            pods = [self.cluster.pods.by_key[key] for key in waits]
            if binds := self._binder.schedule(pods):
                return [PodBound(pod, node) for pod, node in binds]
        self._changed = False
        return ()

    def _steered(self) -> list[Payload]:
        """The Binding API checks no rule, and a kubelet only that the pod fits."""
        outputs: list[Payload] = []
        rooms: dict[str, Resources] = {}
        for key, promise in self.cluster.state.promises.items():
            if not promise.steered:
                continue
            pod, host = self.cluster.pods.by_key[key], self.cluster.fleet.hosts[promise.host]
            if host.node is None or pod.node:
                outputs.append(BindRefused(key, "the pod is already bound" if pod.node else "the node is gone"))
                continue
            if (room := rooms.get(host.name)) is None:
                room = rooms[host.name] = dict(host.node.allocatable)
                add_resources(room, host.load.used, -1)
            if fits(pod.shape.requests, room):
                add_resources(room, pod.shape.requests, -1)
                outputs.append(PodBound(key, host.node.name))
            else:
                outputs.append(BindRefused(key, "the node has no room for it"))
        return outputs
