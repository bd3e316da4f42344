"""Places pods on a chosen fleet, a class at a time, hardest first.

A pod goes where the most room is free, and above all where it brings free CPU and free memory back into proportion. So
the nodes fill evenly in both, and the small pods that come last take up what is left of each.
"""

from itertools import pairwise

import numpy as np

from dunnage.scheduling.fleet.batch import Batch
from dunnage.scheduling.fleet.bins import Bin, Tally
from dunnage.scheduling.fleet.pooled import Fleet
from dunnage.scheduling.fleet.shelf import Floats
from dunnage.scheduling.masks import Integers

# Weights in a node's score, beside its share of free room, which has 1.
_BALANCE = 5
_RENT = 20  # keeps pods off dear nodes that were bought for others

_CROWD_URGENCY = 10  # a crowd's pods go as early as others this many times their size


def place(batch: Batch, fleet: Fleet) -> tuple[list[Bin], Integers]:
    """The nodes that got pods, and the pods that found none."""
    choice = ((batch.copies > 0) * np.bincount(fleet.nodes, minlength=len(batch.cost)) * batch.cost).sum(1)
    urgency = batch.size * np.where(batch.crowded, _CROWD_URGENCY, 1) / np.sqrt(np.maximum(choice, 1))
    placement = _Placement(batch, fleet)
    node_of = np.full(len(batch.pods), -1)
    for index in np.argsort(-urgency, kind="stable").tolist():
        nodes = placement.put(index)
        node_of[batch.start[index] : batch.start[index] + len(nodes)] = nodes
    pods = batch.pods[np.argsort(node_of, kind="stable")]
    ends, listed = np.bincount(node_of + 1).cumsum().tolist(), pods.tolist()
    return [batch.problem.bin_of(listed[a:b]) for a, b in pairwise(ends) if a < b], pods[: ends[0]]


class _Placement:
    def __init__(self, batch: Batch, fleet: Fleet) -> None:
        self._batch, self._nodes = batch, fleet.nodes
        self._free: Floats = batch.room[fleet.nodes].T.copy()  # by resource and node
        self._tallies = [Tally() for _ in fleet.nodes]
        # CPU and memory are made comparable as shares of the whole fleet's.
        total = np.maximum(self._free[:2].sum(1), 1)
        self._per_room = 1 / np.maximum(self._free[0] / total[0] + self._free[1] / total[1], 1e-30)
        share = batch.need[:, :2] / total
        # By class: the score of a unit of free CPU, and of memory.
        self._pull = (share + _BALANCE * (share - share[:, ::-1])) / total / (share.sum(1, keepdims=True) + 1e-30)
        rent = (batch.need[:, None] * fleet.rents).sum(2)
        usable = (batch.copies > 0) & (np.bincount(fleet.nodes, minlength=len(batch.cost)) > 0)
        least = np.where(usable, rent, np.inf).min(1, keepdims=True)
        self._penalty = _RENT * np.minimum(1, rent / np.maximum(least, 1e-30) - 1)

    def put(self, index: int) -> Integers:
        """The node of each of the class's pods. One that has none gets -1, or is past the end."""
        pods, items = self._batch.members(index), self._batch.items
        slots, rules = self._slots(index), items.rules[pods]
        nodes = self._match(rules.tolist(), slots.tolist()) if rules.any() else slots[: len(pods)]
        placed = np.flatnonzero(nodes >= 0)
        np.subtract.at(self._free.T, nodes[placed], items.need[pods[placed]])
        return nodes

    def _slots(self, index: int) -> Integers:
        """Each node as many times as the class fits it, best first."""
        need, (cpu_pull, memory_pull) = self._batch.need[index].tolist(), self._pull[index].tolist()
        copies = self._batch.copies[index][self._nodes]
        for free, amount in zip(self._free, need, strict=True):
            if amount:
                np.minimum(copies, free / amount, out=copies)
        whole = copies.astype(np.int64)
        nodes = np.repeat(np.arange(len(whole)), whole)
        nth = np.arange(len(nodes)) - (whole.cumsum() - whole)[nodes]
        # Each pod is scored half way in, and leaves less for the next.
        free_score = (cpu_pull * self._free[0] + memory_pull * self._free[1])[nodes]
        score = (free_score - (nth + 0.5) * (cpu_pull * need[0] + memory_pull * need[1])) * self._per_room[nodes]
        return nodes[np.argsort(self._penalty[index][self._nodes[nodes]] - score, kind="stable")]

    def _match(self, pods: list[int], slots: list[int]) -> Integers:
        """Gives each pod, named by its rules, the best slot that is left on a node whose counters admit it."""
        nodes, tallies = [], self._tallies
        tried: dict[int, int] = {}  # counters only fill, so a node that has refused some rules always will
        first_open = 0
        for number in pods:
            rules, node = self._batch.problem.rules[number], -1
            at = max(tried.get(number, 0), first_open)
            while at < len(slots):
                if slots[at] >= 0 and tallies[slots[at]].admits(rules):
                    node, slots[at] = slots[at], -1
                    tallies[node].add(rules)
                    break
                at += 1
            tried[number] = at
            while first_open < len(slots) and slots[first_open] < 0:
                first_open += 1
            nodes.append(node)
        return np.array(nodes)
