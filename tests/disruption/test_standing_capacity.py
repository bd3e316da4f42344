"""Capacity that no pod asks for: static pools and CapacityBuffers."""

import pytest

from dunnage.schema import holds
from support.disruption import PROTECTED, node, play, pool, running
from support.manifests import deployment, manifest, scenario
from support.sim import applied, scale

GATES = {"FEATURE_GATES": "StaticCapacity=true,CapacityBuffer=true"}


def buffer(**spec):
    shape = {"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}}
    return manifest("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "spare", shape | spec)


def test_a_static_pool_holds_its_replicas_whatever_the_demand():
    run = play(pool("m5.large", replicas=3), deployment("web", 5), scenario("20m", scale("5m", 0)), settings=GATES)
    assert (run.fleet, run.moves, run.summary["nodesLaunched"]) == (["m5.large"] * 3, [], 3)


def test_without_their_gates_neither_buys_anything():
    idle = pool("m5.large", replicas=3), pool(name="other"), deployment("web", 0), buffer(replicas=2)
    assert play(*idle, scenario("5m")).fleet == []


def test_a_static_pool_sheds_empty_nodes_then_cheap_ones_and_protected_ones_last():
    fleet = [node(name, "m5.xlarge") for name in ("protected", "busy", "light", "empty")]
    fleet += running("job", {"protected": 1}, "10m", annotations=PROTECTED) + running(
        "web", {"busy": 2, "light": 1}, "10m"
    )
    steps = [applied(f"{2 * (4 - replicas)}m", pool(replicas=replicas)) for replicas in (3, 2, 1)]
    run = play(pool(replicas=4), *fleet, scenario("10m", *steps), settings=GATES)
    assert [move[1:3] for move in run.moves] == [("ScaledDown", [name]) for name in ("empty", "light", "busy")]


def test_a_static_pool_replaces_what_drifts_or_is_lost_one_for_one():
    fleet = node("a", "m5.large"), node("b", "m5.large"), *running("web", {"a": 1})
    steps = applied("1m", pool("c5.large", replicas=2)), {"at": "10m", "interrupt": {}}
    run = play(pool("m5.large", replicas=2), *fleet, scenario("20m", *steps), settings=GATES)
    assert [(reason, bought) for _, reason, _, bought in run.moves] == [
        (reason, ["c5.large"]) for reason in ("Drifted", "Drifted", "Interrupted")
    ]
    assert (run.fleet, run.summary["nodesLaunched"], run.summary["podWaitSeconds"]["max"]) == (["c5.large"] * 2, 3, 0)


def test_a_deleted_static_node_is_replaced_before_it_is_drained():
    fleet = pool("m5.large", replicas=1), node("a", "m5.large"), *running("web", {"a": 1})
    run = play(*fleet, scenario("5m", {"at": "1m", "delete": "node/a"}), settings=GATES)
    assert (run.evicted, run.summary["nodesLaunched"]) == ([(102, "web-0")], 1)


def test_static_drift_waits_for_room_under_the_node_limit():
    limited = {"replicas": 1, "limits": {"nodes": "1"}}
    changed = applied("1m", pool("c5.large", **limited))
    run = play(pool(**limited), node("a", "m5.large"), scenario("5m", changed), settings=GATES)
    assert run.moves == [] and run.hold("a", "Drifted") == holds.AtNodeLimit(1)


SIZES = {  # beside four pods, each with a node to itself
    "replicas": ({"replicas": 2}, 2),
    "a percentage, rounded up": ({"percentage": 30}, 2),
    "the greater of the two": ({"replicas": 1, "percentage": 75}, 3),
    "capped by limits": ({"replicas": 5, "limits": {"cpu": "1"}}, 1),
    "limits alone": ({"limits": {"cpu": "10", "memory": "3Gi"}}, 3),
}


@pytest.mark.parametrize(("spec", "spare"), SIZES.values(), ids=list(SIZES))
def test_a_buffer_keeps_nodes_spare(spec, spare):
    run = play(pool("m5.large"), deployment("web", 4), buffer(**spec), scenario("20m"), settings=GATES)
    assert (len(run.fleet), run.summary["nodesLaunched"], run.moves) == (4 + spare, 4 + spare, [])


def test_pods_take_a_buffers_room_at_once_and_it_is_bought_again_until_the_buffer_goes():
    steps = scale("5m", 2), {"at": "15m", "delete": "capacitybuffer/spare"}
    run = play(pool("m5.large"), deployment("web", 0), buffer(replicas=2), scenario("20m", *steps), settings=GATES)
    assert (run.summary["podWaitSeconds"]["max"], run.summary["nodesLaunched"]) == (0, 4)
    assert [(second, reason, len(nodes)) for second, reason, nodes, _ in run.moves] == [(900, "Empty", 2)]


def test_consolidation_keeps_a_buffers_room():
    fleet = pool(), node("a", "m5.4xlarge"), *running("web", {"a": 1}), scenario("20m")
    assert play(*fleet, buffer(replicas=6), settings=GATES).fleet == ["m5.2xlarge"]
    assert play(*fleet, settings=GATES).fleet == ["m5.large"]
