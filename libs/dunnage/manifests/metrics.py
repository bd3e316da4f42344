"""Reads what the metrics APIs serve, as a user or a harness applies it."""

from collections import defaultdict

from dunnage.manifests.fields import Field
from dunnage.manifests.meta import name_of, namespace_of
from dunnage.schema.events import Payload
from dunnage.schema.samples import CustomMetric, ExternalMetric, PodMetrics, Series


def read_pod_metrics(document: Field) -> PodMetrics:
    containers = {
        container["name"].text(): {resource: _use(used) for resource, used in container["usage"].entries() if used}
        for container in document["containers"].items()
    }
    timestamp, window = document["timestamp"].time(), document["window"].duration()
    return PodMetrics(name_of(document), namespace_of(document), timestamp, window, containers)


def _use(used: Field) -> int:
    if (thousandths := used.quantity(scale=1000)) < 0:
        used.fail("must not be negative")
    return thousandths


def read_custom_metrics(document: Field) -> list[Payload]:
    found: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for item in document["items"].items():
        about = item["describedObject"].required()
        kind, name = about["kind"].text(), about["name"].text()
        # What `kubectl get --raw` prints has no namespace but its items'.
        implied = name if kind == "Namespace" else about["namespace"].text("")
        namespace = implied if implied and not document["metadata"]["namespace"] else namespace_of(document)
        if item["metricName"]:  # v1beta1
            metric, selector = item["metricName"], item["selector"]
        else:
            metric, selector = item["metric"]["name"], item["metric"]["selector"]
        series = Series(item["value"].quantity(scale=1000), f"{kind}/{name}", selector["matchLabels"].labels())
        found[metric.text(), namespace].append(series)
    return [CustomMetric(name, namespace, tuple(series)) for (name, namespace), series in found.items()]


def read_external_metrics(document: Field) -> list[Payload]:
    found: dict[str, list[Series]] = defaultdict(list)
    for item in document["items"].items():
        series = Series(item["value"].quantity(scale=1000), labels=item["metricLabels"].labels())
        found[item["metricName"].text()].append(series)
    return [ExternalMetric(name, namespace_of(document), tuple(series)) for name, series in found.items()]
