"""HPAs of each version, what is refused, and the replies of the metrics APIs."""

import json
from datetime import timedelta

import pytest

from dunnage.manifests.replies import sample_of
from dunnage.schema import codec
from dunnage.schema.samples import Readings
from support.clusters import payloads_of
from support.hpas import (
    NOW,
    ago,
    custom_values,
    evaluate,
    external,
    external_values,
    hpa,
    object_metric,
    pod_metrics,
    pods_metric,
    policy,
    resource,
    run_hpa,
    running,
)
from support.manifests import deployment

FRONT = {"kind": "Ingress", "name": "front"}
OLD_METRICS = [
    {"type": "Resource", "resource": {"name": "memory", "targetAverageValue": "1Gi"}},
    {
        "type": "ContainerResource",
        "containerResource": {"name": "cpu", "container": "a", "targetAverageUtilization": 9},
    },
    {"type": "Pods", "pods": {"metricName": "rps", "targetAverageValue": "10"}},
    {"type": "Object", "object": {"target": FRONT, "metricName": "hits", "targetValue": "0", "averageValue": "5"}},
    {
        "type": "External",
        "external": {"metricName": "depth", "metricSelector": {"matchLabels": {"q": "a"}}, "targetValue": "7"},
    },
]
METRICS = [
    resource("memory", average="1Gi"),
    resource(container="a", utilization=9),
    pods_metric("rps", "10"),
    object_metric("hits", average="5"),
    external("depth", {"q": "a"}, value="7"),
]
OLD_RULES = {"StabilizationWindowSeconds": None, "Policies": [{"Type": "Pods", "Value": 1, "PeriodSeconds": 60}]}
SERVED_AS_V1 = {
    "autoscaling.alpha.kubernetes.io/metrics": json.dumps(OLD_METRICS),
    "autoscaling.alpha.kubernetes.io/behavior": json.dumps({"ScaleDown": OLD_RULES}),
}
SAME = {
    "no metrics": (hpa(), hpa(resource(utilization=80), minReplicas=1)),
    "v1 with no target": (hpa(version="v1"), hpa(resource(utilization=80))),
    "v1": (hpa(version="v1", targetCPUUtilizationPercentage=40), hpa(resource(utilization=40))),
    "v2 served as v1": (
        hpa(version="v1", targetCPUUtilizationPercentage=40, annotations=SERVED_AS_V1),
        hpa(*METRICS, resource(utilization=40), behavior={"scaleDown": {"policies": [policy("Pods", 1)]}}),
    ),
    "v2beta1": (hpa(*OLD_METRICS, version="v2beta1"), hpa(*METRICS)),
    "v2beta2": (hpa(*METRICS, version="v2beta2"), hpa(*METRICS)),
}


@pytest.mark.parametrize(("given", "meant"), SAME.values(), ids=list(SAME))
def test_versions_and_defaults(given, meant):
    assert payloads_of(given) == payloads_of(meant)


TWO_FIGURES = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 5, "averageValue": "1"}}
REFUSED = [
    (hpa(maxReplicas=None), "HorizontalPodAutoscaler default/web: spec.maxReplicas: is required"),
    (hpa(minReplicas=5, maxReplicas=2), "spec.maxReplicas is 2: must be at least minReplicas, which is 5"),
    (hpa(minReplicas=0), "spec.minReplicas is 0: needs an Object or External metric"),
    (hpa({"type": "Cpu"}), "spec.metrics[0].type is 'Cpu': must be one of Resource"),
    (hpa({"type": "Pods"}), "spec.metrics[0].pods: is required"),
    (hpa(resource(utilization=0)), "target.averageUtilization is 0: must be greater than 0"),
    (hpa(resource(utilization="50%")), "target.averageUtilization is '50%': not a whole number"),
    (hpa(resource(value="1")), "needs averageUtilization or averageValue"),
    (hpa({"type": "Resource", "resource": TWO_FIGURES}), "may not have both"),
    (hpa(behavior={"scaleUp": {"policies": []}}), "must have a policy"),
    (
        hpa(behavior={"scaleUp": {"policies": [policy("Pods", 1, 1801)]}}),
        "periodSeconds is 1801: must be at most 1,800",
    ),
    (hpa(behavior={"scaleDown": {"tolerance": "-1"}}), "tolerance is '-1': must not be negative"),
    (hpa(annotations={"dunnage.dev/initial-readiness-delay": "30"}), "initial-readiness-delay is '30': not a duration"),
    (hpa(version="v1", annotations=dict.fromkeys(SERVED_AS_V1, "{")), "not JSON"),
    (pod_metrics("p", cpu="lots"), "PodMetrics default/p: containers[0].usage.cpu is 'lots': not a quantity"),
    (pod_metrics("p") | {"timestamp": "noon"}, "timestamp is 'noon'"),
    (external_values("depth", "NaN"), "items[0].value is 'NaN': not a quantity"),
]


