"""Chooses a fleet for pods that are small beside their nodes, by treating them as liquid.

A *model* is the offers of one cost and room: as a rule, one instance type in every zone. A *market* is the models that
the same pods accept and that have about the same memory per CPU; its nodes pool their room. A *crowd* is pods of which
one node takes only so many. A linear program buys models and shares the pods out among the markets at the least cost,
with nodes enough for each crowd. Its answer is rounded, and each node is then dealt one of its model's offers.
"""

from typing import NamedTuple

import numpy as np

from dunnage.scheduling.fleet.batch import Batch, log_steps, number
from dunnage.scheduling.fleet.lp import Program, Solution
from dunnage.scheduling.fleet.shelf import LARGE_SURCHARGE, Flags, Floats
from dunnage.scheduling.masks import Integers

_MOST_CROWDS = 12
# A node counts in full towards a crowd if it has this share of the average size. Left alone, the program would meet a
# crowd with tiny nodes, as if all their room could be used.
_EVEN = 0.45
# Memory left spare on each node, in average pods. It is cheap, and lets the placement fill the dear CPUs.
_SPARE_MEMORY = 0.25
_ROUNDINGS = 8
_ROUND_UP_FROM = 0.7
_DEAR = 0.6
_ROUNDING_LOSS = 1.03
_FEW_PODS = 3


class Fleet(NamedTuple):
    nodes: Integers  # each as the batch numbers its offer
    rents: Floats  # by offer and resource: what a unit more of load would cost there
    lumpy: bool  # nodes take so few pods, for want of room, that the pods are no liquid and this is no good answer


class _Models(NamedTuple):
    cost: Floats
    room: Floats
    large: Flags
    copies: Floats  # by class and model
    market: Integers


def choose_fleet(batch: Batch) -> Fleet | None:
    """It errs on the small side: what is left over is cheaper to house than spare room is to give back."""
    model_of = number(batch.cost, *batch.room.T)
    models = _models(batch, model_of)
    crowds, crowd_nodes = _crowd_rows(batch, models)
    program = _formulate(batch, models, crowds)
    if (solution := program.solve()) is None:
        return None
    solution, upper = _shun_large(models, batch.least_cost, program, solution)
    nodes = solution.values[: len(upper)].sum()
    rents = solution.duals[: (models.market.max() + 1) * len(batch.demand)].reshape(-1, len(batch.demand))
    return Fleet(
        _deal(batch, model_of, _round(models.cost, program, solution, upper)),
        rents[models.market[model_of]] / batch.demand,
        lumpy=len(batch.pods) < _FEW_PODS * nodes and crowd_nodes < nodes / 2,
    )


def _models(batch: Batch, model_of: Integers) -> _Models:
    order = np.argsort(model_of, kind="stable")
    sizes = np.bincount(model_of)
    starts = sizes.cumsum() - sizes
    first = order[starts]
    room = batch.room[first]
    accepted = np.maximum.reduceat(batch.accepted[:, order], starts, axis=1)
    copies = np.maximum.reduceat(batch.copies[:, order], starts, axis=1)
    return _Models(batch.cost[first], room, batch.large[first], copies, number(*accepted, _ratio(room), *(room > 0).T))


def _ratio(amounts: Floats) -> Integers:
    """Memory per CPU, to the nearest doubling. The factor keeps EC2's usual ratios away from the edges of the steps."""
    return log_steps(1.5 * (amounts[:, 1] + 1) / (amounts[:, 0] + 1), 1)


def _crowd_rows(batch: Batch, models: _Models) -> tuple[Floats, float]:
    """The share of a crowd that a node of each model takes, a row for each crowd; and the most nodes that one needs.

    A crowd whose larger pods fit fewer models has more rows: one for its pods down to each such size.
    """
    members = np.flatnonzero(batch.items.crowd[batch.pods] >= 0)
    crowd, most = batch.items.crowd[batch.pods[members]], batch.items.most[batch.pods[members]]
    class_of = np.repeat(np.arange(len(batch.count)), batch.count)[members]
    nodes_needed = np.bincount(crowd, 1 / most, minlength=1)
    rows = [np.zeros((0, len(models.cost)))]
    for counter in np.argsort(-nodes_needed, kind="stable")[:_MOST_CROWDS]:
        if nodes_needed[counter] <= 1:
            break
        counts = np.bincount(class_of[crowd == counter], minlength=len(batch.count))
        classes = np.flatnonzero(counts * models.copies.any(1))
        classes = classes[np.argsort(-batch.size[classes], kind="stable")]
        takes = np.minimum(models.copies[classes].cumsum(0), most[crowd == counter].max())
        changes = np.append((takes[1:] != takes[:-1]).any(1), True)[: len(takes)]
        weight = np.minimum(1, models.cost / (_EVEN * batch.least_cost / nodes_needed[counter]))
        rows.append((takes * weight / counts[classes].cumsum()[:, None])[changes])
    return np.vstack(rows), float(nodes_needed.max())


