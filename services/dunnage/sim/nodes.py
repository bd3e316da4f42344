"""Turns instances into nodes, keeps our taints on them as the actuator would, and removes those that have ended."""

import zlib
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from dunnage.cluster.host import DISRUPTED, STEERING, Host
from dunnage.cluster.state import Claim, Phase
from dunnage.schema import labels
from dunnage.schema.events import ObjectDeleted, Output, Payload
from dunnage.schema.nodes import Node, NodeChanged
from dunnage.schema.scenario import CloudConfigured
from dunnage.sim.part import Reconciler

# How long the agents that a pool's startup taints wait for take to lift them.
STARTUP_TAINTS_LAST = timedelta(seconds=10)


class Nodes(Reconciler):
    _revision = 0  # of the fleet, when its changes were last put on the agenda

    def keys(self) -> Iterable[str]:
        return self.cluster.state.claims

    def other_changed(self, data: Payload) -> None:
        if isinstance(data, CloudConfigured):
            self.agenda.update(self.keys())

    def decide(self, now: datetime) -> Sequence[Output]:
        fleet = self.cluster.fleet
        if fleet.revision != self._revision:
            self.agenda.update(fleet.changed_since(self._revision))
            self._revision = fleet.revision
        return super().decide(now)

    def reconcile(self, key: str, now: datetime) -> Sequence[Output]:
        host = self.cluster.fleet.hosts.get(key)
        if host is None or (claim := host.claim) is None:
            return ()
        if claim.phase == Phase.TERMINATED:
            return [ObjectDeleted(Node.KIND, host.node.name)] if host.node else ()
        if host.node is not None:
            return self._taints(host, claim, host.node, now)
        if claim.phase != Phase.LAUNCHED or claim.launched is None or key in self.state.never_joining:
            return ()
        booted = self.reached(key, claim.launched + _boot_time(self.cluster.state.cloud, claim), now)
        return [_node(host, claim, now)] if booted else ()

    def _taints(self, host: Host, claim: Claim, node: Node, now: datetime) -> Sequence[Output]:
        lifted = [taint for taint in (STEERING, DISRUPTED) if taint not in host.wanted_taints]
        if claim.startup_taints and node.created and self.reached(host.name, node.created + STARTUP_TAINTS_LAST, now):
            lifted += claim.startup_taints
        taints = tuple(taint for taint in node.taints if taint not in lifted)
        taints += tuple(taint for taint in host.wanted_taints if taint not in taints)
        return [NodeChanged(node.name, taints=taints)] if taints != node.taints else ()


def _boot_time(cloud: CloudConfigured, claim: Claim) -> timedelta:
    return cloud.boot_time + cloud.boot_spread * (zlib.crc32(claim.name.encode()) / 2**32)


def _node(host: Host, claim: Claim, now: datetime) -> Node:
    return Node(
        claim.name,
        claim.machine.labels | {labels.HOSTNAME: claim.name, labels.CLAIM: claim.name},
        claim.machine.allocatable,
        claim.machine.capacity,
        taints=tuple(dict.fromkeys(claim.taints + claim.startup_taints + host.wanted_taints)),
        provider_id=claim.provider_id,
        created=now,
    )
