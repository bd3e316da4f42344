"""Short ways to write a metric family."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from dunnage.exporter.totals import BUCKET_SECONDS, Totals

# From the values of its labels, as a tuple, to the value of a series.
Series = Mapping[Any, float]


def gauge(name: str, meaning: str, labels: str, series: Series) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels.split())
    for values, value in series.items():
        family.add_metric(values, value)
    return family


def scalar(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(name, meaning, value)


def counter(name: str, meaning: str, labels: str, series: Series, zeros: Iterable[tuple[str, ...]] = ()) -> Metric:
    """A series that first appears at 1 shows no rate, so those that can be foreseen start at 0."""
    family = CounterMetricFamily(name, meaning, labels=labels.split())
    for values, value in {**dict.fromkeys(zeros, 0), **series}.items():
        family.add_metric(values, value)
    return family


def histogram(name: str, meaning: str, totals: Totals, metric: str) -> Metric:
    bounds = [*(str(float(bound)) for bound in BUCKET_SECONDS), "+Inf"]
    durations = dict(totals.timed(metric)).get(())
    counts = accumulate(durations.buckets if durations else [0] * len(bounds))
    buckets = list(zip(bounds, counts, strict=True))
    return HistogramMetricFamily(name, meaning, buckets, durations.seconds if durations else 0)
