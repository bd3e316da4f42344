"""Makes the actuator's calls."""

from collections.abc import Sequence

from dunnage.actuator import calls, rights
from dunnage.actuator.events import post_notices
from dunnage.actuator.intents import BindPod, MarkNode, RemoveClaim, RemoveNode
from dunnage.actuator.notices import PostNotices
from dunnage.actuator.publisher import Publisher
from dunnage.kube.client import Kube
from dunnage.runtime.context import Context
from dunnage.runtime.service import Port, Worker
from dunnage.schema.disruption import EvictionRequested
from dunnage.schema.events import Output, Payload
from dunnage.schema.hpa import HpaScaled


def create_worker(context: Context) -> Worker:
    settings = context.settings
    if settings.cluster_provider != "kubernetes" or settings.shadow:
        # It gets no client, so no fault elsewhere can make it write.
        return Worker()
    needed = rights.TO_ACT + rights.TO_SCALE * (settings.hpa_mode == "scale")
    return ActuatorWorker(Kube.from_settings(context.values), needed)


class ActuatorWorker(Worker):
    def __init__(self, kube: Kube, needed: tuple[rights.Right, ...]) -> None:
        self._kube, self._needed = kube, needed

    async def run(self, port: Port) -> None:
        async with self._kube:
            await rights.require(self._kube, self._needed)
            await Publisher(self._kube, port).run()

    async def perform(self, port: Port, intent: Payload) -> Sequence[Output]:
        match intent:
            case BindPod():
                return await calls.bind(self._kube, intent)
            case MarkNode():
                await calls.mark_node(self._kube, intent)
            case RemoveNode():
                await calls.remove_node(self._kube, intent)
            case RemoveClaim():
                await calls.remove_claim(self._kube, intent)
            case EvictionRequested() if port.cluster.fresh(port.now()):
                pod = port.cluster.pods.by_key.get(intent.pod)
                return [await calls.evict(self._kube, intent, pod.owner if pod else "")]
            case HpaScaled():
                return [await calls.scale(self._kube, intent)]
            case PostNotices():
                return [await post_notices(self._kube, intent)]
        return ()
