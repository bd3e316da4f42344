"""The arithmetic and the warnings, as `dunnage hpa` words them."""

import pytest

from support.hpas import evaluate, external, external_values, hpa, pod_metrics, policy, resource, run_hpa, running, web

HALF = hpa(resource(utilization=50))
DEPTH = external_values("depth", "300")

WORKINGS = {
    "filled in going up": (
        [HALF, *web(1000, 1000, "unready")],
        "2000m used of 2000m requested by 2 pods = 100%; ratio 100% / 50% = 2",
        "again, with 1 missing or unready pod at 0:",
        "2000m used of 3000m requested by 3 pods = 66%; ratio 66% / 50% = 1.32",
        "ceil(1.32 x 3 pods) = 4",
    ),
    "filled in going down": (
        [HALF, *web(400, None)],
        "1 missing pod at 100% of the request",
        "other side of 1",
        "0.9 to 1.1",
    ),
    "against the ratio": ([HALF, *web(1000, 1000, None, replicas=9)], "4 would go against the ratio"),
    "a float's last digit": ([hpa(resource(utilization=70)), *web(*[900] * 21)], "= ceil(27.000000000000004) = 28"),
    "a Value": ([hpa(external("depth", value="100")), *web(1), DEPTH], "300 / 100 = 3", "ceil(3 x 1 Ready pod) = 3"),
    "no replicas in the status": ([hpa(external("depth", average="100")), *web(replicas=1), DEPTH], "(300 / 100) = 3"),
    "the default limit": ([HALF, *web(4000)], "recommendation: 8", "limited to 4 by max(2 x 1, 4)"),
    "a policy": (
        [hpa(behavior={"scaleUp": {"policies": [policy("Pods", 1)]}}), *web(4000)],
        "limited to 2 by the policy of 1 pod per 1m, counted from 1",
    ),
    "the range": ([hpa(maxReplicas=2), *web(4000)], "from 1 to 2 replicas", "limited to 2 by maxReplicas"),
}


@pytest.mark.parametrize("case", WORKINGS)
def test_the_arithmetic_is_shown(case):
    manifests, *lines = WORKINGS[case]
    shown = run_hpa(*manifests, output="text").out
    assert [line for line in lines if line not in shown] == []


def newcomer(cpu, **status):
    return [running("new", **status), pod_metrics("new", cpu)]


WARNINGS = {
    "hot, young and Ready": ([HALF, *web(400), *newcomer("2", age=60, changed=50)], "turned Ready too early"),
    "with no elder to compare": ([HALF, *web(replicas=1), *newcomer("2", age=60)], "turned Ready too early"),
    "as hot as its elders": ([HALF, *web(2000, replicas=2), *newcomer("2", age=60)], None),
    "young and cool": ([HALF, *web(100), *newcomer("400m", age=60)], None),
    "hot and set aside": ([HALF, *web(400), *newcomer("2", age=60, ready="False")], None),
    "Ready after the period": ([HALF, *web(400), *newcomer("2", age=400, changed=20)], "began before it was Ready"),
    "counted while unready": ([HALF, *web(400), *newcomer("2", ready="False", changed=60)], "its CPU is counted"),
    "a Value and no Ready pod": ([hpa(external("depth", value="1")), *web("unready"), DEPTH], "no pod is Ready"),
    "a surge": ([HALF, *web(*[400] * 7, replicas=5)], "below its target and yet proposes more"),
}


@pytest.mark.parametrize(("manifests", "words"), WARNINGS.values(), ids=list(WARNINGS))
def test_surprises_are_warned_of(manifests, words):
    assert [words in warning for warning in evaluate(*manifests)["warnings"]] == ([True] if words else [])
