"""One seed's run."""

import asyncio
import contextlib
import itertools
import logging
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from dunnage.assembly.services import SERVICES
from dunnage.assembly.settings import Given
from dunnage.catalog.load import load_catalog
from dunnage.eventlog.memory import MemoryLeases, MemoryLog
from dunnage.eventlog.messages import Mark, pack, unpack
from dunnage.launcher.ledger import MemoryLedger
from dunnage.launcher.simulated import SimulatedCloud
from dunnage.launcher.worker import LaunchWorker
from dunnage.manifests.compact import compact
from dunnage.runtime import snapshot
from dunnage.runtime.candidate import Candidate
from dunnage.runtime.follower import Follower
from dunnage.runtime.metrics import Metrics
from dunnage.runtime.replay import verify_events
from dunnage.runtime.replica import Replica
from dunnage.runtime.tasks import race
from dunnage.runtime.term import Process, Role
from dunnage.runtime.virtual_loop import VirtualLoop
from dunnage.schema.codec import decode, envelop
from dunnage.schema.events import AnyEvent, Demand
from dunnage.schema.machines import Catalog
from dunnage.simulation.faults import demand, invariants
from dunnage.simulation.faults.links import FAULTS, FaultyCloud, FaultyLeases, FaultyLog, Link, Weather
from dunnage.simulation.run import START

_SERVICES = ("sim", "batcher", "scheduler", "launcher", "disruption")
_RATES = (0, 0.01, 0.03, 0.08)
_LEASE_SECONDS = 15
_SKEW_SECONDS = 20
# After the faults: long enough for late requests to land and be swept up, and at most several time-outs.
_LEAST_CALM_SECONDS, _MOST_CALM_SECONDS, _LOOK_SECONDS = 180, 3600, 10


@dataclass(frozen=True)
class Outcome:
    violations: list[str]
    events: list[AnyEvent]
    faults: Counter[str]


def run_trial(seed: int) -> Outcome:
    with _unexpected_errors() as errors, contextlib.closing(VirtualLoop(START)) as loop:
        trial = _Trial(seed, loop)
        loop.spawn(trial.run())
        try:
            while not trial.over:
                loop.run_until(loop.now + timedelta(minutes=1))
        except Exception as error:
            logging.getLogger(__name__).error("a process died", exc_info=error)
    return Outcome([*errors, *trial.safety.violations, *_replayed(trial.events)], trial.events, trial.weather.struck)


@cache
def _catalog() -> Catalog:
    whole = load_catalog()
    return replace(whole, types=tuple(kind for kind in whole.types if kind.name in demand.TYPES))


def _replayed(events: list[AnyEvent]) -> list[str]:
    result = verify_events(events, Replica(SERVICES.values()))
    differences = [f"seq {d.seq}: recorded {d.recorded}, derived {d.failure or d.derived}" for d in result.differences]
    return [f"replay: {problem}" for problem in (*differences, result.broken) if problem]


@contextlib.contextmanager
def _unexpected_errors() -> Iterator[list[str]]:
    """The runtime outlives a bug in a service, and logs it with its traceback. Here that fails the run."""
    errors: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.exc_info and not errors:
                errors.append(self.format(record))

    logger, handler = logging.getLogger("dunnage"), Collector()
    logger.addHandler(handler)
    try:
        yield errors
    finally:
        logger.removeHandler(handler)


class _Trial:
    def __init__(self, seed: int, loop: VirtualLoop) -> None:
        self._chance, self._loop = random.Random(seed), loop
        self._demand = demand.draw(self._chance)
        self.weather = Weather(self._chance, {fault: self._chance.choice(_RATES) for fault in FAULTS})
        self.safety = invariants.Safety(self._demand.budget)
        self.events: list[AnyEvent] = []
        self.over = False
        self._log, self._leases, self._ledger = MemoryLog(), MemoryLeases(_LEASE_SECONDS), MemoryLedger()
        self._cloud = SimulatedCloud(_catalog(), self._ledger)
        self._replica = Replica(SERVICES.values())
        self._snapshot = snapshot.dump(self._replica), Mark()
        self._links: dict[int, Link] = {}
        self._births = itertools.count(1)

    async def run(self) -> None:
        payloads = [payload for manifest in self._demand.manifests for payload in compact(manifest).payloads]
        given = [envelop(Demand(p), id=f"given-{n}", source="watcher", time=START) for n, p in enumerate(payloads)]
        await self._log.append("watcher", pack(given)[0], None)
        standbys = [service for service in _SERVICES if self._chance.random() < 0.4]
        processes = itertools.starmap(self._supervise, enumerate([*_SERVICES, *standbys]))
        await race(self._watch(), *processes, self._storm_then_calm())
        launched = (entry.launch.instance for entry in (await self._ledger.entries()).values())
        self.safety.violations += invariants.doubles(filter(None, launched))
        self.over = True

    async def _watch(self) -> None:
        async for batch in self._log.follow(Mark()):
            for message in batch.messages:
                for event in unpack(message, decode):
                    self._replica.apply(event)
                    self.events.append(event)
                    self.safety.see(event, self._replica.cluster)
                # Processes restart from these, and the replay from the beginning: the two must decide alike.
                if self._chance.random() < 0.05:
                    self._snapshot = snapshot.dump(self._replica), message.mark

    async def _storm_then_calm(self) -> None:
        while self._loop.time() < demand.SECONDS:
            await asyncio.sleep(self._chance.expovariate(1 / 60))
            link = self._chance.choice(list(self._links.values()))
            fault = self._chance.choice(["kill", "freeze"])
            self.weather.struck[fault] += 1
            if fault == "kill":
                link.crashed.set()
            else:
                link.frozen_until = self._loop.time() + self._chance.uniform(1, 4 * _LEASE_SECONDS)
        self.weather.rates.clear()
        await asyncio.sleep(_LEAST_CALM_SECONDS)
        for _ in range(_LEAST_CALM_SECONDS, _MOST_CALM_SECONDS, _LOOK_SECONDS):
            if not (left := list(invariants.unsettled(self._replica.cluster, await self._cloud.instances()))):
                return
            await asyncio.sleep(_LOOK_SECONDS)
        self.safety.violations += [f"an hour after the last fault, {what}" for what in left]

    async def _supervise(self, slot: int, service: str) -> None:
        while True:
            link = self._links[slot] = Link(self._loop, self.weather)
            await race(link.crashed.wait(), self._process(service, link))
            await asyncio.sleep(self._chance.uniform(0.5, 10))

    async def _process(self, service: str, link: Link) -> None:
        name = f"{service}-{next(self._births)}"
        skew = timedelta(seconds=self._chance.choice([0, self._chance.uniform(-_SKEW_SECONDS, _SKEW_SECONDS)]))
        process = Process(
            name,
            FaultyLog(self._log, link),
            FaultyLeases(self._leases, link),
            lambda: self._loop.now + skew,
            map(f"{name}-{{}}".format, itertools.count(1)),
            Metrics(CollectorRegistry()),
            checkpoint_interval=timedelta(minutes=5),
        )
        worker = LaunchWorker(FaultyCloud(self._cloud, link)) if service == "launcher" else None
        stored, mark = self._snapshot
        follower = Follower(process.log, snapshot.load(stored, [SERVICES[service]]), mark)
        role = Role(Given(self._demand.settings).started(service), worker)
        await race(follower.run(), Candidate(process, role, follower).run())
