"""The examples that docs/hpa.md tells of, and the simulator's metrics."""

import pytest

from dunnage.eventlog.file import read_log, write_log
from dunnage.schema.hpa import HpaEvaluated, HpaScaled
from dunnage.schema.samples import HpaSampled, Readings
from support.cli import EXAMPLES, dunnage
from support.hpas import external, external_values, hpa, resource
from support.manifests import deployment, node_pool, scenario, types
from support.simulate import simulate

READINESS = ("hpa", "-f", EXAMPLES / "hpa/readiness.yaml", "--now", "2026-01-05T12:00:00Z", "-o", "json")
POOL = node_pool("default", types("m5.2xlarge"))


def verdicts(pods):
    return {pod["pod"].removeprefix("default/"): pod["verdict"] for pod in pods}


def test_readiness():
    (evaluation,) = dunnage(*READINESS).json()["evaluations"]
    assert verdicts(evaluation["pods"]) == {
        **dict.fromkeys(("steady", "ready-early", "ready-late", "fell-ill"), "counted"),
        **dict.fromkeys(("starting", "flapped", "never-ready", "gave-up-early"), "unready"),
    }
    assert set(verdicts(evaluation["metrics"][1]["pods"]).values()) == {"counted"}
    assert evaluation["desiredReplicas"] == 8


def test_with_no_delay_pods_that_never_started_scale_it_up():
    (evaluation,) = dunnage(*READINESS, "--set", "HPA_INITIAL_READINESS_DELAY=0s").json()["evaluations"]
    assert verdicts(evaluation["pods"])["never-ready"] == "counted"
    assert evaluation["desiredReplicas"] == 16  # 8 cores used of 8, against 50%


def test_a_longer_period_sets_aside_the_late_starter():
    (evaluation,) = dunnage(*READINESS, "--set", "HPA_CPU_INITIALIZATION_PERIOD=10m").json()["evaluations"]
    assert verdicts(evaluation["pods"])["ready-late"] == "unready"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    logs = {name: tmp_path_factory.mktemp(name) / "run.jsonl" for name in ("java", "up-and-down")}
    for name, log in logs.items():
        assert dunnage("simulate", "-f", EXAMPLES / f"hpa/{name}.yaml", "--log", log).code == 0
    return logs


def minute(event):
    return event.time.minute + event.time.second / 60


def scalings(log, name):
    events = [e for e in read_log(log) if isinstance(e.data, HpaScaled) and e.subject == f"hpa/default/{name}"]
    return [(minute(event), event.data.to) for event in events]


def test_a_burst_before_ready_adds_no_replica_and_real_load_does(logs):
    patient = scalings(logs["java"], "patient")
    assert all(15 < when < 16 for when, _ in patient)
    assert [replicas for _, replicas in patient][-1] == 4  # 2 cores at half a core each


def test_a_burst_after_ready_runs_away_and_is_warned_of(logs):
    assert max(replicas for when, replicas in scalings(logs["java"], "eager") if when < 15) == 12
    at = ("--log", logs["java"], "--at", "2026-01-05T00:02:00Z")
    assert "turned Ready too early" in dunnage("explain", "hpa/eager", *at).out
    patient = dunnage("explain", "hpa/patient", *at).out
    assert "inside dunnage.dev/cpu-initialization-period=5m" in patient
    assert "too early" not in patient


def test_replicas_follow_load_and_nodes_follow_replicas(logs):
    steps = scalings(logs["up-and-down"], "web")
    assert [replicas for when, replicas in steps if when < 20][-1] == 16  # 8 cores at half a core each
    assert steps[-1][1] == 2
    assert min(when for when, _ in steps if when > 20) >= 25  # the scale-down window
    events = list(read_log(logs["up-and-down"]))
    assert any(event.type == "launch.succeeded" and 5 < minute(event) < 10 for event in events)
    assert any(event.type == "disruption.decided" and minute(event) > 25 for event in events)
    explained = dunnage("explain", "hpa/web", "--log", logs["up-and-down"], "-o", "json").json()
    assert (explained["currentReplicas"], list(verdicts(explained["pods"]).values())) == (2, ["counted"] * 2)


