import itertools

import pytest
from msgspec.structs import replace

from dunnage.cluster.budgets import Budgets
from dunnage.eventlog.memory import MemoryLog
from dunnage.launcher.simulated import SimulatedCloud
from dunnage.simulation.faults.trial import run_trial


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_nothing_is_lost_doubled_or_left_behind(seed):
    outcome = run_trial(seed)
    assert outcome.violations == [], f"seed {seed}"
    assert outcome.faults.total() > 10
    assert any(event.type == "instance.terminated" for event in outcome.events)


@pytest.mark.chaos
def test_a_seed_repeats_exactly():
    assert run_trial(4).events == run_trial(4).events


def _no_fence(monkeypatch):
    append = MemoryLog.append
    monkeypatch.setattr(MemoryLog, "append", lambda log, source, body, _: append(log, source, body, None))


def _no_tokens(monkeypatch):
    launch, fresh = SimulatedCloud.launch, map(str, itertools.count())
    monkeypatch.setattr(
        SimulatedCloud, "launch", lambda c, p, claim, r: launch(c, p, claim, replace(r, token=next(fresh)))
    )


def _no_budgets(monkeypatch):
    monkeypatch.setattr(Budgets, "limit", lambda *_: 1000)


SABOTAGE = {"stored twice": _no_fence, "has had": _no_tokens, "its budget is": _no_budgets}


@pytest.mark.chaos
@pytest.mark.parametrize(("noticed", "sabotage"), SABOTAGE.items(), ids=list(SABOTAGE))
def test_a_safeguard_that_is_taken_away_is_missed(monkeypatch, noticed, sabotage):
    sabotage(monkeypatch)
    assert any(noticed in str(run_trial(seed).violations) for seed in range(1, 20))
