"""The HPA reader against a real API server: the same defaults, the same conversion to v1, the same refusals."""

from urllib.error import HTTPError

import pytest

from dunnage.schema.errors import InputError
from support.clusters import payloads_of
from support.control_plane import ControlPlane
from support.hpas import external, hpa, object_metric, pods_metric, policy, resource

pytestmark = pytest.mark.cluster

PATH = "/apis/autoscaling/{}/namespaces/default/horizontalpodautoscalers"
EVERY_SOURCE = [
    resource("memory", average="1Gi"),
    resource(container="app", utilization=9),
    pods_metric("rps", "0.5"),
    object_metric("hits", average="5"),
    object_metric("hits", value="5"),
    external("depth", {"queue": "a"}, value="7"),
    external("depth", average="7"),
    resource(utilization=40),
]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), controllers=False) as plane:
        yield plane


ACCEPTED = [
    hpa(name="bare"),
    hpa(*EVERY_SOURCE, name="every-source", minReplicas=3),
    hpa(name="policies", behavior={"scaleDown": {"policies": [policy("Pods", 1)], "selectPolicy": "Min"}}),
    hpa(name="window", behavior={"scaleDown": {"stabilizationWindowSeconds": 3600}}),
]


@pytest.mark.parametrize("manifest", ACCEPTED, ids=lambda manifest: manifest["metadata"]["name"])
def test_what_the_server_serves_reads_as_what_it_was_given(plane, manifest):
    plane.request("POST", PATH.format("v2"), manifest)
    for version in ("v2", "v1"):
        served = plane.request("GET", f"{PATH.format(version)}/{manifest['metadata']['name']}")
        assert payloads_of(served) == payloads_of(manifest), version


REFUSED = {
    "an empty range": hpa(minReplicas=5, maxReplicas=2),
    "a target of zero": hpa(resource(utilization=0)),
    "a resource's Value": hpa(resource(value="1")),
    "no policies": hpa(behavior={"scaleUp": {"policies": []}}),
    "a long period": hpa(behavior={"scaleUp": {"policies": [policy("Pods", 1, 1801)]}}),
    "a long window": hpa(behavior={"scaleUp": {"stabilizationWindowSeconds": 3601}}),
}


@pytest.mark.parametrize("manifest", REFUSED.values(), ids=list(REFUSED))
def test_both_refuse(plane, manifest):
    with pytest.raises(HTTPError, match="422"):
        plane.request("POST", PATH.format("v2"), manifest)
    with pytest.raises(InputError):
        payloads_of(manifest)