def test_replay_verifies_the_decisions_and_finds_a_changed_one(logs, tmp_path):
    assert dunnage("replay", "--verify", "--log", logs["up-and-down"]).code == 0
    forged = tmp_path / "forged.jsonl"
    forged.write_text(logs["up-and-down"].read_text().replace('"recommendation":16', '"recommendation":17', 1))
    result = dunnage("replay", "--verify", "--log", forged)
    assert result.code == 1
    assert "hpa" in result.out + result.err


def load(at, **use):
    return {"at": at, "load": {"workload": "deployment/web", **use}}


def test_a_sample_is_an_average_over_a_window_that_ended_a_little_earlier():
    steps = scenario("4m", load("0s", cpu="600m"), load("3m", cpu="1800m"))
    run = simulate(POOL, deployment("web", 2), deployment("other", 1), hpa(minReplicas=2, maxReplicas=2), steps)
    seen = {run.second(event): Readings.unpack(event.data).per_pod.get("cpu", {}) for event in run.of(HpaSampled)}
    assert list(seen) == [15 * number for number in range(17)]
    # The pods start at about 45 s. The window of the sample at 195 s is 175 to 190 s: a third of it before the step.
    assert [list(seen[second].values()) for second in (60, 180, 195, 210)] == [[], [300] * 2, [700] * 2, [900] * 2]


@pytest.mark.parametrize("at", ["0s", "10m", "10m7s"])
def test_a_first_load_that_is_on_target_scales_nothing(at):
    steps = scenario("12m", load(at, cpu="3"))
    run = simulate(POOL, deployment("web", 6), hpa(resource(utilization=50)), steps)
    assert run.of(HpaScaled) == []
    assert run.of(HpaEvaluated)[-1].data.recommendation == 6


@pytest.mark.parametrize(("window", "scales"), [(0, True), (300, False)])
def test_a_scale_up_window_rides_out_the_burst_of_a_ready_pod(window, scales):
    hot = {"dunnage.dev/sim-startup-cpu": "2", "dunnage.dev/sim-startup-for": "3m"}
    autoscaler = hpa(maxReplicas=2, behavior={"scaleUp": {"stabilizationWindowSeconds": window}})
    run = simulate(POOL, deployment("web", 1, annotations=hot), autoscaler, scenario("10m"))
    assert bool(run.of(HpaScaled)) == scales


def test_memory_load():
    metric = resource("memory", utilization=50)
    run = simulate(POOL, deployment("web", 2), hpa(metric), scenario("5m", load("0s", memory="2Gi")))
    assert run.cluster.find("deployment/default/web").replicas == 4


def test_a_scenario_can_apply_metrics_beside_a_load():
    steps = scenario("4m", load("0s", cpu="1"), {"at": "2m", "apply": [external_values("depth", "40")]})
    run = simulate(POOL, deployment("web", 2), hpa(resource(utilization=50), external("depth", average="10")), steps)
    assert [(run.second(event), event.data.to) for event in run.of(HpaScaled)] == [(120, 4)]


def test_a_workload_with_no_load_is_not_sampled():
    run = simulate(POOL, deployment("web", 3), hpa(), scenario("10m"))
    assert run.of(HpaSampled) == run.of(HpaScaled) == []
    assert run.of(HpaEvaluated)[-1].data.conditions["ScalingActive"] == "FailedGetResourceMetric"


@pytest.mark.parametrize(
    ("steps", "settings", "words"),
    [
        ([], {"HPA_MODE": "advise"}, ["advises scaling deployment/default/web from 1 to 3", "HPA_MODE is advise"]),
        ([{"at": "3m", "delete": "hpa/web"}], {}, ["was deleted at 2026-01-05T00:03:00Z", "from 1 to 3 replicas"]),
    ],
    ids=["advising", "deleted"],
)
def test_explain(steps, settings, words, tmp_path):
    run = simulate(POOL, deployment("web", 1), hpa(), scenario("4m", load("0s", cpu="2"), *steps), settings=settings)
    write_log(tmp_path / "log", run.events)
    shown = dunnage("explain", "hpa/web", "--log", tmp_path / "log").out
    assert [each for each in words if each not in shown] == []
