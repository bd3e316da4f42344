"""Prints the JSON Schema of an event. `make schema` writes it to docs/events.schema.json."""

import json
from typing import Any

import msgspec

from dunnage.schema.codec import PAYLOADS
from dunnage.schema.events import Event


def event_schema() -> dict[str, Any]:
    types = sorted(PAYLOADS)
    (envelope, *payloads), definitions = msgspec.json.schema_components([Event[Any], *map(PAYLOADS.get, types)])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop(envelope["$ref"].rpartition("/")[2]),
        "title": "A dunnage event",
        "description": "Later versions may add types and fields. A field at its default is left out.",
        "allOf": [
            {"if": {"properties": {"type": {"const": name}}}, "then": {"properties": {"data": payload}}}
            for name, payload in zip(types, payloads, strict=True)
        ],
        "$defs": dict(sorted(definitions.items())),
    }


def _lines(value: Any) -> str:
    """One definition a line, so that a change shows as a small diff."""
    if isinstance(value, list) and isinstance(value[0], dict):
        return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"
    if isinstance(value, dict):
        return "{\n" + ",\n".join(f"    {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()) + "\n  }"
    return json.dumps(value)


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"  {json.dumps(key)}: {_lines(value)}" for key, value in event_schema().items()) + "\n}")
