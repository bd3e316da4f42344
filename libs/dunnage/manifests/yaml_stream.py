"""YAML to plain values, built straight from libyaml's events.

PyYAML's own loader would hold a whole dump at fifty times its size, recurse in C without bound, and turn the label
value 1.10 into 1.1. Here the objects of a List are handed over one at a time, limits apply as the text is read, and a
scalar becomes a number or a boolean only if that can be turned back into the same text.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import yaml
from yaml import events
from yaml.cyaml import CParser  # type: ignore[attr-defined]

from dunnage.manifests.fields import deeper_than, shown
from dunnage.schema.errors import InputError

MOST_DEPTH = 100
TOO_DEEP = f"nested more than the limit of {MOST_DEPTH} deep"
MOST_VALUES = 3_000_000  # in one object. etcd holds none above 1.5 MiB, but a Scenario can be long
# Aliases may stand for this many characters, and so many more for each that has been read.
ALIAS_ALLOWANCE, ALIAS_RATIO = 4_000_000, 50

_WORDS = {"true": True, "false": False} | dict.fromkeys(("", "~", "null", "Null", "NULL"))
_NUMBER_STARTS = frozenset("-0123456789")
_MERGE = "<<"
_NULL_TAG = "tag:yaml.org,2002:null"
_TAGS = {"!", _NULL_TAG} | {
    f"tag:yaml.org,2002:{name}"
    for name in ("str", "int", "float", "bool", "timestamp", "binary", "map", "seq", "merge")
}
_OBJECT_FIELDS = ("apiVersion", "kind", "metadata", "spec")
_HINTS = {
    "{{": "if this is a Helm template, pipe in the output of `helm template`",
    "\n\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "a no-break space is near, as text copied from a web page has",
    "```": "remove the Markdown fence",
}


class Parsed(NamedTuple):
    line: int
    value: Any


class _Anchored(NamedTuple):
    value: Any
    size: int  # in characters, with its own aliases written out


def number_or_text(text: str) -> int | float | str:
    if len(text) < 20:
        try:
            number = float(text) if "." in text else int(text)
        except ValueError:
            return text
        if str(number) == text:
            return number
    return text


def stands_alone(item: object) -> bool:
    """Whether an entry of `items` can be read without the list around it."""
    return isinstance(item, dict) and "kind" in item and "metadata" in item


class YamlStream:
    def __init__(self, text: str, name: str, warnings: list[str]) -> None:
        self._parser: Any = CParser(text)
        self._text, self._name, self._warnings = text, name, warnings
        self._anchors: dict[str, _Anchored] = {}
        self._aliased = 0
        self._values_left = MOST_VALUES

    def __iter__(self) -> Iterator[Parsed]:
        """Each object of a List, then what is left of its document."""
        try:
            while event := self._parser.get_event():
                if type(event) is events.DocumentStartEvent:
                    self._values_left = MOST_VALUES
                    yield from self._document(self._parser.get_event())
        except yaml.MarkedYAMLError as error:
            cause = ", ".join(filter(None, (error.context, error.problem)))
            # libyaml looks ahead, and so may meet its own limit before we meet ours.
            self._fail(error.problem_mark, TOO_DEEP if "nesting depth" in cause else f"not valid YAML: {cause}")
        except yaml.reader.ReaderError as error:
            line = self._text.encode().count(b"\n", 0, error.position) + 1
            raise InputError(f"{self._name}:{line}: not valid YAML: {error.reason}") from None

    def _document(self, start: Any) -> Iterator[Parsed]:
        line = start.start_mark.line + 1
        if getattr(start, "tag", None) is not None:
            self._check_tag(start)
        if type(start) is events.SequenceStartEvent:
            yield from self._entries()
            return
        if type(start) is not events.MappingStartEvent:
            yield Parsed(line, self._value(start, 0))
            return
        body: dict[str, Any] = {}
        while type(event := self._parser.get_event()) is not events.MappingEndEvent:
            key, first = self._key(event), self._parser.get_event()
            if key in body and key in _OBJECT_FIELDS:
                self._fail(event.start_mark, f"{key} is given twice in one document; is a --- missing above?")
            if key == "items" and type(first) is events.SequenceStartEvent and first.anchor is None:
                body[key] = []
                for entry in self._entries():
                    if stands_alone(entry.value):
                        yield entry
                    else:
                        body[key].append(entry.value)
            else:
                self._put(body, key, self._value(first, 1), event)
        yield Parsed(line, self._merged(body, start))

    def _entries(self) -> Iterator[Parsed]:
        while type(event := self._parser.get_event()) is not events.SequenceEndEvent:
            self._values_left = MOST_VALUES
            yield Parsed(event.start_mark.line + 1, self._value(event, 2))

    def _value(self, event: Any, depth: int) -> Any:
        self._values_left -= 1
        if self._values_left < 0:
            self._fail(event.start_mark, f"the object has more than the limit of {MOST_VALUES:,} values")
        kind, aliased = type(event), self._aliased
        if kind is events.AliasEvent:
            return self._alias(event, depth)
        if event.tag is not None:
            self._check_tag(event)
        if kind is events.ScalarEvent:
            value, end = event.value, event
            if event.implicit[0] or event.tag == _NULL_TAG:
                value = number_or_text(value) if value[:1] in _NUMBER_STARTS else _WORDS.get(value, value)
        elif depth >= MOST_DEPTH:
            self._fail(event.start_mark, TOO_DEEP)
        elif kind is events.MappingStartEvent:
            value, end = self._mapping(event, depth + 1)
        else:
            value = []
            while type(end := self._parser.get_event()) is not events.SequenceEndEvent:
                value.append(self._value(end, depth + 1))
        if event.anchor is not None:
            size = end.end_mark.index - event.start_mark.index + self._aliased - aliased
            self._anchors[event.anchor] = _Anchored(value, size)
        return value

    def _mapping(self, start: Any, depth: int) -> tuple[dict[str, Any], Any]:
        body: dict[str, Any] = {}
        next_event = self._parser.get_event
        while type(event := next_event()) is not events.MappingEndEvent:
            key = event.value if type(event) is events.ScalarEvent and event.anchor is None else self._key(event)
            if key in body:
                self._put(body, key, self._value(next_event(), depth), event)
            else:
                body[key] = self._value(next_event(), depth)
        return self._merged(body, start) if _MERGE in body else body, event

    def _key(self, event: Any) -> str:
        if type(event) is events.ScalarEvent:
            self._value(event, 0)
            return str(event.value)
        if type(event) is not events.AliasEvent or isinstance(key := self._alias(event, 0), dict | list):
            self._fail(event.start_mark, "a key must be text")
        return str(key)

    def _put(self, body: dict[str, Any], key: str, value: Any, event: Any) -> None:
        if key == _MERGE and key in body:
            value = [*_as_list(value), *_as_list(body[key])]
        elif body.get(key, value) != value:
            line = event.start_mark.line + 1
            self._warnings.append(f"{self._name}:{line}: the key {shown(key)} is given twice; the last one is used")
        body[key] = value

    def _merged(self, body: dict[str, Any], start: Any) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for source in reversed(_as_list(body.pop(_MERGE, []))):
            if not isinstance(source, dict):
                self._fail(start.start_mark, "<< must be given a mapping, or a list of them")
            merged |= source
        return merged | body

    def _check_tag(self, event: Any) -> None:
        if event.tag not in _TAGS:
            self._fail(event.start_mark, f"the tag {shown(event.tag)} means nothing to Kubernetes")

    def _alias(self, event: Any, depth: int) -> Any:
        if (anchored := self._anchors.get(event.anchor)) is None:
            self._fail(event.start_mark, f"the alias {shown(event.anchor)} has no finished anchor before it")
        self._aliased += anchored.size
        if self._aliased > ALIAS_ALLOWANCE + ALIAS_RATIO * event.start_mark.index:
            self._fail(event.start_mark, f"aliases expand the file past the limit of {ALIAS_RATIO} times its size")
        if deeper_than(anchored.value, MOST_DEPTH - depth):
            self._fail(event.start_mark, TOO_DEEP)
        return anchored.value

    def _fail(self, mark: Any, cause: str) -> NoReturn:
        around = self._text[max(0, mark.index - 80) : mark.index + 80]
        hint = next((f"; {advice}" for sign, advice in _HINTS.items() if sign in around), "")
        raise InputError(f"{self._name}:{mark.line + 1}:{mark.column + 1}: {cause}{hint}") from None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
