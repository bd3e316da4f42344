from datetime import timedelta

import pytest

from dunnage.runtime.service import Service
from dunnage.runtime.virtual import VirtualRun
from support.toys import START, Ask, Clerk, Courier, Done, Order


def at(seconds):
    return START + timedelta(seconds=seconds)


def timeline(run):
    return [((event.time - START).total_seconds(), event.data) for event in run.events]


@pytest.fixture
def start():
    runs = []

    def begin(courier=None, services=(Clerk,), observe=None):
        runs.append(VirtualRun(services, {"clerk": courier} if courier else {}, [], START, observe))
        return runs[-1]

    yield begin
    for run in runs:
        run.close()


def test_a_fact_leads_to_an_intent_a_call_and_a_result(start):
    run = start(Courier(seconds=2))
    run.at(at(0.1), "watcher", [Ask("a")])
    run.run_until(at(3.1))
    assert timeline(run) == [(0.1, Ask("a")), (1.1, Order("a")), (3.1, Done("a"))]
    assert [(event.seq, event.basis) for event in run.events] == [(1, None), (2, 1), (3, None)]


def test_time_stops_where_asked_and_idle_years_cost_nothing(start):
    run = start()
    run.at(at(1e8), "watcher", [Ask("a")])
    run.run_until(at(1e8 + 0.5))
    assert (run.now, timeline(run)) == (at(1e8 + 0.5), [(1e8, Ask("a"))])
    run.run_until(at(2e8))
    assert timeline(run)[1:] == [(1e8 + 1, Order("a"))]


def test_a_call_that_raises_is_repeated_after_growing_pauses(start):
    run = start(Courier(seconds=0, failures=3))
    run.append("watcher", [Ask("a")])
    run.run_until(at(60))
    assert timeline(run)[-1] == (1 + 1 + 2 + 4, Done("a"))


def test_a_call_is_cancelled_when_its_intent_goes(start):
    run = start(Courier(seconds=10))
    run.append("watcher", [Ask("a")])
    run.at(at(5), "watcher", [Done("a")])
    run.run_until(at(60))
    assert timeline(run) == [(0, Ask("a")), (1, Order("a")), (5, Done("a"))]


def test_a_service_that_never_stops_deciding_is_named(start):
    class Restless(Service):
        name = "restless"

        def decide(self, now):
            return [Ask("again")]

    with pytest.raises(RuntimeError, match=r"never stop deciding.*restless"):
        start(services=[Restless]).run_until(at(1))


def test_a_failure_to_fold_a_result_is_not_taken_for_a_failed_call(start):
    def observe(event, cluster):
        assert not isinstance(event.data, Done), "broken"

    run = start(Courier(seconds=1), observe=observe)
    run.append("watcher", [Ask("a")])
    with pytest.raises(AssertionError, match="broken"):
        run.run_until(at(60))
