"""The disruption service: it advances the moves that are under way, and otherwise searches for the next."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, field

from dunnage.cluster.hold_wording import describe_cancellation, describe_move
from dunnage.cluster.move_state import Move
from dunnage.cluster.view import Cluster
from dunnage.disruption.attempts import LOOK_EVERY, Attempts
from dunnage.disruption.profiles import Profiles
from dunnage.disruption.progress import Progress
from dunnage.disruption.reports import Reports
from dunnage.disruption.rhythm import Rhythm
from dunnage.disruption.search import Search
from dunnage.disruption.survey import Survey
from dunnage.disruption.trials import Trials
from dunnage.runtime.service import Service
from dunnage.scheduling.binder import Binder
from dunnage.scheduling.planner import Planner
from dunnage.schema import disruption as events
from dunnage.schema.events import AnyEvent, Payload
from dunnage.schema.machines import CatalogUpdated, NodeClassResolved
from dunnage.schema.pools import EC2NodeClass, NodeOverlay, NodePool
from dunnage.schema.provisioning import InstanceNotice
from dunnage.schema.system import RivalSeen, ServiceStarted, SettingsOverridden
from dunnage.schema.workloads import DaemonSet

SEARCH_EVERY = timedelta(seconds=10)  # at most, unless the last search found a move

_SUPPLY_OBJECTS = (NodePool, EC2NodeClass, NodeOverlay, DaemonSet)
_SUPPLY_NEWS = (CatalogUpdated, NodeClassResolved, ServiceStarted, SettingsOverridden, RivalSeen)
_MOVE_NEWS = (events.AboutMove, events.EvictionRequested, events.PodEvicted, events.EvictionRefused)


class DisruptionState(Struct):
    supply_changed: datetime | None = None  # what can be bought, or the rules: earlier trials prove nothing
    rhythm: Rhythm = field(default_factory=Rhythm)


class _Searched(NamedTuple):
    """The latest search. A cache, like `_Idle`: without it the service only looks again sooner."""

    time: datetime
    revision: int | None  # None if it decided something, and so may have left more to find
    wake: datetime | None
    looks_owed: int


class _Idle(NamedTuple):
    """A move that had no step to take."""

    revisions: tuple[int, ...]
    wake: datetime | None
    waits_on_others: bool


class Disruption(Service[DisruptionState]):
    name = "disruption"
    state_type = DisruptionState
    follows_pods = False

    def __init__(self, cluster: Cluster, state: DisruptionState | None = None) -> None:
        super().__init__(cluster, state)
        self.profiles = Profiles(cluster)
        self._searched: _Searched | None = None
        self._next_look: datetime | None = None
        self._idle: dict[str, _Idle] = {}

    def apply(self, event: AnyEvent) -> None:
        data, last = event.data, self.cluster.last
        if last.pods:
            self.state.rhythm.see(self.cluster, event.time)
            return
        changed = last.replaced or data
        if isinstance(data, _SUPPLY_NEWS) or (isinstance(changed, _SUPPLY_OBJECTS) and last.replaced != data):
            self.state.supply_changed = event.time
        if isinstance(data, _MOVE_NEWS):
            self._idle.clear()
        if isinstance(data, ServiceStarted):
            # A new process has no caches. A replay must not hold back what that process decided at once.
            self._searched = self._next_look = None
        elif not last.void and self._calls_for_a_search(data):
            self._searched = None

    def decide(self, now: datetime) -> Sequence[Payload]:
        if not self.cluster.fresh(now):
            return ()
        if steps := [step for move in self.cluster.state.moves.under_way.values() for step in self._advance(move, now)]:
            return steps
        due = self._search_due(now)
        return self._search(now) if due is not None and due <= now else ()

    def next_deadline(self, now: datetime) -> datetime | None:
        if not self.cluster.fresh(now):
            return None
        return min(filter(None, (self._search_due(now), *(idle.wake for idle in self._idle.values()))), default=None)

    def notes(self, event: AnyEvent) -> str | None:
        match event.data:
            case events.DisruptionDecided() as decision:
                return describe_move(decision)
            case events.DisruptionCancelled(nodes=nodes) as cancelled:
                return f"keeping {', '.join(nodes)} after all: {describe_cancellation(cancelled)}"
        return None

    def survey(self, now: datetime) -> Attempts:
        """The makings of a search at this moment."""
        steady_from = self.state.rhythm.steady_from
        survey = Survey(self.cluster, self.profiles, self.settings, steady_from, now)
        state = self.cluster.state
        ends = {each.until for each in state.shortages.values()} | {each.until for each in state.setbacks.values()}
        lapsed = filter(survey.reached, (*ends, steady_from))
        reports = Reports(max(filter(None, (self.state.supply_changed, *lapsed)), default=None))
        return Attempts(Trials(survey, self._planner, self._binder), reports, shadow=self.cluster.shadow(self.name))

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.cluster)

    @cached_property
    def _binder(self) -> Binder:
        return Binder(self.cluster)

    def _calls_for_a_search(self, data: Payload) -> bool:
        if isinstance(data, events.DisruptionDecided):
            return data.reason != "Underutilized" or self.settings.packer == "optimal"  # Karpenter's come one by one
        return isinstance(data, InstanceNotice | events.DisruptionCancelled)

    def _advance(self, move: Move, now: datetime) -> Sequence[Payload]:
        idle = self._idle.get(move.decision.move)
        unchanged = idle is not None and idle.revisions == self._revisions(move, idle.waits_on_others)
        if idle is not None and unchanged and (idle.wake is None or now < idle.wake):
            return ()
        progress = Progress(self.cluster, self._planner, self.settings, move, now)
        if steps := progress.steps(shadow=self.cluster.shadow(self.name)):
            self._idle.pop(move.decision.move, None)
        else:
            revisions = self._revisions(move, progress.waits_on_others)
            self._idle[move.decision.move] = _Idle(revisions, progress.wake, progress.waits_on_others)
        return steps

    def _revisions(self, move: Move, all_hosts: bool) -> tuple[int, ...]:
        cluster = self.cluster
        if all_hosts:
            return (cluster.revision,)
        hosts = map(cluster.fleet.hosts.get, (*move.decision.claims, *move.receivers))
        return cluster.objects_revision, cluster.offers_revision, *(host.revision if host else -1 for host in hosts)

    def _search_due(self, now: datetime) -> datetime | None:
        last = self._searched
        if not self.cluster.catalog.types:
            return None  # no node has its price yet, and none could be replaced
        if last is None:
            return now
        if last.revision != self.cluster.revision:
            changed: datetime | None = last.time + SEARCH_EVERY
        else:
            changed = max(self._next_look or now, last.time + SEARCH_EVERY) if last.looks_owed else None
        return min(filter(None, (changed, last.wake)), default=None)

    def _search(self, now: datetime) -> Sequence[Payload]:
        self.profiles.forget_gone()
        attempts = self.survey(now)
        search, last = Search(self.name, attempts), self._searched
        decided = search.first_look()
        unchanged = last is not None and last.revision == self.cluster.revision and last.wake != now
        owed = last.looks_owed if last and unchanged else max(1, attempts.looks_needed)
        if not decided and owed and (self._next_look is None or now >= self._next_look):
            decided, owed = search.second_look(), owed - 1
            if attempts.trials.made and not decided:
                self._next_look = now + LOOK_EVERY
        self._searched = _Searched(now, None if decided else self.cluster.revision, attempts.trials.survey.wake, owed)
        return decided
