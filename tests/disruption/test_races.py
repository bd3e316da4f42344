"""What comes between a decision and its place in the log, and when nothing may be decided at all."""

from datetime import timedelta
from unittest import mock

import pytest

from dunnage.cluster.fold import apply
from dunnage.disruption.search import Search
from dunnage.disruption.service import Disruption
from dunnage.schema import holds
from dunnage.schema.codec import envelop
from dunnage.schema.disruption import UNNEEDED, DisruptionPaused, DrainStarted, EvictionRequested
from dunnage.schema.events import ObjectDeleted
from dunnage.schema.nodes import NodeChanged
from dunnage.schema.provisioning import ClaimRetired, InstanceNotice, PodsNominated
from dunnage.schema.system import RivalSeen, ViewLost, ViewSynced
from support.clusters import NOW, cluster_of, fold
from support.disruption import PROTECTED, node, pdb, pool, running
from support.manifests import pod
from support.sim import bare_node

LATER = NOW + timedelta(minutes=1)
ONE = [{"nodes": "1"}]
REAL = {"CLUSTER_PROVIDER": "kubernetes", "MODE": "act"}


def fleet(settings=None):
    """Of a's four pods, one is to go to the spare node and three to a new m5.xlarge. b is full."""
    nodes = node("a", "m5.2xlarge"), node("b", "m5.large", annotations=PROTECTED), bare_node("spare", cpu="1")
    pods = *running("web", {"a": 4}), *running("api", {"b": 1}, "1900m")
    return cluster_of(pool("m5.large", "m5.xlarge", "m5.2xlarge", budgets=ONE), *nodes, *pods, settings=settings)


def log(cluster, decided, at=LATER, service=None):
    """Returns which of the events were void."""
    void = []
    for output in decided:
        event = envelop(output, id="", source="disruption", time=at)
        apply(cluster, event)
        if service:
            service.apply(event)
        void.append(cluster.last.void)
    return void


RACES = {
    "a protected pod lands": [pod("late", "10m", annotations=PROTECTED, nodeName="a")],
    "any pod lands": [pod("late", "10m", nodeName="a")],
    "the scheduler counts on the node": [pod("late", "10m"), PodsNominated("a", ("default/late",))],
    "the node is annotated": [node("a", "m5.2xlarge", annotations=PROTECTED)],
    "a PDB closes": [pdb("web", maxUnavailable=0)],
    "the budget closes": [pool(budgets=[{"nodes": "0"}])],
    "another node uses up the budget": [NodeChanged("b", ready=False)],
    "consolidateAfter grows": [pool(after="1h")],
    "the policy changes": [pool(policy="WhenEmpty")],
    "its destination fills": [pod("late", "1", nodeName="spare")],
    "its destination goes": [ObjectDeleted("node", "spare")],
    "the node goes": [ObjectDeleted("node", "a")],
    "a pause": [DisruptionPaused()],
    "Karpenter takes its lease": [RivalSeen("karpenter-0")],
}


@pytest.mark.parametrize("between", [[], *RACES.values()], ids=["nothing", *RACES])
def test_a_move_that_no_longer_holds_is_void_and_so_is_its_replacement(between):
    cluster = fleet()
    decision, replacement = Disruption(cluster).decide(LATER)[:2]
    assert (decision.nodes, list(decision.destinations), replacement.move) == (("a",), ["spare"], decision.move)
    assert log(fold(cluster, *between, at=LATER), [decision, replacement]) == [bool(between)] * 2
    assert (replacement.claim in cluster.state.claims, bool(cluster.state.moves.under_way)) == (not between,) * 2


def test_a_crash_before_the_replacement_is_stored_cancels_the_move():
    cluster = fleet()
    log(cluster, Disruption(cluster).decide(LATER)[:1])
    assert [step.cause for step in Disruption(cluster).decide(LATER)] == ["ReplacementFailed"]


@pytest.mark.parametrize("between", RACES["a protected pod lands"] + RACES["any pod lands"] + RACES["a pause"])
def test_an_empty_node_is_not_retired_from_under_a_late_arrival(between):
    cluster = cluster_of(pool(), node("a", "m5.large"))
    (decision,) = Disruption(cluster).decide(LATER)
    log(cluster, [decision, DrainStarted(decision.move, decision.nodes)])
    assert log(fold(cluster, between, at=LATER), [ClaimRetired("a", "Empty")]) == [True]


def test_an_unneeded_replacement_is_kept_if_a_pod_has_landed_on_it():
    assert log(fleet(), [ClaimRetired("b", UNNEEDED)]) == [True]


def test_an_eviction_is_void_once_its_pod_is_protected():
    cluster = fleet()
    log(cluster, Disruption(cluster).decide(LATER))
    fold(cluster, pod("web-0", labels={"app": "web"}, annotations=PROTECTED, nodeName="a"), at=LATER)
    assert log(cluster, [EvictionRequested("default/web-0"), EvictionRequested("default/web-1")]) == [True, False]


VIEWS = {  # what the watcher said, and how many seconds before the search
    "never synced": ([], 0, False),
    "in sync": ([ViewSynced()], 30, True),
    "silent for too long": ([ViewSynced()], 90, False),
    "lost": ([ViewSynced(), ViewLost()], 0, False),
}


@pytest.mark.parametrize(("said", "ago", "acts"), VIEWS.values(), ids=list(VIEWS))
def test_nothing_is_disrupted_on_a_stale_view(said, ago, acts):
    cluster = fold(fleet(REAL), *said, InstanceNotice("b", "Stopping"), at=LATER)
    assert bool(Disruption(cluster).decide(LATER + timedelta(seconds=ago))) == acts


def test_in_shadow_what_would_be_done_is_said_once_and_nothing_changes():
    cluster = fleet({"CLUSTER_PROVIDER": "kubernetes"})
    fold(cluster, node("empty", "m5.large", "other"), pool(name="other", template={"expireAfter": "1s"}))
    service, said = Disruption(cluster), []
    for minute in range(1, 30):
        now = NOW + timedelta(minutes=minute)
        fold(cluster, ViewSynced(), pod("passer-by", nodeName="gone", priority=minute), at=now)
        said += (decided := service.decide(now))
        log(cluster, decided, now, service)
    assert {event.TYPE for event in said} == {"disruption.blocked"}
    assert [event.hold for event in said if event.node == "empty"] == [holds.InShadow("Empty", 96_000)]
    assert [(event.hold.kind, event.hold.reason) for event in said if event.node == "a"] == [
        ("InShadow", "Underutilized")
    ]
    assert not (cluster.state.promises or any(host.leaving for host in cluster.fleet.hosts.values()))


def test_moves_under_way_are_dropped_when_karpenter_returns():
    cluster = fleet()
    log(cluster, Disruption(cluster).decide(LATER))
    log(fold(cluster, RivalSeen("karpenter-0"), at=LATER), Disruption(cluster).decide(LATER))
    assert not (cluster.state.moves.under_way or cluster.state.promises or cluster.fleet.hosts["a"].leaving)


def test_an_unchanged_cluster_is_not_searched():
    cluster = cluster_of(pool(), node("a", "m5.2xlarge"), *running("web", {"a": 7}))
    service, now = Disruption(cluster), LATER
    for _ in range(10):
        log(cluster, decided := service.decide(now), now, service)
        now = now if decided else service.next_deadline(now)
        if now - LATER > timedelta(days=1):
            break
    assert now == NOW + timedelta(hours=720)  # when the node expires
    with mock.patch.object(Search, "first_look", side_effect=AssertionError):
        assert not any(service.decide(LATER + timedelta(hours=hour)) for hour in range(1, 24))