def _formulate(batch: Batch, models: _Models, crowds: Floats) -> Program:
    """Classes that reach the same markets, with about the same memory per CPU, are shared out as one group.

    Columns: nodes of each model, then each group's share in each market that it reaches.
    Rows: spare room by market and resource, then each group housed, then the crowds. All are scaled to about 1.
    """
    markets, resources = models.market.max() + 1, len(batch.demand)
    class_reach = np.zeros((len(batch.count), markets), np.bool_)
    classes, fitting = np.nonzero(models.copies)
    class_reach[classes, models.market[fitting]] = True
    group = number(*np.packbits(class_reach, axis=1).T, _ratio(batch.need), *(batch.need > 0).T)
    load, reach = np.zeros((group.max() + 1, resources)), np.zeros((group.max() + 1, markets), np.bool_)
    np.add.at(load, group, batch.load / batch.demand)
    reach[group] = class_reach

    room_rows = np.arange(markets * resources).reshape(markets, resources)
    crowd_rows = np.tile(room_rows.size + len(reach) + np.arange(len(crowds)), (len(models.cost), 1))
    program = Program(np.concatenate([np.zeros(room_rows.size), reach.any(1), np.ones(len(crowds))]))
    room = models.room / batch.demand
    room[:, 1] = np.maximum(room[:, 1] - _SPARE_MEMORY / len(batch.pods), room[:, 1] / 4)
    rows = np.hstack([room_rows[models.market], crowd_rows])
    program.add(models.cost / batch.least_cost, rows, np.hstack([room, crowds.T]))
    who, where = np.nonzero(reach)
    rows = np.column_stack([room_rows[where], room_rows.size + who])
    program.add(np.zeros(len(who)), rows, np.column_stack([-load[who], np.ones(len(who))]))
    return program


def _shun_large(models: _Models, unit: float, program: Program, solution: Solution) -> tuple[Solution, Floats]:
    """Bars the large models unless they save their surcharge on the whole fleet. Gives each model's upper bound."""
    unbounded = np.full(len(models.cost), np.inf)
    if on_large := (solution.values[: len(unbounded)] * models.cost)[models.large].sum() / unit:
        barred = np.where(models.large, 0, unbounded)
        program.bound(np.zeros(len(barred)), barred)
        modest = program.solve()
        if modest and modest.cost <= solution.cost * LARGE_SURCHARGE - on_large * (LARGE_SURCHARGE - 1):
            return modest, barred
    return solution, unbounded


def _round(cost: Floats, program: Program, solution: Solution, upper: Floats) -> Integers:
    """Fixes the dearest models at whole numbers, and lets the program make up the difference with cheaper ones."""
    counts = solution.values[: len(upper)]
    for _ in range(_ROUNDINGS):
        broken = np.abs(counts - np.round(counts)) > 1e-6
        if not broken.any():
            break
        whole, dear = np.floor(counts + 1 - _ROUND_UP_FROM), cost > cost[broken].max() * _DEAR
        upper = np.where(dear, whole, upper)
        program.bound(np.where(dear, whole, 0), upper)
        found = program.solve()
        if found is None or found.cost > solution.cost * _ROUNDING_LOSS:
            break
        counts = found.values[: len(upper)]
    whole = np.floor(counts + 1 - _ROUND_UP_FROM)
    if (whole * cost).sum() < (counts * cost).sum() / 2:
        whole = np.ceil(counts - 1e-6)
    return whole.astype(np.int64)


def _deal(batch: Batch, model_of: Integers, counts: Integers) -> Integers:
    """Gives each node, dearest first, the offer of its model that serves the pods who have been served the least."""
    wanted = np.bincount(batch.mask, batch.size * batch.count)
    served = np.zeros(len(wanted))  # by mask: the cost of the nodes that it accepts, over that of its pods
    nodes = [np.zeros(0, np.int64)]
    for model in np.flatnonzero(counts)[::-1].tolist():
        offers, count = np.flatnonzero(model_of == model), counts[model]
        accepted = batch.accepted[:, offers]
        gain = accepted * (batch.cost[offers[0]] / wanted[:, None])
        picky = accepted & ~accepted.all(1, keepdims=True)
        # By mask, offer and n: how well served the mask is before that offer's nth node.
        before = served[:, None, None] + gain[:, :, None] * np.arange(count)
        turns = np.where(picky[:, :, None], before, np.inf).min(0)
        chosen = np.argsort(turns.ravel(), kind="stable")[:count] // count
        served += gain[:, chosen].sum(1)
        nodes.append(offers[chosen])
    return np.sort(np.concatenate(nodes))
