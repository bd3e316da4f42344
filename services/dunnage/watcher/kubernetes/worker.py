"""Runs the watches, and tells the log whether it can be trusted."""

import asyncio
import logging
import time
from collections.abc import Sequence

from dunnage.kube.client import ApiError, Kube
from dunnage.kube.mirror import Mirror, explain
from dunnage.kube.resources import LEASES, NAMESPACES
from dunnage.kube.settings import KubeSettings
from dunnage.runtime.context import Context
from dunnage.runtime.service import Port, UnfitError, Worker
from dunnage.schema.system import RivalSeen, ViewLost, ViewSynced
from dunnage.watcher.kubernetes.compactor import OPTIONAL, WATCHED, Compactor
from dunnage.watcher.kubernetes.recorder import Recorder
from dunnage.watcher.kubernetes.rival import GRACE, Rival
from dunnage.watcher.kubernetes.sampler import Sampler

_logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 30
_CHECK_SECONDS = 0.25
# A watch that resumes is accepted first, and only then sends its backlog or its 410.
_SETTLE_SECONDS = 1


def create_worker(context: Context) -> Worker:
    return ClusterWatcher(KubeSettings.parse(context.values))


class ClusterWatcher(Worker):
    def __init__(self, settings: KubeSettings) -> None:
        self._settings = settings

    async def run(self, port: Port) -> None:
        recorder, rival = Recorder(port), Rival()
        async with Kube(self._settings.kubeconfig) as kube:
            mirrors = [
                Mirror(kube, resource, Compactor(kind, recorder), optional=resource in OPTIONAL)
                for resource, kind in WATCHED.items()
            ]
            named = {"fieldSelector": f"metadata.name={self._settings.karpenter_lease}"}
            mirrors.append(Mirror(kube, LEASES, rival, query=named))
            if problems := _distinct(await asyncio.gather(*(mirror.probe() for mirror in mirrors))):
                raise UnfitError("the watcher cannot read the cluster:\n  " + "\n  ".join(problems))
            health = _Health(kube, port, recorder, mirrors, rival)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for work in (recorder.run(), health.run(), Sampler(kube, port).run(), *map(Mirror.run, mirrors)):
                        tasks.create_task(work)
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None


class _Health:
    """Its reports pass through the recorder, so each follows in the log all that had been seen when it was made."""

    def __init__(self, kube: Kube, port: Port, recorder: Recorder, mirrors: Sequence[Mirror], rival: Rival) -> None:
        self._kube, self._port, self._recorder, self._mirrors, self._rival = kube, port, recorder, mirrors, rival
        self._holder = port.cluster.state.rival
        self._lost = False
        self._heartbeat_due = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            now = time.monotonic()
            current_for = now - max(mirror.current_since or now for mirror in self._mirrors)
            await self._report_rival(current_for)
            if problems := _distinct([mirror.problem for mirror in self._mirrors]):
                await self._report_loss(problems[0])
            elif current_for >= _SETTLE_SECONDS and now >= self._heartbeat_due:
                await self._heartbeat()

    async def _report_rival(self, current_for: float) -> None:
        holder = self._rival.holder(self._port.now())
        # While the API server was away, a running Karpenter could not renew its lease either.
        if holder == self._holder or (not holder and current_for < GRACE.total_seconds()):
            return
        self._holder = holder
        await self._recorder.put(RivalSeen(holder))
        if holder and not self._port.cluster.settings("watcher").shadow:
            _logger.warning("refusing to act: %s holds Karpenter's leader lease; scale Karpenter to 0 first", holder)

    async def _report_loss(self, problem: str) -> None:
        self._heartbeat_due = 0
        if not self._lost:
            self._lost = True
            _logger.warning("the view of the cluster is lost, and nothing is decided until it is back: %s", problem)
            await self._recorder.put(ViewLost(problem))

    async def _heartbeat(self) -> None:
        try:
            # An API server that is frozen, or cut off from etcd, keeps its watches open and silent.
            await self._kube.get(NAMESPACES.path(), {"limit": 1})
        except ApiError as error:
            await self._report_loss(explain(NAMESPACES, error))
            return
        if self._lost:
            _logger.info("the view of the cluster is back")
        self._lost, self._heartbeat_due = False, time.monotonic() + _HEARTBEAT_SECONDS
        await self._recorder.put(ViewSynced())


def _distinct(problems: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, problems)))
