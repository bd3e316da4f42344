"""What earlier versions wrote must still open. The expected values are what each folder's cluster.yaml asks for."""

import json
from pathlib import Path

import pytest

from dunnage.assembly.services import SERVICES
from dunnage.eventlog.file import read_log
from dunnage.runtime import snapshot
from dunnage.runtime.replica import Replica
from dunnage.schema.events import Unknown
from support.cli import dunnage

FOLDERS = sorted(log.parent for log in (Path(__file__).parents[1] / "fixtures").glob("*/log.jsonl"))
each_format = pytest.mark.parametrize("folder", FOLDERS, ids=[folder.name for folder in FOLDERS])


def from_log(folder):
    replica = Replica(SERVICES.values())
    for event in read_log(folder / "log.jsonl"):
        assert not isinstance(event.data, Unknown), event.type
        replica.apply(event)
    return replica


def from_snapshot(folder):
    return snapshot.load((folder / "snapshot.jsonl.gz").read_bytes(), SERVICES.values())


def test_there_is_a_fixture_of_the_current_format():
    assert f"format-{snapshot.FORMAT}" in [folder.name for folder in FOLDERS]


@each_format
@pytest.mark.parametrize("read", [from_log, from_snapshot])
def test_it_opens(folder, read):
    replica = read(folder)
    cluster = replica.cluster
    assert {key: bool(pod.node) for key, pod in cluster.pods.by_key.items()} == {
        "default/huge": False,
        **{f"default/web-{n}": True for n in range(3)},
    }
    assert {claim.machine.instance_type for claim in cluster.state.claims.values()} == {"m5.large"}
    assert [move.decision.reason for move in cluster.state.moves.under_way.values()] == ["Expired"]
    assert list(replica.services["hpa"].state.histories) == ["default/web"]


@each_format
def test_it_is_explained_and_replayed(folder):
    assert "64" in dunnage("explain", "pod/huge", "--log", folder / "log.jsonl").out
    report = json.loads(dunnage("replay", "--all", "--log", folder / "log.jsonl", "-o", "json").out)
    assert (report["broken"], report["decisions"] > 0) == (None, True)
    assert [d for d in report["differences"] if d["failure"] or d["cause"] != "version"] == []
