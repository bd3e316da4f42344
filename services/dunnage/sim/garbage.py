"""Removes what has lost its workload or its node, and brings back the pods that no controller of ours would.

Kubernetes would not bring back a bare pod. But if evicting one made its demand vanish, every eviction would look like
a saving.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from dunnage.schema.events import AnyEvent, ObjectDeleted, Output
from dunnage.schema.nodes import Node
from dunnage.schema.pods import Pod
from dunnage.schema.workloads import ReplicaSet, Workload
from dunnage.sim.kubelets import terminate
from dunnage.sim.part import Reconciler
from dunnage.sim.workloads import new_uid


class GarbageCollector(Reconciler):
    """Its keys are subjects."""

    def keys(self) -> Iterable[str]:
        return [*self.state.disowned, *(f"{Pod.KIND}/{key}" for key in (*self.state.stranded, *self.state.lost))]

    def apply(self, event: AnyEvent) -> None:
        for old, new in self.cluster.last.pods:
            if old is None and new is not None:
                self.state.lost.pop(new.key, None)
            elif old is not None and (new is None or not new.active):
                self._ended(event, old, new)
        if not isinstance(deleted := event.data, ObjectDeleted):
            return
        self.state.disowned.pop(deleted.subject, None)
        if deleted.kind == Pod.KIND and event.demand:
            self.state.lost.pop(deleted.key, None)
        elif isinstance(gone := self.cluster.last.replaced, Workload):
            replica_sets = [each for each in self.cluster.all(ReplicaSet).values() if each.owner == gone.subject]
            pods = self.cluster.pods.by_owner.get(gone.subject, {}).values()
            subjects = sorted(each.subject for each in (*replica_sets, *pods))
            self.state.disowned.update(dict.fromkeys(subjects))
            self.agenda.update(subjects)
        elif isinstance(gone, Node) and (load := self.cluster.pods.by_node.get(gone.name)):
            self.state.stranded.update(dict.fromkeys(sorted(load.pods)))
            self.agenda.update(pod.subject for pod in load.pods.values())

    def _ended(self, event: AnyEvent, old: Pod, new: Pod | None) -> None:
        unwanted = event.demand or old.subject in self.state.disowned or (new is not None and new.finished)
        foreign = not old.tied_to_node and self.cluster.find(old.owner) is None
        if foreign and old.active and not unwanted:
            self.state.lost[old.key] = old
        if new is None:
            self.state.stranded.pop(old.key, None)
            self.state.disowned.pop(old.subject, None)
            if old.key in self.state.lost:
                self.agenda.add(old.subject)

    def reconcile(self, key: str, now: datetime) -> Sequence[Output]:
        found = self.cluster.find(key)
        if found is None:
            lost = self.state.lost.get(key.removeprefix(f"{Pod.KIND}/"))
            return [self._again(lost, now)] if lost else ()
        if not isinstance(found, Pod):
            return [ObjectDeleted(found.KIND, found.key)] if key in self.state.disowned else ()
        if found.key in self.state.stranded:
            return [ObjectDeleted(Pod.KIND, found.key)]
        return [terminate(found, now)] if key in self.state.disowned and found.deleting is None else ()

    def _again(self, pod: Pod, now: datetime) -> Pod:
        uid = new_uid(self.cluster)
        return Pod(pod.name, pod.namespace, pod.shape, uid, now, pod.owner, volumes=pod.volumes)
