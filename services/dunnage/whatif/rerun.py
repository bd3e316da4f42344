"""Plays a recording's demand through the simulator, with changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from dunnage.assembly.settings import Given
from dunnage.cluster.fold_nodes import reprice
from dunnage.runtime.virtual import VirtualRun
from dunnage.schema.events import Demand, Object, Output, Payload
from dunnage.schema.machines import Catalog, CatalogUpdated
from dunnage.schema.scenario import Scenario
from dunnage.schema.system import ServiceStarted
from dunnage.schema.workloads import Workload
from dunnage.simulation.run import OnProgress, play, simulated_workers
from dunnage.simulation.tally import Tally
from dunnage.whatif.recording import Recording
from dunnage.whatif.source import Message


@dataclass(frozen=True)
class Changes:
    settings: Given = field(default_factory=Given)
    objects: Mapping[str, Object] = field(default_factory=dict)  # by subject
    catalog: Catalog | None = None

    def with_settings(self, pinned: Mapping[str, str]) -> "Changes":
        given = Given({**self.settings.values, **pinned}, tuple(sorted({*self.settings.pinned, *pinned})))
        return Changes(given, self.objects, self.catalog)

    def started(self, recorded: ServiceStarted) -> ServiceStarted:
        pinned = tuple(sorted({*recorded.pinned, *self.settings.pinned}))
        return replace(recorded, settings={**recorded.settings, **self.settings.values}, pinned=pinned)

    def instead_of(self, recorded: Object) -> Object:
        """A workload's replicas are demand, and stay as recorded."""
        given = self.objects.get(recorded.subject, recorded)
        if isinstance(given, Workload) and isinstance(recorded, Workload):
            return replace(given, replicas=recorded.replicas)
        return given


def rerun(recording: Recording, changes: Changes, progress: OnProgress | None = None) -> Tally:
    start, end = recording.tally.start, recording.tally.end
    replica = recording.source.starting_point()
    cluster = replica.cluster
    cluster.state.services = {name: changes.started(started) for name, started in cluster.state.services.items()}
    cluster.reload_settings()
    reprice(cluster)  # a gate decides whether overlays count
    for name, scenario in cluster.all(Scenario).items():
        cluster.store[Scenario.KIND][name] = _with_objects(scenario, changes)
    tally = Tally(start, cluster)
    workers = simulated_workers(changes.catalog or recording.catalog) if "launcher" in replica.services else {}
    run = VirtualRun((), workers, (), start, tally.see, replica=replica)

    messages = [m for m in recording.source.messages() if not (changes.catalog and _is_catalog(m))]
    # What stood at the start is applied as it was and then changed, so that its nodes drift as they really would.
    opening = [(m.source, _changed(m.outputs, changes, objects=False)) for m in messages if m.time <= start]
    if changes.objects:
        source, outputs = opening.pop() if opening else ("watcher", [])
        opening.append((source, [*outputs, *map(Demand, changes.objects.values())]))
    for source, outputs in opening:
        run.append(source, outputs)
    for message in messages:
        if message.time > start:
            run.at(message.time, message.source, _changed(message.outputs, changes, objects=True))

    for _ in play(run, end, progress):
        pass
    tally.close(end, cluster)
    return tally


def _is_catalog(message: Message) -> bool:
    return isinstance(message.outputs[0], CatalogUpdated)


def _changed(outputs: Sequence[Output], changes: Changes, *, objects: bool) -> list[Output]:
    def change(payload: Payload) -> Payload:
        if isinstance(payload, ServiceStarted):
            return changes.started(payload)
        if isinstance(payload, Scenario) and payload.subject not in changes.objects:
            return _with_objects(payload, changes)
        return changes.instead_of(payload) if objects and isinstance(payload, Object) else payload

    return [Demand(change(each.payload)) if isinstance(each, Demand) else change(each) for each in outputs]


def _with_objects(scenario: Scenario, changes: Changes) -> Scenario:
    """Or a step that applies an object again would undo the change."""
    if not changes.objects:
        return scenario
    steps = (replace(step, apply=tuple(map(changes.instead_of, step.apply))) for step in scenario.steps)
    return replace(scenario, steps=tuple(steps))
