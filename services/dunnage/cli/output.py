"""How commands write: results on stdout, all else on stderr, and users' text never read as markup."""

import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def console(*, stderr: bool = False) -> Console:
    # A pipe has no width, and a cut name is of no use to grep.
    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 400)


def print_json(document: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(document), indent=2).decode())


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """A column whose heading starts with `>` is aligned right."""
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        drawn.add_column(Text(column.lstrip(">")), justify="right" if column[:1] == ">" else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return drawn
