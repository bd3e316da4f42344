"""What an HPA's metrics read: a poller's sample where there is one, else the metrics that were applied."""

from dunnage.cluster.view import Cluster
from dunnage.schema.hpa import Hpa, Metric
from dunnage.schema.pods import Pod
from dunnage.schema.samples import CustomMetric, ExternalMetric, HpaSampled, PodMetrics, Readings, Series
from dunnage.schema.selectors import matches


def readings_of(cluster: Cluster, hpa: Hpa, pods: list[Pod], sample: HpaSampled | None) -> Readings:
    readings = Readings() if sample is None else Readings.unpack(sample)
    for metric in hpa.metrics:
        if not any(metric.key in known for known in (readings.per_pod, readings.totals, readings.errors)):
            _add_applied(readings, cluster, hpa, metric, pods)
    return readings


def _add_applied(readings: Readings, cluster: Cluster, hpa: Hpa, metric: Metric, pods: list[Pod]) -> None:
    key = f"{hpa.namespace}/{metric.name}"
    if metric.is_resource:
        applied = cluster.all(PodMetrics)
        readings.add_resource(metric, (applied[pod.key] for pod in pods if pod.key in applied))
    elif metric.source == "External":
        external = cluster.all(ExternalMetric).get(key)
        if values := [s.value for s in (external.series if external else ()) if matches(metric.selector, s.labels)]:
            readings.totals[metric.key] = sum(values)
    elif custom := cluster.all(CustomMetric).get(key):
        by_object = {series.about: series.value for series in custom.series if _answers(series, metric)}
        if metric.described is None:
            named = ((pod.name, by_object.get(f"Pod/{pod.name}")) for pod in pods)
            readings.per_pod[metric.key] = {name: value for name, value in named if value is not None}
        else:
            kind = metric.described.kind
            # An HPA can read no namespace but its own, whichever it names.
            about = f"{kind}/{hpa.namespace if kind == 'Namespace' else metric.described.name}"
            if about in by_object:
                readings.totals[metric.key] = by_object[about]


def _answers(series: Series, metric: Metric) -> bool:
    """An adapter need not say which selector a value answers, so one without labels answers any."""
    return not series.labels or matches(metric.selector, series.labels)
