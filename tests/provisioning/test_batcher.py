from datetime import timedelta

import pytest

from dunnage.assembly.settings import Given
from dunnage.batcher.service import Batcher
from dunnage.runtime.replica import Replica
from dunnage.runtime.virtual import VirtualRun
from dunnage.schema.events import Event
from dunnage.schema.provisioning import BatchClosed
from support.clusters import NOW, payloads_of
from support.manifests import pod

TRICKLE = {2 * i: f"p{i}" for i in range(10)}

WINDOWS = {  # idle, max, {second: pod that is reported}, then each (second, pod count, reason)
    "quiet closes it": ("1s", "2s", {0: "a", 0.5: "b"}, [(1.5, 2, "idle")]),
    "a pod seen again does not extend it": ("1s", "2s", {0: "a", 0.5: "a"}, [(1, 1, "idle")]),
    "nor does it open another": ("1s", "2s", {0: "a", 5: "a"}, [(1, 1, "idle")]),
    "a trickle meets the maximum": ("1s", "2s", {0: "a", 0.75: "b", 1.5: "c"}, [(2, 3, "max")]),
    "a late pod opens another": ("1s", "2s", {0: "a", 5: "b"}, [(1, 1, "idle"), (6, 1, "idle")]),
    "ten pods two seconds apart": ("10s", "300s", TRICKLE, [(28, 10, "idle")]),
    "the maximum counts from each window's first": ("3s", "9s", TRICKLE, [(9, 5, "max"), (19, 5, "max")]),
    "an idle period above the maximum": ("10s", "2s", {0: "a"}, [(2, 1, "max")]),
    "no idle period": ("0s", "10s", {0: "a", 1: "b"}, [(0, 1, "idle"), (1, 1, "idle")]),
}


def closed_batches(arrivals, **settings):
    run = VirtualRun([Batcher], {}, [Given(settings).started("batcher")], NOW)
    for second, manifest in arrivals.items():
        run.at(NOW + timedelta(seconds=second), "watcher", payloads_of(manifest))
    run.run_until(NOW + timedelta(hours=1))
    run.close()
    batches = [event for event in run.events if event.type == "batch.closed"]
    return [((event.time - NOW).total_seconds(), event.data.pod_count, event.data.reason) for event in batches]


@pytest.mark.parametrize(("idle", "longest", "arrivals", "closed"), WINDOWS.values(), ids=list(WINDOWS))
def test_window(idle, longest, arrivals, closed):
    manifests = {second: pod(name) for second, name in arrivals.items()}
    assert closed_batches(manifests, BATCH_IDLE_DURATION=idle, BATCH_MAX_DURATION=longest) == closed


@pytest.mark.parametrize("spec", [{"nodeName": "a"}, {"schedulingGates": [{"name": "wait"}]}], ids=["bound", "gated"])
def test_a_pod_that_is_not_pending_opens_no_window(spec):
    assert closed_batches({0: pod("a", **spec)}) == []


def test_nothing_closes_before_a_real_cluster_is_listed():
    assert closed_batches({0: pod("a")}, CLUSTER_PROVIDER="kubernetes") == []


def test_a_pod_logged_between_a_decision_and_its_append_goes_to_the_next_window():
    replica = Replica([Batcher])
    first, second = payloads_of(pod("a"), pod("b"))
    for seq, (data, basis) in enumerate([(first, None), (second, None), (BatchClosed(1, "idle"), 1)], 1):
        replica.apply(Event(str(seq), data.TYPE, "test", NOW, data.subject, data, 1, seq, basis))
    assert replica.services["batcher"].decide(NOW + timedelta(seconds=1)) == [BatchClosed(1, "idle")]
