"""Where the cluster's pods count for one request, which takes some as gone and others as having arrived."""

from collections.abc import Iterable, Iterator, Set

from dunnage.cluster.pods import ShapeGroup
from dunnage.cluster.view import Cluster
from dunnage.scheduling.hosts import Hosts, Rooms
from dunnage.scheduling.masks import Mask, mask_of
from dunnage.scheduling.volumes import storage_of
from dunnage.schema.pods import Pod


class Census:
    def __init__(self, cluster: Cluster, hosts: Hosts, gone: Iterable[str] = ()) -> None:
        self.cluster, self.hosts = cluster, hosts
        self._gone = {hosts.by_name[name] for name in gone if name in hosts.by_name}
        self.present: Mask = hosts.everything & ~mask_of(self._gone)
        self._lifted: set[str] = set()
        self._moves: dict[bytes, list[tuple[int, int]]] = {}  # by shape, a row and a change in its pods
        self._room_changes: list[tuple[int, Pod, int]] = []

    def lift(self, pod: Pod, *, keep_room: bool = False) -> None:
        """Takes a pod of the cluster as gone from where it runs."""
        row = self.hosts.by_node.get(pod.node)
        if row is None or pod.finished:
            return
        self._lifted.add(pod.key)
        if pod.active:
            self._moves.setdefault(pod.shape.key, []).append((row, -1))
        if not keep_room:
            self._room_changes.append((row, pod, -1))

    def expect(self, pod: Pod, host: str, *, take_room: bool = False) -> None:
        if (row := self.hosts.by_name.get(host)) is not None:
            self._moves.setdefault(pod.shape.key, []).append((row, 1))
            if take_room:
                self._room_changes.append((row, pod, 1))

    def heed_promises(self, asked: Set[str]) -> None:
        """A promised pod counts where it is going. One that is being planned again counts nowhere."""
        stored, promises = self.cluster.pods.by_key, self.cluster.state.promises
        for key, promise in promises.items():
            if key not in asked:
                self.lift(stored[key], keep_room=True)
                self.expect(stored[key], promise.host)
            elif (row := self.hosts.by_name.get(promise.host)) is not None:
                self._room_changes.append((row, stored[key], -1))
        self.lift_all(asked)

    def lift_all(self, keys: Iterable[str]) -> None:
        stored = self.cluster.pods.by_key
        for key in keys:
            if (pod := stored.get(key)) is not None and pod.node:
                self.lift(pod)

    def rooms(self) -> Rooms:
        rooms = Rooms(self.cluster, self.hosts)
        for row, pod, change in self._room_changes:
            if row not in self._gone:
                rooms.occupy(row, pod.shape, storage_of(self.cluster, pod), change)
        return rooms

    def whereabouts(self, group: ShapeGroup, *, terminating: bool) -> Iterator[tuple[int, int]]:
        """Rows and numbers of pods, which add up to how many of the group are on each host."""
        by_node = self.hosts.by_node
        found = [(by_node.get(node), count) for node, count in group.active_on.items()]
        found += self._moves.get(group.shape.key, ())
        if terminating and len(group.pods) != sum(group.active_on.values()):
            ending = (p for key, p in group.pods.items() if p.deleting and not p.finished and key not in self._lifted)
            found += [(by_node.get(pod.node), 1) for pod in ending]
        return ((row, count) for row, count in found if row is not None and row not in self._gone)
