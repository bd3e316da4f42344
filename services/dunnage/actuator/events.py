"""Posts notices as Kubernetes Events."""

import asyncio
import logging
from http import HTTPStatus

from dunnage.actuator.notices import PostNotices, Queued
from dunnage.kube import resources
from dunnage.kube.client import ApiError, Document, Kube
from dunnage.schema.chunks import chunks
from dunnage.schema.kubernetes import NoticesPosted
from dunnage.schema.units import format_time

_logger = logging.getLogger(__name__)

# Few, so that binds and evictions do not queue behind them.
_CALLS_IN_FLIGHT = 4
_LONGEST_NAME = 200
_KINDS = {
    "pod": resources.PODS,
    "node": resources.NODES,
    "nodepool": resources.NODE_POOLS,
    "ec2nodeclass": resources.NODE_CLASSES,
    "hpa": resources.HPAS,
}


async def post_notices(kube: Kube, intent: PostNotices) -> NoticesPosted:
    for chunk in chunks(intent.queued, _CALLS_IN_FLIGHT):
        await asyncio.gather(*(_post(kube, each) for each in chunk))
    return NoticesPosted(intent.queued[-1].number)


async def _post(kube: Kube, queued: Queued) -> None:
    try:
        about = await _reference(kube, queued)
        await kube.create(resources.EVENTS.path(namespace=about.get("namespace", "default")), _event(queued, about))
    except ApiError as error:
        if error.transient:
            raise
        # A conflict is this same Event, posted before a restart. One that is refused must not hold up the rest.
        if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            _logger.warning("an Event about %s was refused: %s", queued.notice.about, error)


async def _reference(kube: Kube, queued: Queued) -> Document:
    """`kubectl describe` finds an object's Events by its uid."""
    kind, _, key = queued.notice.about.partition("/")
    resource = _KINDS[kind]
    namespace, _, name = key.rpartition("/")
    uid = queued.uid if resource is resources.PODS else (await kube.get(resource.path(key)))["metadata"]["uid"]
    reference = {"apiVersion": resource.api_version, "kind": resource.kind, "name": name, "uid": uid}
    return reference | ({"namespace": namespace} if namespace else {})


def _event(queued: Queued, about: Document) -> Document:
    name = f"{about['name'][:_LONGEST_NAME].rstrip('.-')}.{int(queued.time.timestamp()):x}{queued.number:x}"
    return {
        "metadata": {"name": name},
        "involvedObject": about,
        "type": "Warning" if queued.notice.warning else "Normal",
        "reason": queued.notice.reason,
        "message": queued.notice.message,
        "source": {"component": "dunnage"},
        "firstTimestamp": format_time(queued.time),
        "lastTimestamp": format_time(queued.time),
        "count": 1,
    }
