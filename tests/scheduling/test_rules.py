"""Each rule, in both packers. The types are m5 (amd64), m6g (arm64, cheaper) and g5, in three zones."""

from collections import Counter

import pytest

from support.manifests import daemon_set, deployment, manifest, node_pool, pod, require, types, workload
from support.scheduling import (
    ARCH,
    AWS,
    CAPACITY,
    HOST,
    PACKERS,
    TYPE,
    ZONE,
    A,
    B,
    C,
    affinity,
    attach_limit,
    bound_volume,
    catalog_of,
    claim,
    mounting,
    node,
    planned,
    spread,
    spreads,
    storage_class,
    taint,
    term,
    tolerate,
    with_port,
    zones,
)

POOL = node_pool()
M5 = node_pool("default", require(AWS + "family", "In", "m5"))
LARGE = node_pool("default", types("m5.large"))
ARM = [require(ARCH, "In", "arm64")]
GPU = {"nvidia.com/gpu": "1"}
OVERLAYS = {"FEATURE_GATES": "NodeOverlay=true"}


def running(name, on, app, **spec):
    return pod(name, "100m", "100Mi", labels={"app": app}, nodeName=on, **spec)


def tiny(name, replicas, **spec):
    return deployment(name, replicas, "100m", "100Mi", **spec)


def overlay(*requirements, **spec):
    return manifest("karpenter.sh/v1alpha1", "NodeOverlay", "overlay", {"requirements": [*requirements], **spec})


def placed_by(plan, label, app=None):
    """Pods by a label of their new node, by the name of their host, and under None those with no place."""
    found = [(node.machine.labels.get(label), node.pods) for node in plan.nodes]
    found += [*plan.existing.items(), (None, plan.unplaced)]
    return Counter(where for where, pods in found for pod in pods if app in (None, pod.shape.labels.get("app")))


