"""What the metrics APIs report. Values are in thousandths, rounded up, as the HPA controller counts them.

`HpaSampled` is what a poller logs. The three objects are what a user or a harness applies: they stand, as if an API
served them, until they are replaced or deleted.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from dunnage.schema.events import Namespaced, Payload, Record
from dunnage.schema.hpa import AboutHpa, Metric
from dunnage.schema.selectors import Labels

T = TypeVar("T")

_MILLISECOND = timedelta(milliseconds=1)

Window = tuple[datetime, datetime]  # when a CPU sample began and ended


class PodMetrics(Namespaced, frozen=True):
    timestamp: datetime
    window: timedelta
    containers: dict[str, dict[str, int]] = {}  # use by container and resource

    def used(self, resource: str, container: str = "") -> int | None:
        """By that container or by all. None unless every container in question has a figure."""
        measured = [self.containers.get(container, {})] if container else self.containers.values()
        if not measured or any(resource not in usage for usage in measured):
            return None
        return sum(usage[resource] for usage in measured)


class Series(Record, frozen=True):
    value: int
    about: str = ""  # of a custom metric, `<kind>/<name>`
    labels: Labels = {}


class CustomMetric(Namespaced, frozen=True):
    """The items of a MetricValueList that have this name. They join the series applied earlier, or replace them."""

    series: tuple[Series, ...]


class ExternalMetric(Namespaced, frozen=True):
    """The same, of an ExternalMetricValueList."""

    series: tuple[Series, ...]


class LoadSet(Payload, frozen=True):
    """The simulated use of a whole workload from now on. What is left out stays as it was."""

    TYPE = "load.set"

    workload: str  # its subject
    cpu: int | None = None  # millicores
    memory: int | None = None  # bytes

    @property
    def subject(self) -> str:
        return self.workload


class HpaSampled(AboutHpa, frozen=True):
    """All that one HPA reads in one period, in columns, with a row for each pod. `Readings` packs and unpacks it."""

    TYPE = "hpa.sampled"

    prefix: str = ""  # that all the pods' names share
    pods: tuple[str, ...] = ()  # the rest of each name
    per_pod: dict[str, tuple[int | None, ...]] = {}  # by `Metric.key`, as are totals and errors
    # CPU alone needs times. Both columns are in milliseconds, and hold one figure if every pod has the same.
    newest: datetime | None = None
    ages: tuple[int, ...] = ()  # how long before `newest` each window ended
    windows: tuple[int, ...] = ()
    totals: dict[str, int] = {}
    errors: dict[str, str] = {}


@dataclass(slots=True)
class Readings:
    """What is known of one HPA's metrics, by `Metric.key` and by pod name."""

    per_pod: dict[str, dict[str, int]] = field(default_factory=dict)
    windows: dict[str, Window] = field(default_factory=dict)  # of every pod with a CPU figure
    totals: dict[str, int] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def add_resource(self, metric: Metric, samples: Iterable[PodMetrics]) -> None:
        column = self.per_pod.setdefault(metric.key, {})
        for sample in samples:
            if (used := sample.used(metric.name, metric.container)) is not None:
                column[sample.name] = used
                if metric.is_cpu:
                    self.windows[sample.name] = (sample.timestamp - sample.window, sample.timestamp)

    def pack(self, hpa: str) -> HpaSampled:
        names = sorted({name for column in self.per_pod.values() for name in column})
        prefix = os.path.commonprefix(names)  # noqa: RUF071 (these are names, not paths)
        newest = max((end for _, end in self.windows.values()), default=None)
        ages, lengths = [], []
        if newest is not None:
            filler = next(iter(self.windows.values()))
            for start, end in (self.windows.get(name, filler) for name in names):
                # Rounded so that no window seems to begin later than it did.
                ages.append(-((end - newest) // _MILLISECOND))
                lengths.append(-((start - end) // _MILLISECOND))
        return HpaSampled(
            hpa,
            prefix=prefix,
            pods=tuple(name[len(prefix) :] for name in names),
            per_pod={key: tuple(map(column.get, names)) for key, column in self.per_pod.items() if column},
            newest=newest,
            ages=_collapsed(ages),
            windows=_collapsed(lengths),
            totals=self.totals,
            errors=self.errors,
        )

    @classmethod
    def unpack(cls, sample: HpaSampled) -> "Readings":
        names = [sample.prefix + rest for rest in sample.pods]
        readings = cls(totals=dict(sample.totals), errors=dict(sample.errors))
        for key, column in sample.per_pod.items():
            readings.per_pod[key] = {n: value for n, value in zip(names, column, strict=True) if value is not None}
        if sample.newest is not None:
            rows = zip(names, _spread(sample.ages, len(names)), _spread(sample.windows, len(names)), strict=True)
            for name, age, length in rows:
                end = sample.newest - age * _MILLISECOND
                readings.windows[name] = (end - length * _MILLISECOND, end)
        return readings


def _collapsed(column: Sequence[T]) -> tuple[T, ...]:
    return tuple(column[:1] if len(set(column)) == 1 else column)


def _spread(column: tuple[T, ...], rows: int) -> tuple[T, ...]:
    return column * rows if len(column) == 1 else column
