"""What follows when an object is applied again."""

import pytest

from dunnage.schema.provisioning import BatchClosed, PodUnschedulable
from support.manifests import node_pool, pod, scenario, types, workload
from support.sim import bare_node, scale
from support.simulate import simulate

REPLICAS = {  # in the first manifest and in the second, scaled to 5 in between; then what kubectl apply leaves
    "left out of both, they stay": (None, None, 5),
    "given again, they are reset": (2, 2, 2),
    "given at last, they are set": (None, 3, 3),
    "taken out, they return to the default": (2, None, 1),
}


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
@pytest.mark.parametrize(("first", "second", "left"), REPLICAS.values(), ids=list(REPLICAS))
def test_replicas(kind, first, second, left):
    steps = scale("1s", 5, f"{kind.lower()}/web"), {"at": "2s", "apply": [workload(kind, "web", second)]}
    run = simulate(bare_node(), workload(kind, "web", first), scenario("1m", *steps))
    assert len(run.cluster.pods.by_key) == left


TAINTED = node_pool("default", types("m5.large"), template={"taints": [{"key": "ours", "effect": "NoSchedule"}]})
TOLERATING = {"tolerations": [{"key": "ours", "operator": "Exists"}]}
CHANGES = {  # an unschedulable pod, and the same a minute later; then its verdicts, and whether it is left pending
    "a toleration is added": (pod("p"), pod("p", **TOLERATING), 1, False),
    "its request is lowered": (pod("p", cpu="14", **TOLERATING), pod("p", **TOLERATING), 1, False),
    "one of two faults is mended": (pod("p", cpu="14"), pod("p"), 2, True),
    "only a label changes": (pod("p"), pod("p", labels={"a": "b"}), 1, True),
}


@pytest.mark.parametrize(("before", "after", "verdicts", "pending"), CHANGES.values(), ids=list(CHANGES))
def test_an_unschedulable_pod_that_changes_is_tried_again(before, after, verdicts, pending):
    run = simulate(TAINTED, before, scenario("3m", {"at": "1m", "apply": [after]}))
    assert (len(run.of(PodUnschedulable)), run.summary["pendingAtEnd"]) == (verdicts, pending)
    assert len(run.of(BatchClosed)) == 1
