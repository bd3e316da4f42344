"""Reads the three metrics APIs for every HPA, once a period."""

import asyncio
import re
from collections import defaultdict
from http import HTTPStatus

from dunnage.cluster.hpas import pods_of, target_of
from dunnage.kube.client import ApiError, Document, Kube
from dunnage.kube.resources import Resource
from dunnage.manifests.replies import sample_of
from dunnage.runtime.service import Port
from dunnage.schema.hpa import Described, Hpa, Metric
from dunnage.schema.samples import HpaSampled
from dunnage.schema.selectors import Selector
from dunnage.schema.workloads import Workload

_CUSTOM, _EXTERNAL = "custom.metrics.k8s.io/v1beta2", "external.metrics.k8s.io/v1beta1"
_POD_METRICS = Resource("metrics.k8s.io/v1beta1", "PodMetrics", "pods")
_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?v[0-9a-z]+")
_SYNTAX = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
# For each source of metrics, so that an adapter that hangs holds up neither the others nor a relist.
_CALLS_IN_FLIGHT = 4
_PATIENCE = 2 / 3  # of a period


class Sampler:
    def __init__(self, kube: Kube, port: Port) -> None:
        self._kube, self._port = kube, port
        self._in_flight: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_CALLS_IN_FLIGHT))
        self._resources: dict[Described, str] = {}

    async def run(self) -> None:
        while True:
            while not self._port.cluster.synced:
                await self._port.changed()
            cluster, began = self._port.cluster, asyncio.get_running_loop().time()
            period = cluster.settings("hpa").hpa_sync_period.total_seconds()
            targets = [(hpa, target) for hpa in cluster.all(Hpa).values() if (target := target_of(cluster, hpa))]
            deadline = began + _PATIENCE * period
            if samples := await asyncio.gather(*(self._sample(hpa, target, deadline) for hpa, target in targets)):
                await self._port.append(samples)
            await asyncio.sleep(began + period - asyncio.get_running_loop().time())

    async def _sample(self, hpa: Hpa, target: Workload, deadline: float) -> HpaSampled:
        asked = {_question(metric): metric for metric in hpa.metrics}
        answers = await asyncio.gather(*(self._reply(metric, target, deadline) for metric in asked.values()))
        answered = dict(zip(asked, answers, strict=True))
        replies = {metric.key: answered[_question(metric)] for metric in hpa.metrics}
        return sample_of(hpa, [pod.name for pod in pods_of(self._port.cluster, target)], replies)

    async def _reply(self, metric: Metric, target: Workload, deadline: float) -> Document | str:
        try:
            async with asyncio.timeout_at(deadline), self._in_flight[metric.source]:
                path, selectors = await self._request(metric, target)
                return await self._kube.get(path, {name: _written(s) for name, s in selectors.items() if s})
        except TimeoutError:
            return "its metrics API did not answer in time"
        except ApiError as error:
            absent = error.status == HTTPStatus.NOT_FOUND
            return f"the cluster does not serve it: {error}" if absent else str(error)

    async def _request(self, metric: Metric, target: Workload) -> tuple[str, dict[str, Selector]]:
        namespace = target.namespace
        if metric.is_resource:
            return _POD_METRICS.path(namespace=namespace), {"labelSelector": target.selector}
        if metric.source == "External":
            return Resource(_EXTERNAL, "", metric.name).path(namespace=namespace), {"labelSelector": metric.selector}
        selectors = {"metricLabelSelector": metric.selector}
        if metric.described is None:
            selectors["labelSelector"] = target.selector
            return Resource(_CUSTOM, "", "pods").path(f"{namespace}/*", metric.name), selectors
        if metric.described.kind == "Namespace":
            return Resource(_CUSTOM, "", "metrics").path(f"{namespace}/{metric.name}"), selectors
        about = Resource(_CUSTOM, "", await self._resource_of(metric.described))
        return about.path(f"{namespace}/{metric.described.name}", metric.name), selectors

    async def _resource_of(self, described: Described) -> str:
        """The custom metrics API names a kind by its plural, which only discovery knows."""
        if described not in self._resources:
            group = Resource(described.api_version or "v1", described.kind, "")
            # The API server lets any text stand as an apiVersion here, and it is about to become a path.
            valid = _API_VERSION.fullmatch(group.api_version)
            served = (await self._kube.get(group.path())).get("resources", ()) if valid else ()
            plurals = [each["name"] for each in served if each["kind"] == described.kind and "/" not in each["name"]]
            if not plurals:
                raise ApiError(HTTPStatus.NOT_FOUND, f"{group.api_version} has no kind {described.kind}")
            self._resources[described] = str(group._replace(plural=plurals[0]))
        return self._resources[described]


def _question(metric: Metric) -> str:
    """One reply serves every resource metric."""
    return "" if metric.is_resource else metric.key


def _written(selector: Selector) -> str:
    # `a=b` where it will do: some adapters, KEDA's among them, read no other form.
    return ",".join(
        f"{each.key}={each.values[0]}"
        if each.operator == "In" and len(each.values) == 1
        else _SYNTAX[each.operator].format(each.key, ",".join(each.values))
        for each in selector
    )
