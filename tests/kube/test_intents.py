"""The calls that the actuator derives from a log."""

from datetime import timedelta

import pytest
import yaml

from dunnage.actuator import rights
from dunnage.actuator.intents import BindPod, MarkNode, RemoveClaim, RemoveNode
from dunnage.actuator.service import LONGEST_OUTBOX, Actuator
from dunnage.cluster.host import DISRUPTED, STEERING
from dunnage.runtime.replica import Replica
from dunnage.schema import provisioning as events
from dunnage.schema.codec import envelop
from dunnage.schema.disruption import DisruptionCancelled, DisruptionDecided, DrainStarted
from dunnage.schema.events import ObjectDeleted
from dunnage.schema.kubernetes import NoticesPosted
from dunnage.schema.machines import Machine
from dunnage.schema.nodes import Node, NodeClaim
from dunnage.schema.selectors import Taint
from dunnage.schema.system import RivalSeen, ViewLost, ViewSynced
from support.cli import ROOT
from support.clusters import NOW, cluster_of
from support.manifests import node_pool, pod

SIZE = {"cpu": 2000, "memory": 2**32, "pods": 10}
POOL = {"karpenter.sh/nodepool": "default"}
LABELS = POOL | {"node.kubernetes.io/instance-type": "m5.large"}
REGISTERED, INITIALIZED = {"karpenter.sh/registered": "true"}, {"karpenter.sh/initialized": "true"}
SETTLED = LABELS | REGISTERED | INITIALIZED
NO_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
UNREGISTERED = Taint("karpenter.sh/unregistered", "NoExecute")
TEAM, CNI = Taint("team", "NoExecute", "a"), Taint("cni", "NoSchedule")

MACHINE = Machine("m5.large", "us-east-1a", "on-demand", 96_000, LABELS, SIZE, SIZE)
CREATED = events.ClaimCreated(
    "c", "default", MACHINE, (), pods=("default/p",), taints=(TEAM,), startup_taints=(CNI,), steered=True
)
REQUESTED = [CREATED, events.LaunchRequested("c", "token", ())]
LAUNCHED = [
    *REQUESTED,
    events.LaunchSucceeded("c", "default", "m5.large", "us-east-1a", "on-demand", "i-1", 96_000, LABELS, SIZE, SIZE),
]


def node(labels, *taints):
    return Node("n", labels, SIZE, SIZE, taints=taints, provider_id="i-1")


def mark(labels=None, add=(), lift=(), register=False):
    return MarkNode("n", "i-1", "default", register, labels or {}, add, lift)


READY = [*LAUNCHED, node(SETTLED, STEERING), events.ClaimRegistered("c", "n"), events.ClaimInitialized("c")]
STEERED = [*READY, events.PodsSteered((("default/p", "n"),))]
ADOPTED = [node(SETTLED), NodeClaim("theirs", provider_id="i-1")]
MOVING = [*ADOPTED, DisruptionDecided("m", ("n",), ("n",), "Expired")]
DRAINING = [*MOVING, node(SETTLED, DISRUPTED), DrainStarted("m", ("n",))]
TERMINATED = [*ADOPTED, events.ClaimRetired("n", "Expired"), events.InstanceTerminated("n")]

LOGS = {
    "a node that joins before the launch's result waits": (
        [*REQUESTED, node({"dunnage.dev/claim": "c"}, UNREGISTERED)],
        [],
    ),
    "registration gives a bare node its labels and taints": (
        [*LAUNCHED, node({}, UNREGISTERED)],
        [mark(LABELS | REGISTERED, add=(STEERING, TEAM, CNI), lift=(UNREGISTERED,), register=True)],
    ),
    "a startup taint that was lifted early is not put back": (
        [*LAUNCHED, node(LABELS | {"karpenter.sh/do-not-sync-taints": "true"}, STEERING, TEAM, UNREGISTERED)],
        [mark(REGISTERED, lift=(UNREGISTERED,), register=True)],
    ),
    "an initialized node is labelled": ([*READY, node(LABELS | REGISTERED, STEERING)], [mark(INITIALIZED)]),
    "a steered pod is bound": (STEERED, [BindPod("default/p", "", "n")]),
    "a released node loses the steering taint": (
        [*READY, events.ClaimReleased("c", "Bound")],
        [mark(lift=(STEERING,))],
    ),
    "Karpenter's node is left as it is": (ADOPTED, []),
    "a node labelled by hand is not tainted under its pods": (
        [node(LABELS)],
        [mark(REGISTERED | INITIALIZED, register=True)],
    ),
    "a node of no pool is never touched": ([node({}, DISRUPTED)], []),
    "a move taints its node": (MOVING, [mark(add=(DISRUPTED,))]),
    "a drain takes it out of load balancers": (DRAINING, [mark({NO_BALANCERS: "karpenter"})]),
    "a cancelled move undoes both": (
        [*DRAINING, node(SETTLED | {NO_BALANCERS: "karpenter"}, DISRUPTED), DisruptionCancelled("m", ("n",), "NoRoom")],
        [mark({NO_BALANCERS: None}, lift=(DISRUPTED,))],
    ),
    "a user's own exclusion stays": ([node(SETTLED | {NO_BALANCERS: "true"})], []),
    "objects outlive their instance's retirement": (
        TERMINATED[:-1],
        [mark({NO_BALANCERS: "karpenter"}, add=(DISRUPTED,))],
    ),
    "and go once it has ended": (TERMINATED, [RemoveNode("n", "i-1"), RemoveClaim("theirs")]),
    "the NodeClaim is not forgotten with its Node": (
        [*TERMINATED, ObjectDeleted("node", "n")],
        [RemoveClaim("theirs")],
    ),
    "a NodeClaim that we know nothing of stays": ([NodeClaim("theirs", provider_id="i-2")], []),
    "nothing is done on a lost view": ([*STEERED, ViewLost("")], []),
    "nor once Karpenter holds its lease": ([*STEERED, RivalSeen("karpenter-0")], []),
}


