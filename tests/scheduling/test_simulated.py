"""Plans carried out in the simulator, where the binder has the last word."""

from collections import Counter
from random import Random

import pytest

from support.manifests import deployment, node_pool, pod, scenario
from support.scheduling import HOST, PACKERS, ZONE, A, B, C, affinity, catalog_of, spread, spreads, term
from support.simulate import simulate

POOL = node_pool(disruption={"consolidateAfter": "Never"})


def run(*manifests, **settings):
    return simulate(POOL, *manifests, settings=settings, catalog=catalog_of("m5"))


def pods_by_zone(result):
    return Counter(node["zone"] for node in result.summary["nodes"] for _ in node["pods"])


def test_spreads_that_count_each_others_pods_are_all_bound_at_once():
    rng = Random(3)
    pods = [
        pod(
            f"p{i}",
            rng.choice(["100m", "1"]),
            labels={"app": rng.choice("abc")},
            **spreads(spread(rng.choice("abc"), rng.choice([ZONE, ZONE, HOST]))),
        )
        for i in range(90)
    ]
    result = run(*pods, scenario("2m"))
    assert result.summary["pendingAtEnd"] == 0
    assert {event.data.reason for event in result.of("claim.released")} == {"Bound"}


@pytest.mark.parametrize("packer", PACKERS)
def test_zonal_anti_affinity_takes_one_batch(packer):
    result = run(deployment("web", 3, **affinity(away=[term("web", ZONE)])), scenario("2m"), PACKER=packer)
    assert pods_by_zone(result) == {A: 1, B: 1, C: 1}
    assert len({event.time for event in result.of("claim.created")}) == 1


@pytest.mark.parametrize("packer", PACKERS)
def test_a_spread_carries_on_without_a_zone_that_is_out(packer):
    outage = {"at": "0s", "outage": {"zones": [C]}}
    result = run(
        deployment("web", 6, **spreads(spread("web"), spread("web", HOST))), scenario("3m", outage), PACKER=packer
    )
    assert pods_by_zone(result) == {A: 3, B: 3}
