"""Cuts work down to what one event or one call may hold."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def chunks(items: Sequence[T], size: int) -> list[tuple[T, ...]]:
    """As `itertools.batched`, which needs Python 3.12."""
    return [tuple(items[start : start + size]) for start in range(0, len(items), size)]
