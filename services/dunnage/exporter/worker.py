"""Serves the cluster's metrics while its process leads, and so has read the whole log."""

import asyncio
from collections.abc import Iterator
from typing import Any

from prometheus_client.core import Metric

from dunnage.exporter import karpenter, own
from dunnage.exporter.settings import ExporterSettings
from dunnage.exporter.totals import Totals
from dunnage.runtime.context import Context
from dunnage.runtime.service import Port, Service, Worker


def create_worker(context: Context) -> "ClusterCollector":
    collector = ClusterCollector(ExporterSettings.parse(context.values))
    context.registry.register(collector)
    return collector


class ClusterCollector(Worker):
    def __init__(self, settings: ExporterSettings) -> None:
        self._settings = settings
        self._totals = Totals()
        self._port: Port | None = None

    def begin(self, service: Service[Any]) -> None:
        self._totals = service.state

    async def run(self, port: Port) -> None:
        self._port = port
        try:
            await asyncio.Event().wait()
        finally:
            self._port = None

    def collect(self) -> Iterator[Metric]:
        if self._port is None:
            return
        cluster, now = self._port.cluster, self._port.now()
        yield from own.metrics(cluster, self._totals, now)
        # In shadow Karpenter serves these itself, and its dashboards would count everything twice.
        if self._settings.karpenter_metrics and not cluster.shadow("scheduler"):
            yield from karpenter.metrics(cluster, self._totals, now)
