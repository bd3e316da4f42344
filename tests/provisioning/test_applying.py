"""What an object keeps when it is applied again."""

import pytest

from support.manifests import scenario, workload
from support.sim import bare_node, scale
from support.simulate import simulate

REPLICAS = {  # in the first manifest and in the second, scaled to 5 in between; then what kubectl apply leaves
    "left out of both, they stay": (None, None, 5),
    "given again, they are reset": (2, 2, 2),
    "given at last, they are set": (None, 3, 3),
    "taken out, they return to the default": (2, None, 1),
}


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
@pytest.mark.parametrize(("first", "second", "left"), REPLICAS.values(), ids=list(REPLICAS))
def test_replicas(kind, first, second, left):
    steps = scale("1s", 5, f"{kind.lower()}/web"), {"at": "2s", "apply": [workload(kind, "web", second)]}
    run = simulate(bare_node(), workload(kind, "web", first), scenario("1m", *steps))
    assert len(run.cluster.pods.by_key) == left
