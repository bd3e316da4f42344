"""`dunnage plan`."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

import typer

from dunnage.cli.options import CatalogFile, Files, Format, OutputFormat, Sets, Zones, given_settings
from dunnage.cli.output import print_json, warn
from dunnage.schema.units import counted

Repack = Annotated[bool, typer.Option("--repack", help="Plan the pods of managed Nodes afresh, and compare costs.")]
Gate = Annotated[bool, typer.Option("--fail-on-unschedulable", help="Exit 1 if any pod gets no node.")]


def plan(
    files: Files,
    repack: Repack = False,
    fail_on_unschedulable: Gate = False,
    catalog: CatalogFile = None,
    zones: Zones = None,
    sets: Sets = None,
    output: OutputFormat = Format.TEXT,
) -> None:
    """The nodes that these manifests need, and their price. Needs no server.

    Example: dunnage plan -f nodepool.yaml -f app.yaml

    Example: kubectl get nodepools,ec2nodeclasses,nodes,pods,ds,pvc,pv,sc -A -o json | dunnage plan --repack -f -
    """
    from dunnage.catalog.load import load_catalog
    from dunnage.manifests.load import load, with_default_pool

    scheduler, types = given_settings(sets).started("scheduler"), load_catalog(catalog, zones)
    with _without_collector():
        read = load(files)
        inputs = with_default_pool(read)

        # After the input is read, so that a mistake in it is reported without the wait for numpy and the solver.
        from dunnage.plan.answer import solve
        from dunnage.plan.caveats import caveats
        from dunnage.plan.document import document
        from dunnage.plan.text import text

        started = time.perf_counter()
        answer = solve(inputs.payloads, types, scheduler, datetime.now(UTC), repack=repack)
        seconds = time.perf_counter() - started
    left_aside = caveats(answer)
    for warning in inputs.warnings + left_aside:
        warn(warning)
    if output is Format.JSON:
        print_json(document(answer, seconds, read.warnings + left_aside))
    else:
        print(text(answer))
    if fail_on_unschedulable and answer.unschedulable:
        print(f"error: {counted(len(answer.unschedulable), 'pod')} cannot be scheduled", file=sys.stderr)
        raise typer.Exit(1)


@contextmanager
def _without_collector() -> Iterator[None]:
    """Nearly all that a plan allocates lives until it ends, and the cycle collector would scan it again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
