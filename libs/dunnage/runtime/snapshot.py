"""A replica as bytes: gzipped JSON Lines. The first has the fold's and the services' state, each other an object."""

import gzip
import io
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from dunnage.cluster.state import State
from dunnage.cluster.view import Cluster
from dunnage.runtime.replica import Replica, ServiceTypes
from dunnage.schema.codec import MALFORMED, decode_payload
from dunnage.schema.events import Object

# A new field with a default needs no new format. Any other change adds a row here, from the format that it replaces:
# a function that rewrites the lines of that format, decoded as plain JSON, into those of the next.
FORMAT = 1
MIGRATIONS: Mapping[int, Callable[[Iterator[Any]], Iterable[Any]]] = {}

_LINES_A_WRITE = 1000
_UNREADABLE = (*MALFORMED, OSError, EOFError, zlib.error)


class SnapshotError(Exception):
    """It is damaged, or a later version wrote it."""


class _Format(msgspec.Struct):
    format: int


class _Header(_Format):
    cluster: State
    services: dict[str, msgspec.Raw]


_OBJECT = msgspec.json.Decoder(tuple[str, msgspec.Raw])


def dump(replica: Replica) -> bytes:
    encoder = msgspec.json.Encoder()
    states = {name: msgspec.Raw(encoder.encode(service.state)) for name, service in replica.services.items()}
    objects = ((stored.TYPE, stored) for stored in replica.cluster.objects())
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as file:
        file.write(encoder.encode_lines([_Header(FORMAT, replica.cluster.state, states)]))
        while some := list(itertools.islice(objects, _LINES_A_WRITE)):
            file.write(encoder.encode_lines(some))
    return buffer.getvalue()


def load(snapshot: bytes, services: ServiceTypes) -> Replica:
    services = list(services)
    try:
        lines = _current_lines(snapshot)
        header = msgspec.json.decode(next(lines), type=_Header)
        states = {
            service.name: msgspec.json.decode(header.services[service.name], type=service.state_type)
            for service in services
            if service.name in header.services
        }
        payloads = itertools.starmap(decode_payload, map(_OBJECT.decode, lines))
        cluster = Cluster(header.cluster, (payload for payload in payloads if isinstance(payload, Object)))
        return Replica(services, cluster, states)
    except (*_UNREADABLE, LookupError) as error:  # the last, if its state names an object that it lacks
        raise SnapshotError(f"it is damaged: {error!r}") from None


def check(snapshot: bytes) -> None:
    """Raises SnapshotError if `load` would for damage or for its format, without the memory of a second cluster."""
    try:
        for _ in _current_lines(snapshot):
            pass
    except _UNREADABLE as error:
        raise SnapshotError(f"it is damaged: {error}") from None


def _current_lines(snapshot: bytes) -> Iterator[bytes]:
    file = io.BufferedReader(gzip.GzipFile(fileobj=io.BytesIO(snapshot)), 2**20)
    first = file.readline()
    found = msgspec.json.decode(first, type=_Format).format
    lines = itertools.chain([first], file)
    if found == FORMAT:
        return lines
    if found not in MIGRATIONS:
        raise SnapshotError(f"it is in format {found}, and this version reads up to {FORMAT}")
    documents: Iterator[Any] = map(msgspec.json.decode, lines)
    for older in range(found, FORMAT):
        documents = iter(MIGRATIONS[older](documents))
    return map(msgspec.json.encode, documents)