WHERE = {  # manifests, a label, and the pods by its value
    "the cheapest type that fits": ([POOL, pod("p")], TYPE, {"m6g.large": 1}),
    "a node selector": ([POOL, pod("p", nodeSelector={ARCH: "amd64"})], TYPE, {"m5.large": 1}),
    "NotIn": ([POOL, pod("p", **affinity(nodes=[[require(ARCH, "NotIn", "arm64")]]))], TYPE, {"m5.large": 1}),
    "Gt": ([M5, pod("p", **affinity(nodes=[[require(AWS + "cpu", "Gt", "4")]]))], TYPE, {"m5.2xlarge": 1}),
    "Exists": ([POOL, pod("p", **affinity(nodes=[[require(AWS + "gpu-name", "Exists")]]))], TYPE, {"g5.xlarge": 1}),
    "DoesNotExist": (
        [POOL, pod("p", requests=GPU, **affinity(nodes=[[require(AWS + "gpu-name", "DoesNotExist")]]))],
        TYPE,
        {None: 1},
    ),
    "a term that contradicts itself": (
        [POOL, pod("p", **affinity(nodes=[[require("x", "In", "a"), require("x", "In", "b")]]))],
        TYPE,
        {None: 1},
    ),
    "the first term that can be met": (
        [POOL, pod("p", **affinity(nodes=[[zones("mars")], [zones(C)], [zones(B)]]))],
        ZONE,
        {C: 1},
    ),
    "any term on a host": ([POOL, node("n", B), pod("p", **affinity(nodes=[[zones(C)], [zones(B)]]))], ZONE, {"n": 1}),
    "a pool's label": (
        [POOL, node_pool("x", labels={"team": "x"}), pod("p", nodeSelector={"team": "x"})],
        "team",
        {"x": 1},
    ),
    "a label that the pool leaves open": (
        [node_pool("open", require("team", "Exists")), *(pod(t, nodeSelector={"team": t}) for t in ("red", "blue"))],
        "team",
        {"red": 1, "blue": 1},
    ),
    "many open labels at once": (
        [
            node_pool("open", *(require(k, "In", *"abcdef") for k in "xyz")),
            pod("p", nodeSelector={"x": "b", "y": "f", "z": "e"}),
        ],
        "y",
        {"f": 1},
    ),
    "a DaemonSet takes room": ([M5, daemon_set("d", "1"), pod("p")], TYPE, {"m5.xlarge": 1}),
    "only where it would run": (
        [M5, daemon_set("d", "1", nodeSelector={ARCH: "arm64"}), pod("p")],
        TYPE,
        {"m5.large": 1},
    ),
    "and on a host where it has yet to start": (
        [node("n", cpu="1500m"), daemon_set("d", "1"), pod("p")],
        TYPE,
        {None: 1},
    ),
    "hosts before new nodes": ([LARGE, node("n", cpu="2"), deployment("web", 3)], TYPE, {"n": 2, "m5.large": 1}),
    "not a tainted host": ([LARGE, node("n", taints=[taint("x")]), pod("p")], TYPE, {"m5.large": 1}),
    "not a host that is not ready": ([LARGE, node("n", ready=False), pod("p")], TYPE, {"m5.large": 1}),
    "a tainted pool": (
        [node_pool(template={"taints": [taint("x")]}), pod("p"), pod("q", tolerations=tolerate("x"))],
        ARCH,
        {"arm64": 1, None: 1},
    ),
    "startup taints keep nothing out": (
        [node_pool(template={"startupTaints": [taint("x")]}), pod("p")],
        ARCH,
        {"arm64": 1},
    ),
    "weight before price": (
        [POOL, node_pool("dear", types("m5.24xlarge"), weight=5), deployment("web", 2)],
        TYPE,
        {"m5.24xlarge": 2},
    ),
    "price among equal weights": (
        [node_pool("z", types("m5.large")), node_pool("a", *ARM), pod("p")],
        TYPE,
        {"m6g.large": 1},
    ),
    "no ride on a pool of lower weight": (
        [POOL, node_pool("first", types("m5.large"), weight=5), pod("big", "5"), pod("small")],
        TYPE,
        {"m6g.2xlarge": 1, "m5.large": 1},
    ),
    "the next pool once a limit is spent": (
        [
            node_pool("first", types("m5.large"), weight=5, limits={"cpu": "5"}),
            node_pool("next", *ARM),
            deployment("web", 5),
        ],
        ARCH,
        {"amd64": 2, "arm64": 3},
    ),
    "a limit on nodes": (
        [node_pool("one", types("m5.large"), limits={"nodes": "2"}), deployment("web", 3)],
        TYPE,
        {"m5.large": 2, None: 1},
    ),
    "a limit of one node wants a large one": (
        [node_pool("one", *ARM, limits={"nodes": "1"}), deployment("web", 300, "200m", "64Mi")],
        TYPE,
        {"m6g.16xlarge": 300},
    ),
    "a limit is charged at what launches": (
        [node_pool("few", *ARM, limits={"cpu": "64"}), deployment("web", 20, **affinity(away=[term("web")]))],
        TYPE,
        {"m6g.large": 20},
    ),
    "a static pool sells nothing": ([node_pool(replicas=1), pod("p")], TYPE, {None: 1}),
    # Preferences
    "a preferred node": (
        [POOL, pod("p", **affinity(prefer_nodes=[(1, [require(ARCH, "In", "amd64")])]))],
        ARCH,
        {"amd64": 1},
    ),
    "the heaviest that can be had": (
        [POOL, pod("p", **affinity(prefer_nodes=[(1, [zones(B)]), (90, [zones("mars")]), (50, [zones(C)])]))],
        ZONE,
        {C: 1},
    ),
    "a preference outranks weight": (
        [POOL, node_pool("first", types("m5.large"), weight=5), pod("p", **affinity(prefer_nodes=[(1, ARM)]))],
        ARCH,
        {"arm64": 1},
    ),
    "PreferNoSchedule while there is a choice": (
        [node_pool("shy", *ARM, template={"taints": [taint("x", "PreferNoSchedule")]}), M5, pod("p")],
        ARCH,
        {"amd64": 1},
    ),
    "and not when there is none": (
        [node_pool(template={"taints": [taint("x", "PreferNoSchedule")]}), pod("p")],
        ARCH,
        {"arm64": 1},
    ),
    "ScheduleAnyway spreads": (
        [POOL, tiny("web", 6, **spreads(spread("web", when="ScheduleAnyway")))],
        ZONE,
        {A: 2, B: 2, C: 2},
    ),
    "ScheduleAnyway gives way": (
        [POOL, tiny("web", 2, **spreads(spread("web", "rack", when="ScheduleAnyway")))],
        ARCH,
        {"arm64": 2},
    ),
    "preferred anti-affinity gives way": (
        [node_pool("ab", zones(A)), tiny("web", 3, **affinity(prefer_away=[(1, term("web", ZONE))]))],
        ZONE,
        {A: 3},
    ),
    "preferred affinity waits for its target": (
        [
            POOL,
            tiny("db", 1, nodeSelector={ZONE: C}),
            deployment("web", 2, **affinity(prefer_near=[(1, term("db", ZONE))])),
        ],
        ZONE,
        {C: 3},
    ),
    # Spread
    "a spread over zones": ([POOL, tiny("web", 9, **spreads(spread("web")))], ZONE, {A: 3, B: 3, C: 3}),
    "counts running pods": (
        [
            POOL,
            node("n", cpu="200m"),
            running("x", "n", "web"),
            running("y", "n", "web"),
            tiny("web", 6, **spreads(spread("web"))),
        ],
        ZONE,
        {B: 2, C: 2},
    ),
    "returns to a host between new nodes": (
        [POOL, node("n"), tiny("web", 6, **spreads(spread("web")))],
        ZONE,
        {"n": 2, B: 2, C: 2},
    ),
    "only over the zones that it selects": (
        [POOL, tiny("web", 4, **spreads(spread("web")), **affinity(nodes=[[zones(A, B)]]))],
        ZONE,
        {A: 2, B: 2},
    ),
    "over the zones of all its terms": (
        [POOL, tiny("web", 4, **spreads(spread("web")), **affinity(nodes=[[zones(A)], [zones(C)]]))],
        ZONE,
        {A: 2, C: 2},
    ),
    "nodeAffinityPolicy Ignore sees other zones": (
        [
            POOL,
            node("n", B),
            tiny("web", 3, nodeSelector={ZONE: A}, **spreads(spread("web", nodeAffinityPolicy="Ignore"))),
        ],
        ZONE,
        {A: 1, None: 2},
    ),
    "a tainted node is a domain": (
        [node_pool("a", zones(A)), node("n", B, taints=[taint("x")]), tiny("web", 3, **spreads(spread("web")))],
        ZONE,
        {A: 1, None: 2},
    ),
    "unless nodeTaintsPolicy is Honor": (
        [
            node_pool("a", zones(A)),
            node("n", B, taints=[taint("x")]),
            tiny("web", 3, **spreads(spread("web", nodeTaintsPolicy="Honor"))),
        ],
        ZONE,
        {A: 3},
    ),
    "minDomains": (
        [node_pool("ab", zones(A, B)), tiny("web", 5, **spreads(spread("web", skew=2, minDomains=3)))],
        ZONE,
        {A: 2, B: 2, None: 1},
    ),
    "matchLabelKeys": (
        [
            node_pool("a", zones(A)),
            node("n", B, cpu="0"),
            *(
                pod(f"p{v}", labels={"app": "web", "v": v}, **spreads(spread("web", matchLabelKeys=["v"])))
                for v in "123"
            ),
        ],
        ZONE,
        {A: 3},
    ),
    "over a pool's own label": (
        [node_pool("r", require("rack", "In", "1", "2")), tiny("web", 4, **spreads(spread("web", "rack")))],
        "rack",
        {"1": 2, "2": 2},
    ),
    "a node without the key takes none": ([node("n", None), tiny("web", 1, **spreads(spread("web")))], ZONE, {None: 1}),
    "over hosts, with none to buy": (
        [node("m"), node("n"), tiny("web", 6, **spreads(spread("web", HOST)))],
        ZONE,
        {"m": 3, "n": 3},
    ),
    # A zone in which the pod can get no node is no domain
    "a zone behind a taint": (
        [
            node_pool("ab", zones(A, B)),
            node_pool("c", zones(C), template={"taints": [taint("x")]}),
            tiny("web", 6, **spreads(spread("web"))),
        ],
        ZONE,
        {A: 3, B: 3},
    ),
    "a zone of the wrong architecture": (
        [
            node_pool("ab", zones(A, B)),
            node_pool("c", zones(C), *ARM),
            tiny("web", 6, nodeSelector={ARCH: "amd64"}, **spreads(spread("web"))),
        ],
        ZONE,
        {A: 3, B: 3},
    ),
    "a zone of small types": (
        [
            node_pool("ab", zones(A, B)),
            node_pool("c", zones(C), types("m5.large")),
            deployment("web", 6, "3", **spreads(spread("web"))),
        ],
        ZONE,
        {A: 3, B: 3},
    ),
    "a zone whose pool is at its limit": (
        [
            node_pool("ab", zones(A, B)),
            node_pool("c", zones(C), limits={"cpu": "0"}),
            tiny("web", 6, **spreads(spread("web"))),
        ],
        ZONE,
        {A: 3, B: 3},
    ),
    "a spread picks no zone that affinity forbids": (
        [
            POOL,
            node("n", C, cpu="100m"),
            running("db", "n", "db"),
            tiny("web", 2, **spreads(spread("web", skew=2)), **affinity(near=[term("db", ZONE)])),
        ],
        ZONE,
        {C: 2},
    ),
    # Affinity
    "zonal anti-affinity, all in one pass": (
        [POOL, tiny("web", 4, **affinity(away=[term("web", ZONE)]))],
        ZONE,
        {A: 1, B: 1, C: 1, None: 1},
    ),
    "a running pod's anti-affinity": (
        [
            node_pool("ab", zones(A, B)),
            node("n"),
            running("x", "n", "db", **affinity(away=[term("web", ZONE)])),
            tiny("web", 2),
        ],
        ZONE,
        {B: 2},
    ),
    "in its own namespace alone": (
        [node("n"), running("x", "n", "db", **affinity(away=[term("web", namespaces=["other"])])), tiny("web", 1)],
        ZONE,
        {"n": 1},
    ),
    "or in those that it selects": (
        [node("n"), running("x", "n", "db", **affinity(away=[term("web", namespaceSelector={})])), tiny("web", 1)],
        ZONE,
        {None: 1},
    ),
    "affinity to a host's pod": (
        [POOL, node("m"), node("n"), running("x", "n", "db"), tiny("web", 2, **affinity(near=[term("db")]))],
        ZONE,
        {"n": 2},
    ),
    "affinity to nothing": ([POOL, tiny("web", 2, **affinity(near=[term("db", ZONE)]))], ZONE, {None: 2}),
    "one pod must match all its terms": (
        [
            node("n"),
            running("x", "n", "db"),
            running("y", "n", "cache"),
            tiny("web", 1, **affinity(near=[term("db"), term("cache")])),
        ],
        ZONE,
        {None: 1},
    ),
    "affinity to a DaemonSet": (
        [POOL, daemon_set("d", nodeSelector={ARCH: "amd64"}), tiny("web", 2, **affinity(near=[term("d")]))],
        ARCH,
        {"amd64": 2},
    ),
    "anti-affinity to a DaemonSet": (
        [POOL, daemon_set("d", nodeSelector={ARCH: "arm64"}), tiny("web", 2, **affinity(away=[term("d")]))],
        ARCH,
        {"amd64": 2},
    ),
    # Ports and volumes
    "a port taken on a host": (
        [LARGE, node("n"), with_port(running("x", "n", "x"), 80), with_port(pod("p"), 80)],
        TYPE,
        {"m5.large": 1},
    ),
    "by another protocol": (
        [node("n"), with_port(running("x", "n", "x"), 80, protocol="UDP"), with_port(pod("p"), 80)],
        TYPE,
        {"n": 1},
    ),
    "on another address": (
        [
            node("n"),
            with_port(running("x", "n", "x"), 80, hostIP="10.0.0.1"),
            with_port(pod("p"), 80, hostIP="10.0.0.2"),
        ],
        TYPE,
        {"n": 1},
    ),
    "by a DaemonSet": (
        [POOL, with_port(daemon_set("d", nodeSelector={ARCH: "arm64"}), 80), with_port(pod("p"), 80)],
        ARCH,
        {"amd64": 1},
    ),
    "a volume's zone": ([POOL, node("n"), *bound_volume("v", C), pod("p", **mounting("v"))], ZONE, {C: 1}),
    "the zone that two volumes share": (
        [POOL, *bound_volume("v", A, C), *bound_volume("w", B, C), pod("p", **mounting("v", "w"))],
        ZONE,
        {C: 1},
    ),
    "a class's zone": (
        [POOL, storage_class("s", B), claim("v", storageClassName="s"), pod("p", **mounting("v"))],
        ZONE,
        {B: 1},
    ),
    "a missing claim": ([POOL, node("n"), pod("p", **mounting("v"))], ZONE, {None: 1}),
    "a host's attach limit": (
        [
            LARGE,
            node("n"),
            attach_limit("n", 2),
            *(m for v in "xyz" for m in (*bound_volume(v), pod(v, **mounting(v)))),
        ],
        TYPE,
        {"n": 2, "m5.large": 1},
    ),
    "counts a shared volume once": (
        [node("n"), attach_limit("n", 1), *bound_volume("v"), tiny("web", 3, **mounting("v"))],
        TYPE,
        {"n": 3},
    ),
    "resource claims": (
        [POOL, node("n"), pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])],
        TYPE,
        {None: 1},
    ),
}


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize(("manifests", "label", "expected"), WHERE.values(), ids=list(WHERE))
def test_where_pods_go(manifests, label, expected, packer):
    assert placed_by(planned(*manifests, PACKER=packer), label) == Counter(expected)


