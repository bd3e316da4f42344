"""The simulated cloud has no images, yet a change of the pinned one is the commonest drift."""

import pytest

from support.disruption import node, play, pool, running
from support.manifests import deployment, manifest, scenario

OLD, NEW = [{"id": "ami-1"}, {"id": "ami-2"}], [{"id": "ami-3"}]
FLEETS = {"bought": [deployment("web", 1)], "adopted": [node("a", "m5.large"), *running("web", {"a": 1})]}
CHANGES = {"other terms": (NEW, ["AMIDrift"]), "the same in another order": (OLD[::-1], [])}


def node_class(terms):
    return manifest(
        "karpenter.k8s.aws/v1", "EC2NodeClass", "default", {"amiFamily": "AL2023", "amiSelectorTerms": terms}
    )


@pytest.mark.parametrize("fleet", FLEETS.values(), ids=list(FLEETS))
@pytest.mark.parametrize(("terms", "causes"), CHANGES.values(), ids=list(CHANGES))
def test_a_node_drifts_once_when_its_class_selects_another_image(fleet, terms, causes):
    run = play(pool(), node_class(OLD), *fleet, scenario("10m", {"at": "2m", "apply": [node_class(terms)]}))
    assert [event.data.detail for event in run.of("disruption.decided")] == causes
    assert run.fleet == ["m5.large"]
