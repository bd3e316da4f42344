"""`dunnage replay` and `dunnage events` on a simulated log, as it is and altered."""

import json

import pytest

from dunnage.schema.codec import encode
from support.cli import dunnage, dunnage_process
from support.manifests import ON_DEMAND, deployment, node_pool, scenario, types
from support.simulate import simulate


@pytest.fixture(scope="module")
def recorded():
    steps = [
        {"at": "0s", "outage": {"instanceTypes": ["c6i.*"], "for": "1m"}},
        {"at": "2m", "scale": {"workload": "deployment/web", "replicas": 2}},
    ]
    run = simulate(
        node_pool("preferred", ON_DEMAND, types("c6i.xlarge"), weight=100),
        node_pool("fallback", ON_DEMAND, types("m5.large", "m5.xlarge"), weight=10),
        deployment("web", 9),
        scenario("10m", *steps),
    )
    return "".join(encode(event).decode() + "\n" for event in run.events)


@pytest.fixture
def events(recorded):
    return [json.loads(line) for line in recorded.splitlines()]


def text_of(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def verify(text, *options):
    return dunnage("replay", "--verify", "--log", "-", *options, stdin=text)


def all_of(events, kind):
    return [event for event in events if event["type"] == kind]


def first(events, kind):
    return all_of(events, kind)[0]


def test_every_decision_is_derived_again_under_another_hash_seed(recorded, events):
    decisions = {(event["source"], event["basis"]) for event in events if "basis" in event}
    result = dunnage_process(
        "replay", "--verify", "--log", "-", "-o", "json", stdin=recorded, env={"PYTHONHASHSEED": "7"}
    )
    assert [result.json()[key] for key in ("verified", "events", "decisions")] == [True, len(events), len(decisions)]
    assert result.json()["byService"].keys() >= {"sim", "batcher", "scheduler", "launcher", "disruption"}


def _a_setting(events):
    next(e for e in events if e["subject"] == "service/batcher")["data"]["settings"]["BATCH_IDLE_DURATION"] = "5s"


DOCTORED = {
    "a decision's field": (
        lambda e: first(e, "batch.closed")["data"].update(podCount=8),
        "podCount: recorded 8, derived 9",
    ),
    "its subject": (lambda e: first(e, "claim.created").update(subject="nodeclaim/x"), "claim.created nodeclaim/x"),
    "its time": (lambda e: first(e, "batch.closed").update(time=e[0]["time"]), "derived:  nothing further"),
    "its basis": (lambda e: first(e, "batch.closed").update(basis=10**6), "not an earlier place"),
    "its source": (lambda e: first(e, "batch.closed").update(source="ghost"), "no such service"),
    "its type": (lambda e: first(e, "batch.closed").update(type="batch.opened"), "recorded: batch.opened"),
    "an event taken out of it": (lambda e: e.remove(all_of(e, "pod.applied")[8]), "recorded: nothing further"),
    "an event put into it": (
        lambda e: e.insert(e.index(b := first(e, "batch.closed")), b),
        "derived:  nothing further",
    ),
    "a whole message taken out": (lambda e: e.remove(first(e, "batch.closed")), "events are missing"),
    "a fact that it follows from": (lambda e: first(e, "deployment.applied")["data"].update(replicas=7), "the sim"),
    "everything taken out": (list.clear, "holds no events"),
    "a setting": (_a_setting, "the batcher"),
}


@pytest.mark.parametrize(("alter", "said"), DOCTORED.values(), ids=list(DOCTORED))
def test_a_doctored_log_fails(events, alter, said):
    alter(events)
    result = verify(text_of(events))
    assert (result.code, said in result.out + result.err) == (1, True), result


def test_every_difference_is_listed_and_another_version_told_from_a_divergence(events):
    next(e for e in events if e["subject"] == "service/batcher")["data"]["version"] = "0.0.9"
    first(events, "batch.closed")["data"]["podCount"] = 8
    first(events, "claim.released")["data"]["reason"] = "TimedOut"
    only_first, every = (json.loads(verify(text_of(events), "-o", "json", *more).out) for more in ([], ["--all"]))
    assert [(d["service"], d["cause"]) for d in only_first["differences"]] == [("batcher", "version")]
    assert [(d["service"], d["cause"]) for d in every["differences"]] == [
        ("batcher", "version"),
        ("scheduler", "divergence"),
    ]


@pytest.mark.parametrize(
    ("parts", "torn", "code"), [(0, "", 1), (2, "", 0), (0, '{"id":"', 0)], ids=["cut", "parts", "torn"]
)
def test_a_prefix_of_a_decision_passes_only_after_a_crash_or_a_torn_line(events, parts, torn, code):
    kept = events[: events.index(all_of(events, "pod.applied")[4])]
    for event in kept:
        if parts and event["seq"] == kept[-1]["seq"]:
            event.update(part=1, parts=parts)
    assert verify(text_of(kept) + torn).code == code


def test_events_prints_a_log_file_as_it_is_with_what_this_version_does_not_know(events):
    events[0]["data"]["later"] = 1
    events[1].update(type="from.the.future")
    assert list(map(json.loads, dunnage("events", "--log", "-", stdin=text_of(events)).out.splitlines())) == events


def test_events_as_one_document(recorded, events):
    assert dunnage("events", "--log", "-", "-o", "json", stdin=recorded).json() == events
    assert dunnage("events", "--log", "-", "-o", "json", "--type", "none", stdin=recorded).json() == []


FILTERS = {
    "--type launch.* --type batch.closed": lambda e: e["type"].startswith("launch.") or e["type"] == "batch.closed",
    "--subject pod/default/web-1": lambda e: e["subject"] == "pod/default/web-1",
    "--source launcher --decisions": lambda e: e["source"] == "launcher" and "basis" in e,
    "--since 2026-01-05T01:02:00+01:00 --until 2026-01-05T00:02:00": lambda e: e["time"] == "2026-01-05T00:02:00Z",
}


@pytest.mark.parametrize(("options", "passes"), FILTERS.items(), ids=list(FILTERS))
def test_events_filters(recorded, events, options, passes):
    printed = list(map(json.loads, dunnage("events", "--log", "-", *options.split(), stdin=recorded).out.splitlines()))
    assert printed == list(filter(passes, events)) != []


BAD = {
    "events --log missing.jsonl": "missing.jsonl: cannot read",
    "replay --verify --log .": ".: cannot read",
    "events --since yesterday": "--since 'yesterday': not a time",
    "events --follow --log x": "cannot be used with --log",
    "events --follow -o json": "cannot print one JSON document",
    "run shceduler": "service 'shceduler': no such service",
    "run batcher --set METRICS_PORT=70000": "METRICS_PORT='70000'",
}


@pytest.mark.parametrize(("command", "said"), BAD.items(), ids=list(BAD))
def test_bad_input(command, said):
    result = dunnage(*command.split())
    assert (result.code, said in result.err) == (2, True), result
