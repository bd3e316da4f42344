"""Which pods count. Samples cover the 30 seconds from 40 to 10 seconds before now."""

import pytest

from support.hpas import ago, evaluate, hpa, pod_metrics, resource, running
from support.manifests import deployment

CPU, MEMORY = resource(utilization=50), resource("memory", utilization=50)
DELAY, PERIOD = "HPA_INITIAL_READINESS_DELAY=30s", "HPA_CPU_INITIALIZATION_PERIOD=5m"


def judged(pod, metric=CPU, sample=None, annotations=None, **settings):
    samples = [pod_metrics("p")] if sample is None else sample
    (verdict,) = evaluate(hpa(metric, annotations=annotations), deployment("web", 1), pod, *samples, **settings)["pods"]
    return verdict


READINESS = {  # the pod; its verdict for CPU, the setting that decided, and in how many seconds time alone changes it
    "young, Ready as its sample opened": ({"age": 100, "changed": 40}, "counted", PERIOD, None),
    "young, Ready a second into its sample": ({"age": 100, "changed": 39}, "unready", PERIOD, -9),
    "young, Ready after its sample": ({"age": 100, "changed": 5}, "unready", PERIOD, 25),
    "young, its period ends before a clean sample": ({"age": 290, "changed": 5}, "unready", PERIOD, 10),
    "young, never Ready": ({"age": 100, "ready": "False"}, "unready", PERIOD, None),
    "young, Ready no longer": ({"age": 100, "ready": "False", "changed": 50}, "unready", PERIOD, 200),
    "young, Unknown": ({"age": 100, "ready": "Unknown"}, "counted", PERIOD, None),
    "a second short of the period": ({"age": 299, "changed": 20}, "unready", PERIOD, 1),
    "as the period ends": ({"age": 300, "changed": 20}, "counted", PERIOD, None),
    "old, never Ready": ({"age": 600, "ready": "False"}, "unready", DELAY, None),
    "old, unready just within the delay": ({"age": 600, "ready": "False", "changed": 571}, "unready", DELAY, None),
    "old, unready as the delay ends": ({"age": 600, "ready": "False", "changed": 570}, "counted", DELAY, None),
    "old, Unknown within the delay": ({"age": 600, "ready": "Unknown"}, "counted", PERIOD, None),
    "no Ready condition": ({"ready": None}, "unready", None, None),
    "no start time": ({"age": None}, "unready", None, None),
}


@pytest.mark.parametrize(("pod", "verdict", "setting", "changes_in"), READINESS.values(), ids=list(READINESS))
def test_readiness_matters_to_cpu_alone(pod, verdict, setting, changes_in):
    found = judged(running("p", **pod))
    changes_at = None if changes_in is None else ago(-changes_in)
    assert (found["verdict"], found["setting"], found["changesAt"]) == (verdict, setting, changes_at)
    assert judged(running("p", **pod), MEMORY)["verdict"] == "counted"


def terminating(pod):
    return pod | {"metadata": pod["metadata"] | {"deletionTimestamp": ago(-20)}}


HALF_MEASURED = pod_metrics("p", containers={"app": {"cpu": "1", "memory": "1"}, "proxy": {}})
STATES = {
    "terminating": (terminating(running("p")), None, "ignored"),
    "Failed": (running("p", phase="Failed"), None, "ignored"),
    "Succeeded": (running("p", phase="Succeeded"), None, "counted"),
    "Pending": (running("p", phase="Pending"), None, "unready"),
    "Pending with no sample": (running("p", phase="Pending"), [], "unready"),
    "starting with no sample": (running("p", age=10, ready="False"), [], "missing"),
    "a container without a figure": (running("p"), [HALF_MEASURED], "missing"),
    "a sample of no containers": (running("p"), [pod_metrics("p", containers={})], "missing"),
}


@pytest.mark.parametrize("metric", [CPU, MEMORY], ids=["cpu", "memory"])
@pytest.mark.parametrize(("pod", "sample", "verdict"), STATES.values(), ids=list(STATES))
def test_rules_that_come_before_readiness(pod, sample, verdict, metric):
    assert judged(pod, metric, sample)["verdict"] == verdict


OVERRIDES = {  # a pod that is unready by default, and what makes it count
    "cpu-initialization-period": ({"age": 100, "changed": 20}, "HPA_CPU_INITIALIZATION_PERIOD", "1m", "10m"),
    "initial-readiness-delay": ({"age": 600, "ready": "False"}, "HPA_INITIAL_READINESS_DELAY", "0s", "1m"),
}


@pytest.mark.parametrize("name", OVERRIDES)
def test_an_annotation_replaces_its_setting(name):
    spec, setting, short, long = OVERRIDES[name]
    pod = running("p", **spec)
    assert judged(pod)["verdict"] == "unready"
    assert judged(pod, **{setting: short})["verdict"] == "counted"
    found = judged(pod, annotations={f"dunnage.dev/{name}": short}, **{setting: long})
    assert (found["verdict"], found["setting"]) == ("counted", f"dunnage.dev/{name}={short}")


def test_a_reason_names_the_times_compared():
    assert judged(running("p", age=100, changed=20))["reason"] == (
        "started at 11:58:20, inside HPA_CPU_INITIALIZATION_PERIOD=5m until 12:03:20, and Ready since 11:59:40, "
        "but its sample began earlier, at 11:59:20; counted with the first sample taken at 12:00:10 or later"
    )