def stateful(replicas, class_name):
    found = workload("StatefulSet", "db", replicas, "10m", "10Mi")
    found["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {"storageClassName": class_name}}]
    return found


def families(least):
    return node_pool("default", require(AWS + "family", "Exists", minValues=least))


SHARING = {  # manifests, and the fewest and the most pods that a new node holds
    "anti-affinity": ([POOL, tiny("web", 4, **affinity(away=[term("web")]))], (1, 1)),
    "anti-affinity of the other pod": (
        [POOL, tiny("db", 1, **affinity(away=[term("web")])), deployment("web", 1)],
        (1, 1),
    ),
    "preferred anti-affinity": ([POOL, tiny("web", 4, **affinity(prefer_away=[(1, term("web"))]))], (1, 1)),
    "a spread over hosts": ([POOL, tiny("web", 6, **spreads(spread("web", HOST, 2)))], (2, 2)),
    "a host port": ([POOL, with_port(tiny("web", 3), 80)], (1, 1)),
    "affinity to itself": ([POOL, deployment("web", 20, **affinity(near=[term("web")]))], (20, 20)),
    "one of each": (
        [
            POOL,
            tiny("db", 3, **affinity(away=[term("db")])),
            deployment("web", 3, **affinity(near=[term("db")], away=[term("web")])),
        ],
        (2, 2),
    ),
    "25 EBS volumes to a node": ([node_pool("d", types("m5.xlarge")), storage_class("s"), stateful(50, "s")], (25, 25)),
    # Only g5.48xlarge and m5.24xlarge have more than 64 vCPUs, so a third family caps a node at m6g.16xlarge.
    "minValues stops a node growing": ([families(3), deployment("web", 4, "30")], (1, 2)),
}


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize(("manifests", "bounds"), SHARING.values(), ids=list(SHARING))
def test_pods_to_a_node(manifests, bounds, packer):
    plan = planned(*manifests, PACKER=packer)
    assert not plan.unplaced
    assert all(bounds[0] <= len(node.pods) <= bounds[1] for node in plan.nodes)


AMD = affinity(prefer_nodes=[(1, [require(ARCH, "In", "amd64")])])
SETTINGS = {  # settings, manifests, and the one node's type and price
    "preferences ignored": ({"PREFERENCE_POLICY": "Ignore"}, [POOL, pod("p", **AMD)], ("m6g.large", 77_000)),
    "minValues at best effort": (
        {"MIN_VALUES_POLICY": "BestEffort"},
        [families(3), pod("p", "70")],
        ("m5.24xlarge", 4_608_000),
    ),
    "an overlay's discount": (
        OVERLAYS,
        [POOL, overlay(types("m5.large"), priceAdjustment="-50%"), pod("p")],
        ("m5.large", 48_000),
    ),
    "only with its gate": (
        {},
        [POOL, overlay(types("m5.large"), priceAdjustment="-50%"), pod("p")],
        ("m6g.large", 77_000),
    ),
    "an overlay's resource": (
        OVERLAYS,
        [
            POOL,
            overlay(types("m5.xlarge"), capacity={"a.io/fuse": "2"}),
            deployment("web", 2, requests={"a.io/fuse": "1"}),
        ],
        ("m5.xlarge", 192_000),
    ),
    "a cap on cost": ({"MAX_COST_PER_HOUR": "0.1"}, [LARGE, deployment("web", 3)], ("m5.large", 96_000)),
}


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize(("settings", "manifests", "expected"), SETTINGS.values(), ids=list(SETTINGS))
def test_settings(settings, manifests, expected, packer):
    plan = planned(*manifests, PACKER=packer, **settings)
    assert [(node.machine.instance_type, node.machine.price) for node in plan.nodes] == [expected]


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, {"spot": 4}),
        ({"nodeSelector": {CAPACITY: "on-demand"}}, {"on-demand": 4}),
        (spreads(spread("web", CAPACITY)), {"spot": 2, "on-demand": 2}),
    ],
)
def test_capacity_types(spec, expected, packer):
    plan = planned(POOL, tiny("web", 4, **spec), catalog=catalog_of("m5", spot=True), PACKER=packer)
    assert placed_by(plan, CAPACITY) == expected


