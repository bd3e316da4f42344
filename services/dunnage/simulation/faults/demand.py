"""A small, busy cluster for one seed: workloads that grow and shrink, outages, interruptions and a drift."""

import random
from dataclasses import dataclass
from typing import Any

Manifest = dict[str, Any]

SECONDS = 600
TYPES = [f"{family}.{size}" for family in ("c6i", "m6i", "r6i") for size in ("large", "xlarge", "2xlarge")]
TOO_LARGE = "default/too-large"
GUARDED, GUARDED_MINIMUM = "deployment/default/guarded", 2


@dataclass(frozen=True)
class Demand:
    manifests: list[Manifest]
    settings: dict[str, str]
    budget: str  # of each pool: a count of nodes, or a percentage


def draw(chance: random.Random) -> Demand:
    budget = chance.choice(["1", "2", "30%"])
    spread = {
        "maxSkew": 1,
        "topologyKey": "topology.kubernetes.io/zone",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "spread"}},
    }
    pdb = {"minAvailable": GUARDED_MINIMUM, "selector": {"matchLabels": {"app": "guarded"}}}
    manifests = [
        _pool("preferred", 100, ["c6i"], budget),
        _pool("fallback", 10, ["m6i", "r6i"], budget),
        _workload("DaemonSet", "agent", None, "50m"),
        _workload("Deployment", "web", chance.randint(1, 12), chance.choice(["500m", "1500m", "3"])),
        _workload("Deployment", "spread", chance.randint(1, 6), "1", topologySpreadConstraints=[spread]),
        _workload("Deployment", "guarded", GUARDED_MINIMUM + 1, "700m"),
        _workload("StatefulSet", "store", chance.randint(0, 3), "1"),
        _manifest("policy/v1", "PodDisruptionBudget", "guarded", pdb),
        _manifest("v1", "Pod", TOO_LARGE.partition("/")[2], _pod_spec("500")),
        _scenario(chance, budget),
    ]
    return Demand(manifests, {"PACKER": chance.choice(["optimal", "first-fit"])}, budget)


def _scenario(chance: random.Random, budget: str) -> Manifest:
    def scale() -> Manifest:
        return {"workload": f"deployment/{chance.choice(['web', 'web', 'spread'])}", "replicas": chance.randint(0, 20)}

    outage = chance.choice([{"instanceTypes": ["c6i.*"]}, {"capacityTypes": ["spot"]}, {"zones": ["us-east-1a"]}])
    steps: list[Manifest] = [{"scale": scale()} for _ in range(chance.randint(3, 6))]
    steps += [{"outage": outage | {"for": f"{chance.randint(30, 200)}s"}}]
    steps += [{"interrupt": {"capacityType": "spot", "count": 1}}] * chance.randint(0, 2)
    steps += [{"apply": [_pool("preferred", 100, ["c6i"], budget, release="2")]}] * chance.randint(0, 1)
    timed = [{"at": f"{chance.randint(0, SECONDS * 2 // 3)}s", **step} for step in steps]
    spec = {"duration": "2h", "seed": chance.randint(1, 10**6), "cloud": {"spotDiscount": "60%"}, "steps": timed}
    return _manifest("dunnage.dev/v1", "Scenario", "faults", spec)


def _pool(name: str, weight: int, families: list[str], budget: str, release: str = "1") -> Manifest:
    requirements = [
        {"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": families},
        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot", "on-demand"]},
    ]
    node_class = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    template = {
        "metadata": {"labels": {"release": release}},
        "spec": {"requirements": requirements, "nodeClassRef": node_class},
    }
    disruption = {"consolidateAfter": "20s", "budgets": [{"nodes": budget}]}
    return _manifest(
        "karpenter.sh/v1", "NodePool", name, {"weight": weight, "template": template, "disruption": disruption}
    )


def _workload(kind: str, name: str, replicas: int | None, cpu: str, **pod: Any) -> Manifest:
    labels = {"app": name}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": _pod_spec(cpu) | pod},
    }
    return _manifest("apps/v1", kind, name, spec if replicas is None else {**spec, "replicas": replicas})


def _pod_spec(cpu: str) -> Manifest:
    return {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu, "memory": "256Mi"}}}]}


def _manifest(api_version: str, kind: str, name: str, spec: Manifest) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
