"""Nodes that boot, are drained, are taken back, die, or never join."""

import pytest

from dunnage.schema.nodes import Node
from support.manifests import ON_DEMAND, daemon_set, deployment, node_pool, pod, scenario, types
from support.sim import SMALL, bare_node, binds, budget, names, removals, scale
from support.simulate import simulate

ONE = pod("one")
BOOTS = {  # a pod waits for the batch window, the launch call and the boot
    "by default": (SMALL, {}, 1 + 2 + 40),
    "in a slower cloud": (SMALL, {"cloud": {"launchLatency": "5s", "bootTime": "90s"}}, 1 + 5 + 90),
    "under the scenario's settings": (SMALL, {"settings": {"BATCH_IDLE_DURATION": "4s"}}, 4 + 2 + 40),
    "and for a startup taint": (
        node_pool("p", ON_DEMAND, template={"startupTaints": [{"key": "cni", "effect": "NoSchedule"}]}),
        {},
        1 + 2 + 40 + 10,
    ),
}


@pytest.mark.parametrize(("pool", "spec", "wait"), BOOTS.values(), ids=list(BOOTS))
def test_wait_for_a_new_node(pool, spec, wait):
    run = simulate(pool, ONE, scenario("5m", **spec))
    assert run.summary["podWaitSeconds"] == {"p50": wait, "p99": wait, "max": wait}
    assert [node.taints for node in run.cluster.all(Node).values()] == [()]


def test_a_node_is_paid_for_from_its_launch_to_its_end():
    run = simulate(SMALL, ONE, scenario("2h", {"at": "1h", "delete": "pod/one"}))
    (ended,) = run.of("instance.terminated")
    assert 3600 <= run.second(ended) < 3700
    assert run.summary["cost"] == pytest.approx(0.096 * (run.second(ended) - 3) / 3600, abs=1e-6)
    assert (run.summary["costPerHourAtEnd"], run.summary["nodes"], dict(run.cluster.all(Node))) == (0, [], {})


def test_daemons_run_on_a_new_node_and_go_with_it():
    run = simulate(SMALL, ONE, daemon_set("agent"), scenario("10m", {"at": "5m", "delete": "pod/one"}))
    assert [event.data.owner for event in run.of("pod.applied")] == ["", "daemonset/default/agent"]
    assert (names(run), run.summary["evictions"]) == ([], 0)


def managed(name):
    labels = {"karpenter.sh/nodepool": "default", "node.kubernetes.io/instance-type": "m5.large"}
    return bare_node(name, labels=labels | {"karpenter.sh/capacity-type": "on-demand"})


KEEPING = node_pool("default", ON_DEMAND, types("m5.large"), disruption={"consolidateAfter": "Never"})
DRAIN = {"at": "1m", "apply": bare_node("spare")}, {"at": "1m", "delete": "node/old"}


def test_a_drain_keeps_to_the_budget_and_waits_out_grace_periods():
    web = deployment("web", 3, annotations={"dunnage.dev/sim-ready-after": "50s"})
    run = simulate(KEEPING, managed("old"), web, budget("web", maxUnavailable=1), scenario("10m", *DRAIN))
    first, second, third = map(run.second, run.of("pod.evicted"))
    assert second - first >= 50 <= third - second
    assert [at for at, _ in removals(run)] == [first + 30, second + 30, third + 30]
    assert removals(run, "node")[0][0] >= third + 30
    assert run.summary["evictionsByWorkload"] == {"deployment/default/web": 3}
    assert len(run.summary["existing"]["spare"]) == 3


def test_an_evicted_pod_of_no_workload_comes_back_under_its_name():
    owned = pod("owned")
    owned["metadata"]["ownerReferences"] = [{"kind": "Rollout", "name": "r", "controller": True}]
    run = simulate(KEEPING, managed("old"), owned, pod("bare"), scenario("10m", *DRAIN))
    assert (run.summary["evictions"], run.summary["existing"]) == (2, {"spare": ["default/bare", "default/owned"]})


def test_a_bare_pod_that_is_moved_lands_on_the_node_bought_for_it():
    big = bare_node(
        "old", labels={"karpenter.sh/nodepool": "default", "node.kubernetes.io/instance-type": "m5.4xlarge"}
    )
    summary = simulate(node_pool("default", types("m5.large", "m5.4xlarge")), big, ONE, scenario("1h")).summary
    assert (summary["nodesLaunched"], summary["evictionsByWorkload"]) == (1, {"(bare pods)": 1})
    assert [(node["instanceType"], node["pods"]) for node in summary["nodes"]] == [("m5.large", ["default/one"])]