@pytest.mark.parametrize(("packer", "expected"), [("optimal", ["g5.xlarge"] * 2), ("first-fit", ["g5.12xlarge"])])
def test_only_first_fit_grows_a_node_whatever_the_price(packer, expected):
    plan = planned(POOL, deployment("train", 2, requests=GPU), PACKER=packer)
    assert [node.machine.instance_type for node in plan.nodes] == expected


@pytest.mark.parametrize(("packer", "expected"), [("optimal", {"n": 1}), ("first-fit", {"amd64": 1})])
def test_only_first_fit_buys_for_a_preference_beside_free_room(packer, expected):
    assert placed_by(planned(POOL, node("n"), pod("p", **AMD), PACKER=packer), ARCH) == expected


@pytest.mark.parametrize("packer", PACKERS)
def test_workloads_that_shun_each_others_zones_all_get_one(packer):
    apart = [tiny(app, 5, **affinity(away=[term(other, ZONE) for other in "xyz" if other != app])) for app in "xyz"]
    plan = planned(POOL, *apart, PACKER=packer)
    assert sorted(item for app in "xyz" for item in placed_by(plan, ZONE, app).items()) == [(A, 5), (B, 5), (C, 5)]


@pytest.mark.parametrize("packer", PACKERS)
def test_a_node_bought_for_others_is_a_domain_too(packer):
    """kube-scheduler will see the tainted node in the third zone, and hold the spread to one pod a zone."""
    pools = node_pool("ab", zones(A, B)), node_pool("c", zones(C), template={"taints": [taint("x")]})
    other = tiny("job", 1, nodeSelector={ZONE: C}, tolerations=tolerate("x"))
    plan = planned(*pools, other, deployment("web", 20, **spreads(spread("web"))), PACKER=packer)
    assert placed_by(plan, ZONE, "web") == {A: 1, B: 1, None: 18}
    assert [node.machine.instance_type for node in plan.nodes if node.pool == "ab"] == ["m6g.large"] * 2


def test_a_pool_with_one_node_left_fills_it_before_the_next_pool_is_asked():
    first = node_pool("first", require(AWS + "family", "In", "m5"), weight=5, limits={"nodes": "1"})
    plan = planned(first, node_pool("next", *ARM), deployment("web", 300))
    assert placed_by(plan, ARCH) == {"amd64": 95, "arm64": 205}  # an m5.24xlarge has 95.69 CPU for pods


def test_nodes_that_may_go_anywhere_share_out_the_zones():
    plan = planned(LARGE, node("n", A, cpu="0"), deployment("web", 5))
    assert placed_by(plan, ZONE) == {A: 1, B: 2, C: 2}
