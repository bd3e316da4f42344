"""A pod at 0s closes its window at 1s, and its launch is answered at 3s."""

import asyncio
from datetime import timedelta

import pytest

from dunnage.catalog.load import load_catalog
from dunnage.cluster.fold import apply
from dunnage.cluster.view import Cluster
from dunnage.launcher.simulated import SimulatedCloud
from dunnage.launcher.sweep import sweep
from dunnage.launcher.worker import LaunchWorker
from dunnage.schema.codec import envelop
from dunnage.schema.errors import UnreachableError
from dunnage.schema.events import ObjectDeleted
from dunnage.schema.pods import PodBound
from dunnage.schema.provisioning import ClaimRetired, InstanceNotice
from dunnage.schema.scenario import CloudConfigured
from dunnage.schema.selectors import Taint
from support.clusters import NOW
from support.manifests import node_pool, pod, types

POOL = node_pool("default", types("m5.large", "m5.xlarge", "g5.xlarge"))
AGENT = Taint("agent", "NoSchedule")


def running(scene):
    return asyncio.run(scene.cloud.instances())


def test_a_claim_is_launched_registered_and_initialized(stage):
    scene = stage(POOL, pod("a"))
    scene.at(30)
    scene.at(30, scene.node(ready=False))
    scene.at(43, scene.node())
    steps = ("claim.created", "launch.requested", "launch.succeeded", "claim.registered", "claim.initialized")
    assert [scene.seen(step) for step in steps] == [[1], [1], [3], [30], [43]]


def test_a_node_is_not_usable_while_it_has_a_startup_taint(stage):
    pool = node_pool(
        "default", types("m5.large"), template={"startupTaints": [{"key": "agent", "effect": "NoSchedule"}]}
    )
    scene = stage(pool, pod("a"))
    scene.at(3)
    scene.at(40, scene.node(taints=[AGENT]))
    scene.at(50, scene.node())
    assert (scene.seen("claim.initialized"), scene.seen("claim.created")) == ([50], [1])


def test_nor_before_it_offers_the_gpu_that_it_was_bought_for(stage):
    scene = stage(POOL, pod("a", requests={"nvidia.com/gpu": "1"}))
    scene.at(3)
    scene.at(40, scene.node(allocatable=scene.claim.machine.allocatable | {"nvidia.com/gpu": 0}))
    scene.at(50, scene.node())
    assert (scene.seen("claim.initialized"), scene.seen("claim.created")) == ([50], [1])


def test_a_launch_that_hangs_is_given_up_with_its_instance(stage):
    scene = stage(POOL, pod("a"), CloudConfigured(launch_latency=timedelta(hours=1)))
    scene.at(1)
    first = scene.claim.name
    scene.at(302)
    assert scene.seen("claim.retired", "reason") == [(301, "LaunchTimeout")]
    assert scene.seen("instance.terminated", "claim") == [(301, first)]
    assert [instance.claim for instance in running(scene)] == [scene.claim.name]


def test_a_pool_whose_nodes_never_join_backs_off_and_another_serves(stage):
    scene = stage(node_pool("broken", types("m5.large"), weight=100), pod("a"))
    scene.at(2200)
    # Fifteen minutes each. The second failure earns a pause of five.
    assert scene.seen("claim.retired", "reason") == [(903, "RegistrationTimeout"), (1805, "RegistrationTimeout")]
    assert scene.seen("claim.created") == [1, 903, 2105]
    ((when, reason),) = scene.seen("pod.unschedulable", "reason")
    assert when == 1805 and "RegistrationTimeout" in reason

    scene = stage(node_pool("broken", types("m5.large"), weight=100), POOL, pod("a"))
    scene.at(1000)
    assert scene.seen("claim.created", "node_pool") == [(1, "broken"), (903, "default")]


