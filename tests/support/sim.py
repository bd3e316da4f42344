"""Manifests and questions that the simulator's tests share."""

from copy import deepcopy

from dunnage.schema.pods import Pod, PodBound
from support.manifests import ON_DEMAND, manifest, node_pool, pod_spec, types, workload

SMALL = node_pool("default", ON_DEMAND, types("m5.large"))  # one pod of 1 CPU a node, at $0.096/h


def bare_node(name="n1", cpu="64", zone="us-east-1a", labels=None, **spec):
    """A node of no pool."""
    room = {"cpu": cpu, "memory": "256Gi", "pods": "110"}
    node = manifest("v1", "Node", name, spec, labels={"topology.kubernetes.io/zone": zone, **(labels or {})})
    return node | {"status": {"capacity": room, "allocatable": room}}


def job(name, run_for, **spec):
    template = {"metadata": {"annotations": {"dunnage.dev/sim-run-for": run_for}}, "spec": pod_spec()}
    return manifest("batch/v1", "Job", name, {"template": template, **spec})


def budget(app, **spec):
    return manifest("policy/v1", "PodDisruptionBudget", app, {"selector": {"matchLabels": {"app": app}}, **spec})


def owned_by(document, kind, name):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}
    document["metadata"]["ownerReferences"] = [owner]
    return document


def new_image(document):
    changed = deepcopy(document)
    changed["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2"
    return changed


def database(mode, **storage_class):
    db = workload("StatefulSet", "db", 1)
    db["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "gp3"}}]
    gp3 = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "gp3"}}
    return db, gp3 | {"provisioner": "ebs.csi.aws.com", "volumeBindingMode": mode, **storage_class}


def applied(at, *manifests):
    return {"at": at, "apply": list(manifests)}


def scale(at, replicas, workload="deployment/web"):
    return {"at": at, "scale": {"workload": workload, "replicas": replicas}}


def names(run):
    return sorted(pod.name for pod in run.cluster.all(Pod).values())


def binds(run):
    return [(run.second(event), event.data.pod.partition("/")[2]) for event in run.of(PodBound)]


def removals(run, kind="pod"):
    deleted = [event for event in run.of("object.deleted") if event.data.kind == kind]
    return [(run.second(event), event.data.key.rpartition("/")[2]) for event in deleted]
