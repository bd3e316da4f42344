"""Files, folders and standard input, to the documents in them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from dunnage.manifests.fields import deeper_than
from dunnage.manifests.yaml_stream import MOST_DEPTH, TOO_DEEP, YamlStream, number_or_text, stands_alone
from dunnage.schema.errors import InputError
from dunnage.schema.files import file_name, read_text
from dunnage.schema.units import GIB, MIB

MOST_BYTES = GIB
MOST_JSON_OBJECT_BYTES = 64 * MIB
SUFFIXES = (".yaml", ".yml", ".json")

_JSON_START = re.compile(r"\s*[{\[]")
_OUTLINE = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])
_ENTRIES = msgspec.json.Decoder(list[msgspec.Raw])
_VALUE = msgspec.json.Decoder(float_hook=number_or_text)


class Document(NamedTuple):
    source: str  # the file, and the line or place in it
    body: dict[str, Any]


def read_documents(paths: Iterable[str | Path], warnings: list[str] | None = None) -> Iterator[Document]:
    """The objects of a List come one by one, so that a dump is never in memory as a whole. Raises InputError."""
    warnings = [] if warnings is None else warnings
    for given in paths:
        for path in [None] if given == "-" else _files(given):
            for source, body in _values(path, warnings):
                if _is_object(body, source, warnings):
                    yield Document(source, body)


def decode_json(data: bytes | msgspec.Raw, source: str) -> Any:
    if len(data) > MOST_JSON_OBJECT_BYTES:
        raise InputError(f"{source}: one object is larger than the limit of {MOST_JSON_OBJECT_BYTES // MIB} MiB")
    try:
        value = _VALUE.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{source}: not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    except RecursionError:
        raise InputError(f"{source}: {TOO_DEEP}") from None
    if deeper_than(value, MOST_DEPTH):
        raise InputError(f"{source}: {TOO_DEEP}")
    return value


def _files(given: str | Path) -> list[Path]:
    if not given:
        raise InputError("-f '': give a file, a folder, or - for stdin")
    if not os.path.isdir(given):  # noqa: PTH112 - unlike Path's, it raises nothing for a name that is too long
        return [Path(given)]

    def unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    found = []
    for folder, folders, names in os.walk(given, onerror=unreadable):
        # Hidden ones hold a repository's own files, an editor's locks, and a mounted ConfigMap's second copy.
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if name.lower().endswith(SUFFIXES) and name[0] != "."]
    if not found:
        raise InputError(f"{given}: the folder has no {', '.join(SUFFIXES)} files")
    return sorted(found)


def _values(path: Path | None, warnings: list[str]) -> Iterator[tuple[str, Any]]:
    text, name = read_text(path, MOST_BYTES), file_name(path)
    outlines = _json_outlines(text, name) if _JSON_START.match(text) else None
    if outlines is None:
        yield from ((f"{name}:{line}", value) for line, value in YamlStream(text, name, warnings))
    for outline in outlines or ():
        yield from _json_values(outline, name)


def _json_outlines(text: str, name: str) -> list[dict[str, msgspec.Raw] | list[msgspec.Raw]] | None:
    """Each of the values that follow one another, parsed one level deep. None if it may yet be YAML."""
    try:
        return _OUTLINE.decode_lines(text)
    except RecursionError:
        raise InputError(f"{name}: {TOO_DEEP}") from None
    except msgspec.DecodeError as error:
        if not name.lower().endswith(".json"):
            return None
        cause, _, offset = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        line = text.encode().count(b"\n", 0, int(offset[:-1]) if offset else None) + 1
        raise InputError(f"{name}:{line}: not valid JSON: {cause}") from None


def _json_values(outline: dict[str, msgspec.Raw] | list[msgspec.Raw], name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(outline, list):
        yield from ((f"{name}: [{index}]", decode_json(raw, name)) for index, raw in enumerate(outline))
        return
    body: dict[str, Any] = {}
    for key, raw in outline.items():
        if key != "items" or memoryview(raw)[0] != ord("["):
            body[key] = decode_json(raw, name)
            continue
        body[key] = []
        for index, entry in enumerate(_ENTRIES.decode(raw)):
            if stands_alone(item := decode_json(entry, name)):
                yield f"{name}: items[{index}]", item
            else:
                body[key].append(item)
    yield name, body


def _is_object(body: Any, source: str, warnings: list[str]) -> bool:
    if body is None or body == {}:
        return False
    if not isinstance(body, dict):
        # Not shown: a file given by mistake may be a key or a password.
        raise InputError(f"{source}: not a Kubernetes object, which is a mapping with apiVersion, kind and metadata")
    if "kind" in body or "metadata" in body or "spec" in body or "items" in body:
        return True
    warnings.append(f"{source}: has no kind, so it is not a Kubernetes object; passed over")
    return False
