"""Draws runs over time, as SVG that can stand inside a page."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dunnage.schema.units import DOLLAR
from dunnage.simulation.figures import Runs
from dunnage.simulation.tally import EVICTION, FAILED_LAUNCH, LAUNCH, SCALING, Level, Tally

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")

_COLUMNS = 1000  # about one a pixel: a week of events draws as fast, and weighs as little, as an hour's
_DECISION_COLUMNS = 150
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dunnage",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "axes.axisbelow": True,
    "timezone": "UTC",
}


class Chart(NamedTuple):
    title: str
    svg: str


def draw(runs: Runs) -> list[Chart]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser sets the text, in its own fonts
        return [
            Chart("Cost per hour", _levels(runs, lambda level: level.price / DOLLAR, money=True)),
            Chart("Nodes", _levels(runs, lambda level: level.nodes)),
            Chart("Pending pods", _levels(runs, lambda level: level.pending)),
            Chart("Decisions (a larger mark is more of them)", _decisions(runs)),
        ]


def _levels(runs: Runs, value: Callable[[Level], float], *, money: bool = False) -> str:
    figure, axes = _canvas(runs[0][1], 2.3)
    highest = 0.0
    for index, (_, tally) in enumerate(runs):
        times, values = _thinned(tally, value)
        highest = max(highest, *values)
        # The first is wider, so that it still shows where another lies on top of it.
        width = 3 if index == 0 and len(runs) > 1 else 1.4
        axes.step(times, values, where="post", color=colour(index), linewidth=width)
    axes.set_ylim(0, highest * 1.08 or 1)
    if money:
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("${x:,.2f}"))
    else:
        axes.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    return _svg(figure)


def _thinned(tally: Tally, value: Callable[[Level], float]) -> tuple[list[float], list[float]]:
    """Of the levels in each column, the lowest, the highest and the last, so that no spike is lost."""
    columns: dict[int, list[Level]] = {}
    for level in tally.levels:
        columns.setdefault(int((level.time - tally.start) / (tally.end - tally.start) * _COLUMNS), []).append(level)
    kept = [
        each
        for all_in in columns.values()
        for each in sorted({min(all_in, key=value), max(all_in, key=value), all_in[-1]})
    ]
    return _days([*(level.time for level in kept), tally.end]), [*map(value, kept), value(kept[-1])]


def _decisions(runs: Runs) -> str:
    own = (LAUNCH, FAILED_LAUNCH, EVICTION, SCALING)
    seen = {kind for _, tally in runs for kind in tally.decisions}
    kinds = [*(kind for kind in own if kind in seen), *sorted(seen.difference(own))]
    figure, axes = _canvas(runs[0][1], 0.9 + max(len(kinds), 1) * (0.2 + 0.12 * len(runs)))
    edges = np.linspace(*axes.get_xlim(), _DECISION_COLUMNS + 1)
    middles = (edges[:-1] + edges[1:]) / 2
    for index, (_, tally) in enumerate(runs):
        for row, kind in enumerate(kinds):
            counts, _ = np.histogram(_days(tally.decisions.get(kind, [])), edges)
            at = np.flatnonzero(counts)
            lane = np.full(len(at), row + ((index + 0.5) / len(runs) - 0.5) * 0.7)
            sizes = np.minimum(14 * np.sqrt(counts[at]), 130)
            axes.scatter(middles[at], lane, sizes, color=colour(index), alpha=0.75, linewidths=0, clip_on=False)
    axes.set_yticks(range(len(kinds)), [kind if kind in own else f"remove: {kind}" for kind in kinds])
    axes.set_ylim(max(len(kinds), 1) - 0.5, -0.5)
    return _svg(figure)


def _canvas(tally: Tally, height_inches: float) -> tuple[Figure, Axes]:
    """Every chart has the same margins, so that their times line up down the page."""
    figure = Figure(figsize=(11, height_inches))
    axes = figure.add_axes((0.15, 0.5 / height_inches, 0.83, 1 - 0.6 / height_inches))
    start, end = _days([tally.start, tally.end])
    axes.set_xlim(start, end)
    locator = dates.AutoDateLocator(maxticks=12)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    formatter = dates.ConciseDateFormatter(locator, show_offset=False)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(formatter)
    return figure, axes


def _days(times: Sequence[datetime]) -> list[float]:
    return list(dates.date2num(times))  # type: ignore[no-untyped-call]


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside a page it needs no prologue and no namespaces.
    return "<svg" + re.sub(r' xmlns\S*"', "", text.getvalue().partition("<svg")[2])
