"""Events to and from JSON lines, the same on the bus and in a file."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import cast

import msgspec

# Imported for the payload classes that they define.
from dunnage.schema import disruption, hpa, machines, nodes, pools, provisioning, scenario, system, workloads  # noqa: F401
from dunnage.schema.events import FORMAT_VERSION, AnyEvent, Demand, Event, Output, Payload, Unknown


def _leaves(base: type[Payload]) -> Iterator[type[Payload]]:
    for subclass in base.__subclasses__():
        yield from _leaves(subclass) if subclass.__subclasses__() else [subclass]


PAYLOADS: dict[str, type[Payload]] = {cls.TYPE: cls for cls in _leaves(Payload) if "TYPE" in vars(cls)}

_ENCODER = msgspec.json.Encoder()
_ENVELOPE = msgspec.json.Decoder(Event[msgspec.Raw])  # type: ignore[type-var]


@cache
def _decoder(cls: type[Payload]) -> "msgspec.json.Decoder[Payload]":
    return msgspec.json.Decoder(cls)


def decode_payload(event_type: str, data: bytes | msgspec.Raw) -> Payload:
    return _decoder(PAYLOADS.get(event_type, Unknown)).decode(data)


def decode(line: bytes, seq: int | None = None) -> AnyEvent:
    """Raises msgspec.DecodeError. `seq` is the position on the bus; a line from a file carries its own."""
    event = _ENVELOPE.decode(line)
    data = decode_payload(event.type, event.data)
    return cast(AnyEvent, msgspec.structs.replace(event, data=data, seq=event.seq if seq is None else seq))


def encode(event: AnyEvent) -> bytes:
    return _ENCODER.encode(event)


def envelop(output: Output, *, id: str, source: str, time: datetime, basis: int | None = None) -> AnyEvent:
    demand = isinstance(output, Demand)
    data = output.payload if isinstance(output, Demand) else output
    return Event(id, data.TYPE, source, time, data.subject, data, FORMAT_VERSION, basis=basis, demand=demand)
