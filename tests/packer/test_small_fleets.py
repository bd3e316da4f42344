"""Fleets of a few nodes, where rounding matters most, cost no more than a packing worked out on paper."""

import pytest

from support.manifests import ON_DEMAND, deployment, node_pool, scenario, types
from support.simulate import simulate

ZONAL = {
    "maxSkew": 1,
    "topologyKey": "topology.kubernetes.io/zone",
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": {"app": "web"}},
}
C6A = ["c6a.large", "c6a.xlarge", *(f"c6a.{size}xlarge" for size in (2, 4, 8, 12, 16, 24, 32, 48))]
FLEETS = {  # the types, the workloads, and the price of the packing on paper
    # 207 CPUs: 63 on each of three 16xlarge, 15 on a 4xlarge and 3 on an xlarge.
    "no pattern is wanted a whole time": (
        C6A,
        [deployment("web", 59, "3", "4Gi"), deployment("jobs", 30, "1", "512Mi")],
        3 * 2.448 + 0.612 + 0.153,
    ),
    # 39.5 CPUs: 7.5 on each of five 2xlarge, and 1.5 and 0.5 on two large.
    "pods are tied to three zones": (
        ["m5.large", "m5.4xlarge", "c5.large", "c5.2xlarge", "c5.9xlarge"],
        [deployment("web", 18, "1", "1Gi", topologySpreadConstraints=[ZONAL]), deployment("jobs", 43, "500m", "512Mi")],
        5 * 0.34 + 2 * 0.085,
    ),
}


@pytest.mark.parametrize(("names", "workloads", "on_paper"), FLEETS.values(), ids=list(FLEETS))
def test_the_first_fleet_is_near_the_cheapest(names, workloads, on_paper):
    pool = node_pool("default", ON_DEMAND, types(*names), disruption={"consolidateAfter": "Never"})
    summary = simulate(pool, *workloads, scenario("2m")).summary
    assert summary["pendingAtEnd"] == 0 and summary["costPerHourAtEnd"] <= on_paper * 1.05
