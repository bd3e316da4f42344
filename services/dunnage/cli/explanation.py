"""Prints an explanation as text."""

from rich.text import Text

from dunnage.cli.output import console, table
from dunnage.explain.story import Explanation


def print_explanation(explanation: Explanation) -> None:
    out = console()
    out.print(Text(explanation.summary, style="bold"), soft_wrap=True)
    for section in explanation.sections:
        out.print()
        out.print(Text(section.title, style="bold"), soft_wrap=True)
        for line in section.lines:
            out.print(f"  {line}", soft_wrap=True)
        if section.columns:
            out.print(table(section.columns, section.rows, indent=2))
