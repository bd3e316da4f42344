"""The true optimum, by dynamic programming, for the commonest requests: a few pods, or some replicas of one."""

import math

from dunnage.scheduling.fleet.bins import Bin, Problem

_MOST_WORK = 4_000  # pairs of a selection and a part of it: 7 different pods, 9 each of two kinds, or 87 of one


def is_small(counts: list[int]) -> bool:
    return len(counts) < 8 and math.prod((count + 1) * (count + 2) // 2 for count in counts) <= _MOST_WORK


def pack_exactly(problem: Problem, counts: list[int]) -> list[Bin]:
    """A *selection* is so many pods of each item, read as the digits of one number, so that selections subtract."""
    nodes: list[Bin | None] = [None]  # by selection: the one node that takes it
    parts = [[0]]  # by selection: the selections within it, ascending
    for item, count in enumerate(counts):
        pod, stride = problem.bin_of([item]), len(nodes)
        for selection in range(stride, stride * (count + 1)):
            fewer = nodes[selection - stride]
            nodes.append(pod if selection == stride else fewer and problem.joined(fewer, pod, math.inf))
            top = selection - selection % stride
            parts.append(parts[selection - stride] + [top + part for part in parts[selection % stride]])

    # The 1 settles a tie in favour of fewer nodes.
    alone = [problem.shelf.cost[node.offer] + 1 if node else math.inf for node in nodes]
    least = [0.0]
    for selection in range(1, len(nodes)):
        least.append(min([alone[part] + least[selection - part] for part in parts[selection][1:]]))

    bins, left = [], len(nodes) - 1
    while left:
        part = next(part for part in reversed(parts[left]) if alone[part] + least[left - part] == least[left])
        bins.append(nodes[part])
        left -= part
    return [node for node in bins if node]
