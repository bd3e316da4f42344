"""A burst meets pools with no capacity: each costs one launch call's time, or two if it is very wide."""

import pytest

from support.manifests import ON_DEMAND, deployment, node_pool, require, scenario, types
from support.sim import scale
from support.simulate import simulate

DEAD = ("c7i.8xlarge", "c7i.12xlarge", "c6i.8xlarge", "c6i.12xlarge")
BATCH, BOOT = 1, 40


def family(*names):
    return require("karpenter.k8s.aws/instance-family", "In", *names)


def burst(pools, dead_types, latency=2, replicas=200, packer="optimal"):
    steps = {"at": "0s", "outage": {"instanceTypes": dead_types}}, scale("10s", replicas)
    duration = f"{10 + BATCH + 6 * latency + BOOT + 10}s"
    story = scenario(duration, *steps, cloud={"launchLatency": f"{latency}s"})
    return simulate(*pools, deployment("web", 0), story, settings={"PACKER": packer})


def four_dead_pools(live_weight):
    dead = [node_pool(name.replace(".", "-"), ON_DEMAND, types(name), weight=100) for name in DEAD]
    return [*dead, node_pool("c5", ON_DEMAND, family("c5"), weight=live_weight)]


CASES = {  # the live pool's weight, and a launch call's seconds
    "the live pool is lighter": (10, 2),
    "all weights are equal": (100, 2),
    "the walk outlasts the cache": (10, 100),
    "both": (100, 100),
}


@pytest.mark.parametrize("packer", ["optimal", "first-fit"])
@pytest.mark.parametrize(("weight", "latency"), CASES.values(), ids=list(CASES))
def test_each_dead_pool_costs_at_most_one_call(weight, latency, packer):
    summary = burst(four_dead_pools(weight), ["c7i.*", "c6i.*"], latency, packer=packer).summary
    assert summary["pendingAtEnd"] == 0
    assert summary["podWaitSeconds"]["max"] <= BATCH + (len(DEAD) + 1) * latency + BOOT
    assert {node["nodePool"] for node in summary["nodes"]} == {"c5"}
    assert summary["launchFailures"] > 0 or weight == 100


@pytest.mark.parametrize("replicas", [1, 200])
@pytest.mark.parametrize("latency", [2, 200])
def test_a_dead_pool_of_hundreds_of_types_costs_at_most_two(replicas, latency):
    wide = node_pool("wide", ON_DEMAND, require("karpenter.k8s.aws/instance-family", "NotIn", "c5"), weight=100)
    all_but_c5 = ["[!c]*", "c[!5]*", "c5[!.]*"]
    run = burst([wide, node_pool("c5", ON_DEMAND, family("c5"), weight=10)], all_but_c5, latency, replicas)
    assert sum(not name.startswith("c5.") for name in run.cluster.instance_types) >= 200
    assert run.summary["pendingAtEnd"] == 0
    assert run.summary["podWaitSeconds"]["max"] <= BATCH + 3 * latency + BOOT


def test_one_dead_zone_costs_no_call():
    run = simulate(
        node_pool("default", ON_DEMAND, family("c5")),
        deployment("web", 50),
        scenario("2m", {"at": "0s", "outage": {"zones": ["us-east-1a"]}}),
    )
    assert (run.summary["launchFailures"], run.summary["podWaitSeconds"]["max"]) == (0, BATCH + 2 + BOOT)
    assert "us-east-1a" not in {node["zone"] for node in run.summary["nodes"]}


def test_with_nowhere_to_fall_back_pods_wait_for_the_outage_to_end():
    pool = node_pool("default", ON_DEMAND, types("m5.large"))
    run = simulate(pool, deployment("web", 1), scenario("10m", {"at": "0s", "outage": {"for": "2m"}}))
    # The offering is left out for three minutes from its failure, at 3s.
    assert (run.summary["launchFailures"], run.summary["podWaitSeconds"]["max"]) == (1, 3 + 180 + 2 + BOOT)
