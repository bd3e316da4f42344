"""The DaemonSet controller. Its pods are made already bound, and only where there is room."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from dunnage.scheduling.sites import runs_on
from dunnage.schema.events import Output, Payload
from dunnage.schema.nodes import Node
from dunnage.schema.pods import Pod
from dunnage.schema.selectors import matches
from dunnage.schema.units import add_resources, fits
from dunnage.schema.workloads import DaemonSet, LimitRange
from dunnage.sim.kubelets import terminate
from dunnage.sim.part import Reconciler, node_concerned
from dunnage.sim.workloads import new_pods


class DaemonSets(Reconciler):
    """Its keys are the names of nodes."""

    def keys(self) -> Iterable[str]:
        return self.cluster.all(Node)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        # Whatever frees room, or may be a daemon's pod. Binding and starting other pods is neither.
        if not (old and new and new.owner) or new.finished or old.shape is not new.shape or new.tied_to_node:
            self.agenda.update(pod.node for pod in (old, new) if pod is not None and pod.node)

    def other_changed(self, data: Payload) -> None:
        if isinstance(self.cluster.last.replaced or data, DaemonSet | LimitRange):
            self.agenda.update(self.keys())
        elif name := node_concerned(data):
            self.agenda.add(name)

    def reconcile(self, key: str, now: datetime) -> Sequence[Output]:
        host = self.cluster.fleet.by_node.get(key)
        if host is None or (node := host.node) is None or not self.cluster.all(DaemonSet):
            return ()
        room = dict(node.allocatable)
        add_resources(room, host.load.used, -1)
        outputs: list[Payload] = []
        for daemon_set in self.cluster.all(DaemonSet).values():
            own = sorted((pod for pod in host.load.pods.values() if _belongs(pod, daemon_set)), key=lambda p: p.name)
            for pod in own:
                outputs += _upkeep(pod, daemon_set, node, now)
            if own or not runs_on(daemon_set.template, node.labels, node.taints):
                continue
            (pod,) = new_pods(self.cluster, daemon_set, [f"{daemon_set.name}-{node.name}"], now)
            if fits(pod.shape.requests, room) and pod.key not in self.cluster.pods.by_key:
                add_resources(room, pod.shape.requests, -1)
                outputs.append(replace(pod, node=node.name))
        return outputs


def _belongs(pod: Pod, daemon_set: DaemonSet) -> bool:
    if pod.owner:
        return pod.owner == daemon_set.subject
    return pod.namespace == daemon_set.namespace and matches(daemon_set.selector, pod.shape.labels)


def _upkeep(pod: Pod, daemon_set: DaemonSet, node: Node, now: datetime) -> list[Payload]:
    if not pod.active:
        return []
    if not pod.owner or (daemon_set.revision and not pod.revision):
        return [replace(pod, owner=daemon_set.subject, revision=daemon_set.revision)]
    outdated = pod.revision != daemon_set.revision
    return [terminate(pod, now)] if outdated or not runs_on(daemon_set.template, node.labels, ()) else []