class Log:
    def __init__(self, **settings):
        pool = node_pool(template={"taints": [{"key": "team", "value": "a", "effect": "NoExecute"}]})
        cluster = cluster_of(pool, pod("p"), settings={"CLUSTER_PROVIDER": "kubernetes", "MODE": "act"} | settings)
        self._replica = Replica([Actuator], cluster)
        self.actuator = self._replica.services["actuator"]
        self.add(ViewSynced())

    def add(self, *payloads, at=NOW):
        for payload in payloads:
            self._replica.apply(envelop(payload, id="", source="scheduler", time=at))
            self.actuator.intents()
        return self

    def told(self):
        return [(queued.notice.about, queued.notice.reason) for queued in self.actuator.state.outbox]


def calls_of(actuator):
    return [intent for key, intent in actuator.intents().items() if not key.startswith("notices/")]


@pytest.mark.parametrize(("payloads", "calls"), LOGS.values(), ids=list(LOGS))
def test_calls(payloads, calls):
    actuator = Log().add(*payloads).actuator
    assert calls_of(actuator) == calls
    assert Actuator(actuator.cluster, actuator.state).intents() == actuator.intents()


@pytest.mark.parametrize("settings", [{"MODE": "auto"}, {"MODE": "shadow"}, {"CLUSTER_PROVIDER": "sim"}], ids=str)
def test_nothing_is_owed_or_piles_up_unless_acting(settings):
    log = Log(**settings).add(node(LABELS, DISRUPTED), events.PodUnschedulable("default/p", "too large"))
    assert (log.actuator.intents(), log.told()) == ({}, [])


def test_notices_stay_until_they_are_posted():
    log = Log().add(*REQUESTED, events.LaunchFailed("c", "UnauthorizedOperation", "default"))
    assert log.told() == [("pod/default/p", "Nominated"), ("nodepool/default", "LaunchFailed")]
    assert log.add(NoticesPosted(1)).told() == [("nodepool/default", "LaunchFailed")]


def test_a_verdict_is_repeated_before_its_event_expires():
    log = Log().add(events.PodUnschedulable("default/p", "too large"), NoticesPosted(1))
    assert log.add(ViewSynced(), at=NOW + timedelta(minutes=29)).told() == []
    assert log.add(ViewSynced(), at=NOW + timedelta(minutes=30)).told() == [("pod/default/p", "FailedScheduling")]


def test_the_outbox_is_bounded():
    log = Log().add(*[events.PodUnschedulable("default/p", "too large")] * (LONGEST_OUTBOX + 1))
    assert len(log.told()) == LONGEST_OUTBOX


def granted(role):
    rules = yaml.safe_load((ROOT / f"deploy/rbac/{role}.yaml").read_text())["rules"]
    return {(v, g, r) for rule in rules for v in rule["verbs"] for g in rule["apiGroups"] for r in rule["resources"]}


def test_the_roles_grant_no_more_than_is_needed():
    needed = {
        (right.verb, right.resource.group, f"{right.resource.plural}/{right.subresource}".rstrip("/"))
        for right in rights.TO_ACT + rights.TO_SCALE
    }
    assert granted("act") == needed - granted("read")
    assert {verb for verb, _, _ in granted("read")} == {"get", "list", "watch"}
