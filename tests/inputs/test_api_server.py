"""We stand in for the API server, so a real one is the judge of our defaults and refusals."""

import json

import pytest

from dunnage.manifests.compact import compact
from dunnage.manifests.load import load
from dunnage.schema.pods import Pod
from support.clusters import cluster_of
from support.control_plane import ControlPlane
from support.manifests import deployment, manifest, pod, workload

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), controllers=False) as started:
        started.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
        yield started


def container(name="app", **resources):
    return {"name": name, "image": "app", "resources": resources}


ON_HOST = {"hostNetwork": True, "containers": [container() | {"ports": [{"containerPort": 80}]}]}
TERM = {"topologyKey": "a", "labelSelector": {}, "matchLabelKeys": ["app"], "mismatchLabelKeys": ["team"]}
SPECS = {
    "limits alone": {"containers": [container(limits={"cpu": "1.5", "memory": "1e9", "nvidia.com/gpu": 1})]},
    "a request of zero": {"containers": [container(requests={"cpu": 0}, limits={"cpu": 1})]},
    "rounding": {"containers": [container(requests={"cpu": "0.0001", "memory": "0.1Gi"})]},
    "the pod's limit": {
        "resources": {"limits": {"cpu": 4, "memory": "2Gi"}},
        "containers": [container(requests={"cpu": 1})],
    },
    "a sidecar": {"initContainers": [container("side", limits={"cpu": 2}) | {"restartPolicy": "Always"}]},
    "the host's network": ON_HOST,
    "label keys": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}}},
    "a system priority": {"priorityClassName": "system-cluster-critical"},
    "a negative grace period": {"terminationGracePeriodSeconds": -5},
}
LIMITS = {
    "default": {"default": {"cpu": "700m"}, "defaultRequest": {"memory": "1Gi"}},
    "bounds": {"max": {"cpu": "2"}, "min": {"memory": "1Mi"}},
}


def assert_defaulted_alike(plane, body, *others):
    served = json.loads(plane.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", stdin=json.dumps(body)))
    theirs = compact(served, live=True).payloads[0].shape
    (ours,) = (each.shape for each in cluster_of(body, *others).all(Pod).values())
    for attribute in ("requests", "containers", "host_ports", "anti_affinities", "priority", "grace_seconds"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)


@pytest.mark.parametrize("spec", SPECS.values(), ids=list(SPECS))
def test_defaults(plane, spec):
    assert_defaulted_alike(plane, pod("p", labels={"app": "web", "team": "a"}, **spec))


@pytest.mark.parametrize("namespace", LIMITS)
def test_limit_range_defaults(plane, namespace):
    namespace, limit = f"limits-{namespace}", LIMITS[namespace]
    limits = manifest("v1", "LimitRange", "l", {"limits": [{"type": "Container", **limit}]}, namespace=namespace)
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": namespace}}
    plane.apply(manifest("v1", "Namespace", namespace), account, limits)
    spec = {"containers": [container(), container("b", limits={"cpu": 1})], "initContainers": [container("i")]}
    assert_defaulted_alike(plane, manifest("v1", "Pod", "p", spec, namespace=namespace), limits)


def test_a_dump_has_no_field_that_we_do_not_know(plane, tmp_path):
    job = manifest(
        "batch/v1", "Job", "j", {"template": {"spec": {"containers": [container()], "restartPolicy": "Never"}}}
    )
    others = [workload(kind, "w", None) for kind in ("StatefulSet", "DaemonSet", "ReplicaSet")]
    plane.apply(pod("p"), deployment("d", 2), job, *others)
    found = []
    for form in ("yaml", "json"):
        (tmp_path / f"dump.{form}").write_text(
            plane.kubectl("get", "all,ns,sa,cm", "-A", "-o", form, "--show-managed-fields")
        )
        found.append(load([tmp_path / f"dump.{form}"]))
    assert found[0] == found[1]
    assert found[0].warnings == []
    assert {each.KIND for each in found[0].payloads} >= {"pod", "deployment", "job", "statefulset", "daemonset"}