@pytest.mark.parametrize(("occupied", "retired"), [(False, [(940, "InitializationTimeout")]), (True, [])])
def test_a_node_that_never_becomes_usable_is_retired_unless_it_runs_pods(stage, occupied, retired):
    scene = stage(POOL, pod("a"))
    scene.at(3)
    scene.at(40, scene.node(ready=False), *[pod("b", cpu="0", nodeName=scene.claim.name)] * occupied)
    scene.at(1000)
    assert scene.seen("claim.retired", "reason") == retired


def test_an_interrupted_instance_ends_when_its_notice_runs_out(stage):
    scene = stage(POOL, pod("a"))
    scene.at(3)
    scene.at(43, scene.node(), PodBound("default/a", scene.claim.name))
    scene.at(60, InstanceNotice(scene.claim.name, "SpotInterruption", timedelta(minutes=2)))
    scene.at(600)
    assert (scene.seen("instance.terminated"), scene.seen("orphan.collected"), running(scene)) == ([180], [], [])


def test_deleting_a_node_ends_its_instance(stage):
    scene = stage(POOL, pod("a"))
    scene.at(3)
    scene.at(43, scene.node(), PodBound("default/a", scene.claim.name))
    scene.at(60, ObjectDeleted("node", scene.claim.name))
    assert (scene.seen("instance.terminated"), running(scene), scene.cluster.fleet.cost) == ([60], [], 0)


def test_a_type_that_proves_smaller_than_predicted_is_not_bought_again_for_the_same_pod(stage):
    scene = stage(POOL, pod("a", memory="6Gi"))
    scene.at(3)
    scene.at(43, scene.node(allocatable=scene.claim.machine.allocatable | {"memory": 5 * 2**30}))
    scene.at(200)
    bought = [(second, machine.instance_type) for second, machine in scene.seen("claim.created", "machine")]
    assert bought == [(1, "m5.large"), (43, "m5.xlarge")]


class StalePort:
    """A leader that was frozen before the launch, and catches up only when it appends."""

    def __init__(self, before, after):
        self.cluster, self._after = before.cluster, after

    def now(self):
        return self._after.run.now

    async def append(self, facts):
        self.cluster = self._after.cluster


@pytest.mark.parametrize(("log_has_the_claim", "left"), [(True, 1), (False, 0)])
def test_an_instance_is_an_orphan_only_by_an_up_to_date_log(stage, log_has_the_claim, left):
    launched, empty = stage(POOL, pod("a")), stage(POOL)
    launched.at(60)
    empty.at(60)
    asyncio.run(sweep(StalePort(empty, launched if log_has_the_claim else empty), launched.cloud))
    assert len(running(launched)) == left


def test_a_lost_log_does_not_cost_the_fleet(stage):
    before = stage(POOL, pod("a"))
    before.at(3)
    for settings, known in [({"CLUSTER_PROVIDER": "kubernetes", "MODE": "act"}, []), ({}, [before.node()])]:
        after = stage(POOL, *known, **settings)
        after.at(60)
        asyncio.run(sweep(StalePort(after, after), before.cloud))
        assert len(running(before)) == 1


async def test_a_log_that_is_down_is_an_expected_failure_of_the_worker_and_no_crash():
    class Down:
        cluster = Cluster()

        def now(self):
            return NOW

        async def append(self, facts):
            raise UnreachableError("the log has not confirmed it")

    with pytest.raises(UnreachableError):
        await LaunchWorker(SimulatedCloud(load_catalog())).run(Down())


def test_a_simulated_node_does_not_join_once_its_instance_has_ended(stage):
    scene = stage(POOL, pod("a"))
    scene.at(3)
    late, basis = scene.node(), scene.cluster.state.seq
    scene.at(4, ObjectDeleted("pod", "default/a"), ClaimRetired(scene.claim.name, "Interrupted"))
    apply(scene.cluster, envelop(late, id="late", source="sim", time=scene.run.now, basis=basis))
    assert (scene.cluster.fleet.hosts, running(scene)) == ({}, [])
