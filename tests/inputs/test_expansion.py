import pytest

from dunnage.schema.pods import Pod
from dunnage.schema.storage import PersistentVolumeClaim
from dunnage.schema.workloads import DaemonSet
from support.clusters import cluster_of
from support.manifests import daemon_set, deployment, manifest, pod, pod_spec, workload

WEB = {"app": "web"}


def job(status=None, **spec):
    return manifest("batch/v1", "Job", "j", {"template": {"spec": pod_spec()}, **spec}) | {"status": status}


def owned(body, kind, name):
    return body | {"metadata": body["metadata"] | {"ownerReferences": [{"kind": kind, "name": name}]}}


def elsewhere(body):
    return body | {"metadata": body["metadata"] | {"namespace": "other"}}


PENDING = {
    "one replica by default": ([deployment("web", None)], ["web-0"]),
    "none": ([deployment("web", 0)], []),
    "pods of the input count": ([deployment("web", 3), pod("web-1", labels=WEB, nodeName="n")], ["web-0", "web-2"]),
    "more of them than replicas": ([deployment("web", 1), *(pod(n, labels=WEB) for n in "ab")], ["a", "b"]),
    "a stranger only takes its name": ([deployment("web", 2), pod("web-0", nodeName="n")], ["web-1", "web-2"]),
    "so does a finished pod": (
        [deployment("web", 1), pod("web-0", labels=WEB) | {"status": {"phase": "Failed"}}],
        ["web-1"],
    ),
    "another namespace's do not": (
        [deployment("web", 1), elsewhere(pod("web-0", labels=WEB, nodeName="n"))],
        ["web-0"],
    ),
    "two kinds of one name": ([deployment("web", 1), workload("StatefulSet", "web", 1)], ["web-0", "web-1"]),
    "a Deployment's ReplicaSet": (
        [owned(workload("ReplicaSet", "web-5d8", 2), "Deployment", "web"), deployment("web", 1)],
        ["web-0"],
    ),
    "one whose Deployment is absent": ([owned(workload("ReplicaSet", "rs", 1), "Deployment", "web")], ["rs-0"]),
    "daemons need no node": ([daemon_set("d"), owned(pod("d-x"), "DaemonSet", "d")], []),
    "a Job": ([job()], ["j-0"]),
    "its parallelism": ([job(parallelism=2, completions=9)], ["j-0", "j-1"]),
    "its completions left": ([job({"succeeded": 8}, parallelism=5, completions=9)], ["j-0"]),
    "its running pods": ([job(parallelism=2), pod("x", labels={"job-name": "j"}, nodeName="n")], ["j-0"]),
    "a suspended Job": ([job(suspend=True)], []),
    "a failed Job": ([job({"conditions": [{"type": "Failed", "status": "True"}]})], []),
}


@pytest.mark.parametrize(("manifests", "names"), PENDING.values(), ids=list(PENDING))
def test_pending_pods(manifests, names):
    assert sorted(cluster_of(*manifests).state.waits) == [f"default/{name}" for name in names]


def test_each_pod_of_a_stateful_set_has_its_own_claims():
    body = workload("StatefulSet", "db", 2)
    body["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "gp3"}}]
    cluster = cluster_of(body, manifest("v1", "PersistentVolumeClaim", "data-db-0", {"volumeName": "v"}))
    assert [each.volumes for each in cluster.all(Pod).values()] == [("data-db-0",), ("data-db-1",)]
    assert list(cluster.all(PersistentVolumeClaim).values()) == [
        PersistentVolumeClaim("data-db-0", "default", volume="v"),
        PersistentVolumeClaim("data-db-1", "default", "gp3"),
    ]


LIMITS = manifest("v1", "LimitRange", "l", {"limits": [{"type": "Container", "defaultRequest": {"cpu": "300m"}}]})
BARE = {"containers": [{"name": "a"}, {"name": "b"}]}
DEFAULTED = {
    "each container of a pod": (pod("p", **BARE), 600),
    "of a template": (deployment("d", 1, **BARE), 600),
    "an init container": (pod("p", cpu="100m", initContainers=[{"name": "i"}]), 300),
    "not one with a request": (pod("p", cpu="0"), 0),
    "nor one with a limit": (pod("p", containers=[{"resources": {"limits": {"cpu": 2}}}]), 2000),
    "nor another namespace": (elsewhere(pod("p", **BARE)), 0),
    "nor a pod admitted before": (
        pod("p", **BARE) | {"metadata": {"name": "p", "creationTimestamp": "2026-01-01T00:00:00Z"}},
        0,
    ),
}


@pytest.mark.parametrize(("body", "millicores"), DEFAULTED.values(), ids=list(DEFAULTED))
def test_a_limit_range_gives_defaults_to(body, millicores):
    (found,) = cluster_of(body, LIMITS).all(Pod).values()
    assert found.shape.requests.get("cpu", 0) == millicores


def test_a_limit_range_sizes_daemons_too():
    assert cluster_of(daemon_set("d", **BARE), LIMITS).all(DaemonSet)["default/d"].template.requests["cpu"] == 600