@pytest.mark.parametrize(("manifest", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_bad_input_is_refused(manifest, message):
    result = run_hpa(manifest)
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (hpa(behaviour={}), "spec.behaviour: unknown field, ignored; did you mean behavior?"),
        (hpa(scaleTargetRef={"kind": "Deployment", "name": "web"}), "Kubernetes would not find the target"),
        (hpa(annotations={"dunnage.dev/initial-readyness-delay": "1m"}), "did you mean dunnage.dev/initial-readiness"),
        (pod_metrics("p") | {"timestamp": None}, "timestamp: not given"),
        (pod_metrics("p"), "no HorizontalPodAutoscaler in the input"),
    ],
)
def test_a_slip_is_warned_of(manifest, message):
    assert message in "".join(run_hpa(manifest).json()["warnings"])


def logged_readings(metrics, pods, *replies):
    (autoscaler,) = payloads_of(hpa(*metrics))
    sample = sample_of(autoscaler, pods, {m.key: reply for m, reply in zip(autoscaler.metrics, replies, strict=True)})
    line = codec.encode(codec.envelop(sample, id="1", source="watcher", time=NOW))
    return Readings.unpack(codec.decode(line).data)


def test_a_sample_keeps_what_the_hpa_reads_and_no_more():
    older = pod_metrics("web-b", "1500001n") | {"timestamp": ago(20), "window": "14.873s"}
    readings = logged_readings(
        [resource(utilization=50), pods_metric("rps", "1"), object_metric("hits", value="1"), external("q", value="1")],
        ["web-a", "web-b", "web-c"],
        {"items": [pod_metrics("web-a", "250m"), older, pod_metrics("other")]},
        custom_values("rps", "Pod", {"web-c": "1500m", "other": "9"}),
        custom_values("hits", "Ingress", {"front": "2k"}),
        external_values("q", "1", "2"),
    )
    assert readings.per_pod == {"cpu": {"web-a": 250, "web-b": 2}, "pods rps": {"web-c": 1500}}
    assert readings.totals == {"Ingress/front hits": 2_000_000, "external q": 3000}
    assert readings.windows["web-a"] == (NOW - timedelta(seconds=40), NOW - timedelta(seconds=10))
    assert readings.windows["web-b"] == (NOW - timedelta(seconds=34.873), NOW - timedelta(seconds=20))


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ("503 service unavailable", "503 service unavailable"),
        ({"items": [{"metadata": {"name": "p"}}]}, "its reply cannot be read"),
        ({"items": [pod_metrics("p", cpu="lots")]}, "not a quantity"),
        ({"items": [pod_metrics("p") | {"timestamp": "0001-01-01T00:00:00Z"}]}, "its reply cannot be read"),
    ],
)
def test_a_bad_reply_fails_its_own_metric_alone(reply, error):
    readings = logged_readings(
        [resource(utilization=5), external("q", value="1")], ["p"], reply, external_values("q", 1)
    )
    assert error in readings.errors["cpu"]
    assert readings.totals == {"external q": 1000}


INCOMPLETE = {  # the pod's age and what its sample lacks; then its verdict, with both read as zero as upstream does
    "a settled pod needs no timestamp": (3600, "timestamp", "counted"),
    "a young pod's sample with no timestamp is from before it was Ready": (120, "timestamp", "unready"),
    "a sample with no window begins at its timestamp": (120, "window", "counted"),
}


@pytest.mark.parametrize(("age", "lacking", "verdict"), INCOMPLETE.values(), ids=list(INCOMPLETE))
def test_a_sample_with_no_times_is_still_judged(age, lacking, verdict):
    given = deployment("web", 1), hpa(), running("p", age), pod_metrics("p") | {lacking: None}
    assert [pod["verdict"] for pod in evaluate(*given)["pods"]] == [verdict]


def test_an_item_with_no_value_fails_its_own_metric():
    given = deployment("web", 1), hpa(external("depth", average="10")), external_values("depth", "5")
    given[-1]["items"][0].pop("value")
    assert evaluate(*given)["conditions"]["ScalingActive"] == "FailedGetExternalMetric"