def test_a_deleted_node_of_no_pool_takes_its_pods_at_once():
    steps = {"at": "1m", "apply": bare_node("n2")}, {"at": "1m", "delete": "node/n1"}
    run = simulate(bare_node(), deployment("web", 1), scenario("2m", *steps))
    assert (binds(run), run.summary["existing"]) == ([(0, "web-0"), (60, "web-0")], {"n2": ["default/web-0"]})


def interrupted(seed):
    step = {"at": "5m", "interrupt": {"capacityType": "spot", "count": 2}}
    story = scenario("15m", step, seed=seed, cloud={"spotDiscount": "60%"})
    return simulate(node_pool("default", types("m5.large")), deployment("web", 6), story)


def test_interrupted_nodes_are_gone_within_two_minutes_and_replaced():
    run = interrupted(1)
    noticed = {event.data.claim for event in run.of("instance.notice")}
    ended = {event.data.claim: run.second(event) for event in run.of("instance.terminated")}
    assert len(noticed) == 2
    assert all(300 < ended[claim] <= 420 for claim in noticed)
    assert sum(len(node["pods"]) for node in run.summary["nodes"]) == 6
    assert {node["pricePerHour"] for node in run.summary["nodes"] if node["capacityType"] == "spot"} == {0.0384}


def test_the_seed_picks_the_victims():
    first, again, *others = ({e.data.claim for e in interrupted(seed).of("instance.notice")} for seed in (1, 1, 2, 3))
    assert first == again
    assert others != [first, first]


def tolerating(**extra):
    return [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", **extra}]


SILENCES = {  # n1 fails at 60s: when its pod's successor is bound, and whether the pod is ready at the end
    "pods are given up after five minutes": ([], {}, ([360], False)),
    "or after their own toleration": (tolerating(tolerationSeconds=20), {}, ([80], False)),
    "or never": (tolerating(), {}, ([], False)),
    "a node that returns in time keeps them": ([], {"for": "2m"}, ([], True)),
    "another condition leaves them running": ([], {"condition": "KernelReady"}, ([], True)),
}


@pytest.mark.parametrize(("tolerations", "failure", "expected"), SILENCES.values(), ids=list(SILENCES))
def test_a_node_fails(tolerations, failure, expected):
    steps = {"at": "30s", "apply": bare_node("n2")}, {"at": "1m", "fail": {"node": "n1", **failure}}
    run = simulate(bare_node(), deployment("web", 1, tolerations=tolerations), scenario("20m", *steps))
    assert ([at for at, _ in binds(run)[1:]], run.cluster.pods.by_key["default/web-0"].is_ready) == expected


def test_a_dead_node_is_repaired_after_half_an_hour():
    story = scenario("1h", {"at": "5m", "fail": {}}, settings={"FEATURE_GATES": "NodeRepair=true"})
    run = simulate(KEEPING, deployment("web", 5), story)
    (decided,) = run.of("disruption.decided")
    assert (decided.data.reason, run.second(decided)) == ("Unhealthy", 35 * 60)
    assert [len(node["pods"]) for node in run.summary["nodes"]] == [1] * 5
    assert len(names(run)) == 5


def test_an_instance_that_never_joins_is_given_up_and_another_is_tried():
    steps = {"at": "0s", "neverJoin": {"instanceTypes": ["m5.*"], "for": "5m"}}, scale("1m", 1)
    run = simulate(SMALL, deployment("web", 0), scenario("30m", *steps))
    (retired,) = run.of("claim.retired")
    assert (retired.data.reason, run.second(retired)) == ("RegistrationTimeout", 63 + 15 * 60)
    assert (run.summary["nodesLaunched"], len(run.summary["nodes"]), run.summary["pendingAtEnd"]) == (2, 1, 0)


def test_a_boot_spread_has_nodes_join_one_by_one():
    pool = node_pool("default", types("m5.large"))
    run = simulate(pool, deployment("web", 10), scenario("3m", cloud={"bootSpread": "20s"}))
    joined = {run.second(event) for event in run.of("claim.registered")}
    assert len(joined) == 10
    assert 1 + 2 + 40 <= min(joined) < max(joined) <= 1 + 2 + 40 + 20
