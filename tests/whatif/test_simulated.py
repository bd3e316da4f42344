"""What-ifs on the logs that `simulate` writes."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from dunnage.assembly.services import SERVICES
from dunnage.eventlog.file import read_log, write_log
from dunnage.runtime import snapshot
from dunnage.runtime.replica import Replica
from dunnage.schema.codec import envelop
from dunnage.schema.system import LogTrimmed
from dunnage.simulation.run import START
from support.cli import dunnage
from support.manifests import ON_DEMAND, as_list, deployment, node_pool, require, scenario, types
from support.sim import budget, scale

FAMILIES = require("karpenter.k8s.aws/instance-family", "In", "c5", "m5")
POOL = node_pool("default", FAMILIES, disruption={"consolidateAfter": "2m"})
STEPS = (
    scale("10m", 30),
    {"at": "20m", "outage": {"capacityTypes": ["spot"], "for": "10m"}},
    {"at": "21m", "interrupt": {"capacityType": "spot"}},
    scale("50m", 13),
    {"at": "70m", "apply": POOL},
    scale("80m", 4),
)


def record(folder, *manifests):
    log = folder / "run.jsonl"
    return log, dunnage("simulate", "-f", "-", "--log", log, "-o", "json", stdin=as_list(*manifests)).json()


def whatif(log, *arguments, manifests=(), **options):
    files = ("-f", "-") if manifests else ()
    return dunnage(
        "whatif", "--log", log, "-o", "json", *files, *arguments, stdin=as_list(*manifests), **options
    ).json()


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    story = scenario("2h", *STEPS, cloud={"spotDiscount": "60%"})
    return record(tmp_path_factory.mktemp("busy"), POOL, deployment("web", 3), budget("web", maxUnavailable=2), story)


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """One m5.large, at $0.096/h from the third second."""
    pool = node_pool("default", ON_DEMAND, types("m5.large"))
    return record(tmp_path_factory.mktemp("steady"), pool, deployment("web", 1), scenario("2h"))[0]


def test_unchanged_settings_reproduce_the_recording(busy):
    log, simulated = busy
    answer = whatif(log)
    assert simulated["evictions"] > 0 < simulated["launchFailures"]
    assert answer["recorded"] | {"warnings": []} == simulated
    assert answer["whatif"] == answer["recorded"]
    assert answer["fidelity"]["costErrorPercent"] == 0


@pytest.mark.parametrize("window", [("--from", "15m"), ("--from", "21m30s", "--to", "1h"), ("--to", "45m")])
def test_so_they_do_in_a_window(busy, window):
    answer = whatif(busy[0], *window)
    assert answer["recorded"]["cost"] < busy[1]["cost"]
    assert answer["whatif"]["cost"] == pytest.approx(answer["recorded"]["cost"], rel=0.01)


def test_a_window_pays_for_its_own_hours_alone(steady):
    answer = whatif(steady, "--from", "2026-01-05T00:30:00Z", "--to", "90m")
    assert [(answer[run]["cost"], answer[run]["nodesLaunched"]) for run in ("recorded", "whatif")] == [(0.096, 0)] * 2


def test_a_setting_wins_over_the_recorded_scenario(tmp_path):
    log, _ = record(tmp_path, POOL, deployment("web", 1), scenario("5m", settings={"BATCH_IDLE_DURATION": "3s"}))
    answer = whatif(log, "--set", "BATCH_IDLE_DURATION=8s")
    assert [answer[run]["podWaitSeconds"]["max"] for run in ("recorded", "whatif")] == [3 + 42, 8 + 42]


def test_a_sweep_makes_a_run_for_each_combination(steady):
    answer = whatif(steady, "--sweep", "BATCH_IDLE_DURATION=2s,9s", "--sweep", "BATCH_MAX_DURATION=5s,20s")
    waits = {tuple(run["settings"].values()): run["podWaitSeconds"]["max"] - 42 for run in answer["sweep"]}
    assert waits == {("2s", "5s"): 2, ("2s", "20s"): 2, ("9s", "5s"): 5, ("9s", "20s"): 9}


def test_a_lower_threshold_trades_cost_for_evictions(busy):
    answer = whatif(busy[0], "--set", "UTILIZATION_THRESHOLD=1")
    assert answer["whatif"]["evictions"] < answer["recorded"]["evictions"]
    assert answer["whatif"]["cost"] > answer["recorded"]["cost"]


POOLS = {
    "a narrower pool": (node_pool("default", ON_DEMAND, types("c5.large")), ["RequirementsDrifted"]),
    "a new label": (node_pool("default", ON_DEMAND, types("m5.large"), labels={"a": "b"}), ["NodePoolDrifted"]),
    "a wider pool": (node_pool("default", ON_DEMAND), []),
    "a new weight": (node_pool("default", ON_DEMAND, types("m5.large"), weight=5), []),
}


@pytest.mark.parametrize(("pool", "reasons"), POOLS.values(), ids=list(POOLS))
def test_the_nodes_that_would_drift_are_listed(steady, pool, reasons):
    answer = whatif(steady, manifests=[pool])
    (node,) = answer["recorded"]["nodes"]
    assert answer["drift"] == [{"node": node["name"], "nodePool": "default", "reason": each} for each in reasons]


@pytest.mark.parametrize(("window", "evictions"), [((), 0), (("--from", "1h"), 1)])
def test_a_changed_pool_is_in_force_from_the_start_of_the_window(steady, window, evictions):
    answer = whatif(steady, *window, manifests=[POOLS["a narrower pool"][0]])["whatif"]
    assert ([node["instanceType"] for node in answer["nodes"]], answer["evictions"]) == (["c5.large"], evictions)


def test_a_recorded_step_does_not_undo_the_change(busy):
    answer = whatif(busy[0], manifests=[node_pool("default", types("r5.large"))])
    assert {node["instanceType"] for node in answer["whatif"]["nodes"]} == {"r5.large"}


def test_another_catalogue_prices_the_what_if_alone(steady, tmp_path):
    (dearer := tmp_path / "dearer.csv").write_text(dunnage("catalog").out.replace(",0.096", ",0.192"))
    answer = whatif(steady, "--catalog", dearer, "--from", "1h")
    assert [answer[run]["cost"] for run in ("recorded", "whatif")] == [0.096, 0.192]


def test_a_saving_that_leaves_pods_pending_is_warned_of(steady):
    answer = whatif(steady, "--set", "MAX_COST_PER_HOUR=0.01")
    assert answer["whatif"]["cost"] == 0
    assert answer["warnings"] == ["what if: ends with 1 more pod pending, which its cost does not cover"]


def test_a_trimmed_log_starts_from_its_snapshot(busy, tmp_path):
    events, replica = list(read_log(busy[0])), Replica(SERVICES.values())
    cut = [event for event in events if event.time <= START + timedelta(minutes=15)]
    for event in cut:
        replica.apply(event)
    first = envelop(LogTrimmed(snapshot.dump(replica)), id="snapshot", source="log", time=cut[-1].time)
    write_log(trimmed := tmp_path / "trimmed.jsonl", [replace(first, seq=replica.seq), *events[len(cut) :]])
    answer = whatif(trimmed)
    assert answer["recorded"]["cost"] == whatif(busy[0], "--from", cut[-1].time.isoformat())["recorded"]["cost"]
    assert answer["whatif"]["cost"] == pytest.approx(answer["recorded"]["cost"], rel=0.01)
    assert answer["whatif"]["launchFailures"] > 0  # the Scenario went on


REFUSALS = {
    "--from is 'noon': not a duration": ("--from", "noon"),
    "--from is 2026-01-05T03:00:00Z: the log covers 2026-01-05T00:00:00Z to 2026-01-05T02:00:00Z": ("--from", "3h"),
    "--to is 2026-01-05T00:10:00Z: the window opens only at": ("--from", "1h", "--to", "10m"),
    "--sweep 'PACKER': write it as NAME=A,B,C": ("--sweep", "PACKER"),
    "--sweep PAKCER: no such setting; did you mean PACKER?": ("--sweep", "PAKCER=optimal"),
    "--sweep setting MIN_SAVINGS='lots': not a percentage": ("--sweep", "MIN_SAVINGS=5,lots"),
    "--sweep MODE: this setting shapes no decision": ("--sweep", "MODE=act,shadow"),
    "--sweep MIN_SAVINGS: makes 40 runs; the limit is 32": ("--sweep", f"MIN_SAVINGS={str([*range(40)])[1:-1]}"),
    "--report /nowhere/a.html: cannot write it: there is no such folder": ("--report", "/nowhere/a.html"),
}


@pytest.mark.parametrize(("message", "arguments"), REFUSALS.items(), ids=list(REFUSALS))
def test_refused(steady, message, arguments):
    result = dunnage("whatif", "--log", steady, *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
