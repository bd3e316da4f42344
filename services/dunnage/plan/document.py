"""A plan as JSON."""

from typing import Any

from dunnage.plan.answer import Answer
from dunnage.scheduling.wording import describe
from dunnage.schema.provisioning import PodUnschedulable
from dunnage.schema.reasons import PoolVerdict
from dunnage.schema.units import DOLLAR


def document(answer: Answer, solve_seconds: float, warnings: list[str]) -> dict[str, Any]:
    current = {"currentCostPerHour": answer.replaced.cost / DOLLAR} if answer.replaced else {}
    return {
        "nodes": [
            {
                "name": name,
                "nodePool": node.pool,
                "instanceType": node.machine.instance_type,
                "zone": node.machine.zone,
                "capacityType": node.machine.capacity_type,
                "pricePerHour": node.machine.price / DOLLAR,
                "pods": sorted(pod.key for pod in node.pods),
            }
            for name, node in answer.nodes.items()
        ],
        "existing": {name: sorted(pod.key for pod in pods) for name, pods in answer.existing.items() if pods},
        "unschedulable": _unschedulable(answer.unschedulable),
        "costPerHour": answer.cost / DOLLAR,
        **current,
        "solveSeconds": round(solve_seconds, 6),
        "warnings": warnings,
    }


def _unschedulable(verdicts: list[PodUnschedulable]) -> list[dict[str, Any]]:
    # A workload's pods share one tuple of verdicts, which is worded once.
    pools = {id(verdict.pools): verdict.pools for verdict in verdicts}
    worded = {identity: [_pool(each) for each in shared] for identity, shared in pools.items()}
    return [{"pod": verdict.pod, "reason": verdict.reason, "pools": worded[id(verdict.pools)]} for verdict in verdicts]


def _pool(verdict: PoolVerdict) -> dict[str, Any]:
    return {
        "nodePool": verdict.node_pool,
        "requirements": verdict.requirements,
        "fits": verdict.fits,
        "offering": verdict.offering,
        "reason": describe(verdict),
    }
