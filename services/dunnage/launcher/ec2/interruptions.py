"""Reads EventBridge's notices from the interruption queue."""

import logging
from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from dunnage.launcher.ec2.api import Aws
from dunnage.launcher.ec2.instances import instance_id
from dunnage.runtime.service import Port
from dunnage.schema.provisioning import InstanceNotice, InstanceTerminated

_WARNING_TIME = timedelta(minutes=2)
_SCHEDULED = ("EC2", "scheduledChange")

log = logging.getLogger(__name__)


class _Entity(msgspec.Struct, rename="camel"):
    entity_value: str = ""


class _Detail(msgspec.Struct, rename="camel"):
    instance_id: str = msgspec.field(default="", name="instance-id")
    state: str = ""
    service: str = ""
    event_type_category: str = ""
    affected_entities: list[_Entity] = []


class _Message(msgspec.Struct, rename="kebab"):
    source: str
    detail_type: str
    detail: _Detail
    time: datetime | None = None


class InterruptionQueue:
    def __init__(self, aws: Aws, name_or_url: str) -> None:
        self._aws, self._name = aws, name_or_url
        self._url = name_or_url if "://" in name_or_url else ""

    async def poll(self, port: Port) -> None:
        """A message is deleted only once the log has it. One that concerns none of our nodes is deleted too."""
        self._url = self._url or (await self._aws.call("sqs", "get_queue_url", QueueName=self._name))["QueueUrl"]
        reply = await self._aws.call(
            "sqs",
            "receive_message",
            QueueUrl=self._url,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=20,
            VisibilityTimeout=20,
        )
        if not (messages := reply.get("Messages")) or port.cluster.shadow("launcher"):
            return
        claims = {instance_id(claim.provider_id): claim.name for claim in port.cluster.state.claims.values()}
        if facts := [fact for message in messages for fact in _facts(message["Body"], claims, port.now())]:
            await port.append(facts)
        entries = [{"Id": str(i), "ReceiptHandle": message["ReceiptHandle"]} for i, message in enumerate(messages)]
        await self._aws.call("sqs", "delete_message_batch", QueueUrl=self._url, Entries=entries)


def _facts(body: str, claims: dict[str | None, str], now: datetime) -> Iterator[InstanceNotice | InstanceTerminated]:
    try:
        message = msgspec.json.decode(body, type=_Message)
    except msgspec.DecodeError as error:
        log.warning("dropping a message of the interruption queue: %s", error)
        return
    detail = message.detail
    for key in (detail.instance_id, *(entity.entity_value for entity in detail.affected_entities)):
        if key in claims and (fact := _fact(message, claims[key], now)):
            yield fact


def _fact(message: _Message, claim: str, now: datetime) -> InstanceNotice | InstanceTerminated | None:
    detail = message.detail
    match message.source, message.detail_type:
        case "aws.ec2", "EC2 Spot Instance Interruption Warning":
            return InstanceNotice(claim, "SpotInterruption", _time_left(message, now))
        case "aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning":
            return InstanceNotice(claim, "ReservationEnding", _time_left(message, now))
        case "aws.ec2", "EC2 Instance Rebalance Recommendation":
            return InstanceNotice(claim, "Rebalance")
        case "aws.ec2", "EC2 Instance State-change Notification" if detail.state in ("stopping", "stopped"):
            return InstanceNotice(claim, "Stopping")
        case "aws.ec2", "EC2 Instance State-change Notification" if detail.state in ("shutting-down", "terminated"):
            return InstanceTerminated(claim)
        case "aws.health", "AWS Health Event" if (detail.service, detail.event_type_category) == _SCHEDULED:
            return InstanceNotice(claim, "ScheduledChange")
    return None


def _time_left(message: _Message, now: datetime) -> timedelta:
    """An age that cannot be right is not held against the node: with no time left, it would go undrained."""
    age = now - message.time if message.time and message.time.tzinfo else timedelta()
    return _WARNING_TIME - age if timedelta() < age < _WARNING_TIME else _WARNING_TIME
