"""The optimal packer: the cheapest new nodes for some items. `fleet/solve.py` has its stages."""

from collections.abc import Sequence
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from dunnage.scheduling.fleet.bins import Problem, Rules
from dunnage.scheduling.fleet.shelf import Costs, Shelf
from dunnage.scheduling.fleet.solve import solve
from dunnage.scheduling.items import Item, Packed
from dunnage.scheduling.masks import Mask
from dunnage.scheduling.offers import Offers
from dunnage.schema.units import CPU, MEMORY

_costs: WeakKeyDictionary[Offers, Costs] = WeakKeyDictionary()


def pack(offers: Offers, items: Sequence[Item]) -> list[Packed]:
    """Houses every pod, each node on the offer of least cost that takes its pods."""
    pods = np.arange(len(items)).repeat([item.count for item in items])
    return [Packed(node.offer, _counted(node.pods)) for node in solve(_problem(offers, items), pods)]


def _counted(pods: list[int]) -> list[tuple[int, int]]:
    counts: dict[int, int] = {}  # a Counter costs several times as much, for each of thousands of nodes
    for pod in pods:
        counts[pod] = counts.get(pod, 0) + 1
    return list(counts.items())


def _problem(offers: Offers, items: Sequence[Item]) -> Problem:
    if offers not in _costs:
        _costs[offers] = Costs.of(offers)
    requests = [item.requests for item in items]
    resources = [CPU, MEMORY, *sorted(set(chain.from_iterable(requests)) - {CPU, MEMORY})]
    masks: dict[Mask, int] = {}
    rules: dict[tuple[tuple[int, ...], tuple[tuple[int, int], ...]], int] = {Rules(): 0}
    mask_of = [masks.setdefault(item.offers, len(masks)) for item in items]
    rules_of = [rules.setdefault((item.adds, item.caps), len(rules)) for item in items]
    need_of = list(zip(*([each.get(resource, 0) for each in requests] for resource in resources), strict=True))
    shelf = Shelf(offers, _costs[offers], resources)
    return Problem(shelf, list(masks), [Rules(*each) for each in rules], need_of, mask_of, rules_of)
