"""Events to and from JSON lines, the same on the bus and in a file."""

import pkgutil
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

import msgspec
from msgspec.structs import force_setattr

from dunnage import schema
from dunnage.schema.errors import InputError
from dunnage.schema.events import FORMAT_VERSION, AnyEvent, Demand, Event, Output, Payload, Unknown

# An event whose `data` is still JSON text.
if TYPE_CHECKING:
    Envelope = Event[Any]
else:
    Envelope = Event[msgspec.Raw]

# What decoding raises for bytes that are not an event.
MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)


def _leaves(base: type[Payload]) -> Iterator[type[Payload]]:
    for subclass in base.__subclasses__():
        yield from _leaves(subclass) if subclass.__subclasses__() else [subclass]


def _payloads() -> dict[str, type[Payload]]:
    for module in pkgutil.iter_modules(schema.__path__):
        import_module(f"{schema.__name__}.{module.name}")
    return {cls.TYPE: cls for cls in _leaves(Payload) if "TYPE" in vars(cls)}


PAYLOADS = _payloads()

_ENCODER = msgspec.json.Encoder()
_ENVELOPE = msgspec.json.Decoder(Envelope)


@cache
def _decoder(cls: type[Payload]) -> "msgspec.json.Decoder[Payload]":
    return msgspec.json.Decoder(cls)


def decode_payload(event_type: str, data: bytes | msgspec.Raw) -> Payload:
    return _decoder(PAYLOADS.get(event_type, Unknown)).decode(data)


def decode_envelope(line: bytes | str, seq: int | None = None) -> Envelope:
    """`seq` is the position on the bus; a line from a file carries its own."""
    envelope = _ENVELOPE.decode(line)
    if envelope.v > FORMAT_VERSION:
        raise InputError(
            f"event {envelope.id} is in format {envelope.v}, and this version reads up to {FORMAT_VERSION}: "
            "upgrade dunnage"
        )
    if seq is not None:
        force_setattr(envelope, "seq", seq)
    return envelope


def decode(line: bytes | str, seq: int | None = None) -> AnyEvent:
    event = decode_envelope(line, seq)
    force_setattr(event, "data", decode_payload(event.type, event.data))
    return cast(AnyEvent, event)


def encode(event: AnyEvent | Envelope) -> bytes:
    return _ENCODER.encode(event)


def envelop(output: Output, *, id: str, source: str, time: datetime, basis: int | None = None) -> AnyEvent:
    demand = isinstance(output, Demand)
    data = output.payload if isinstance(output, Demand) else output
    return Event(id, data.TYPE, source, time, data.subject, data, FORMAT_VERSION, basis=basis, demand=demand)
