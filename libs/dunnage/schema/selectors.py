"""Label selectors, taints and tolerations, matched as Kubernetes matches them."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from dunnage.schema.events import Record

Labels = dict[str, str]
Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]

_ORDERINGS: dict[str, Callable[[int, int], bool]] = {
    "Gt": operator.gt,
    "Lt": operator.lt,
    "Gte": operator.ge,
    "Lte": operator.le,
}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Record, frozen=True, cache_hash=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()
    min_values: int = 0  # in a NodePool only

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value passes. None is a label that is absent."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case ordering:
                if value is None or not _INTEGER.fullmatch(value):
                    return False
                return _ORDERINGS[ordering](int(value), int(self.values[0]))

    def __str__(self) -> str:
        return f"{self.key} {self.operator}" + (f" [{', '.join(self.values)}]" if self.values else "")


# Every requirement must hold, so the empty selector matches everything. `matchLabels` become `In` requirements.
Selector = tuple[Requirement, ...]

# What an absent label selector means.
NOTHING: Selector = (Requirement("", "In"),)


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


class Taint(Record, frozen=True):
    key: str
    effect: Effect
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Record, frozen=True):
    key: str = ""  # empty: any key
    value: str | None = None  # None: any value, which is the operator Exists
    effect: str = ""  # empty: any effect
    seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    """The first taint that keeps such a pod off. `PreferNoSchedule` keeps none off."""
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations):
            return taint
    return None
