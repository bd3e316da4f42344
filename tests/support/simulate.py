"""Runs manifests through every service in virtual time."""

import json
from dataclasses import dataclass
from functools import cache

from dunnage.assembly.settings import Given
from dunnage.catalog.load import load_catalog
from dunnage.manifests.compact import compact
from dunnage.simulation import run
from dunnage.simulation.run import START

_built_in = cache(load_catalog)


@dataclass(frozen=True)
class Run(run.Result):
    def of(self, kind):
        """The events of this type, given by name or by its payload's class."""
        return [event for event in self.events if event.type == getattr(kind, "TYPE", kind)]

    @staticmethod
    def second(event):
        return (event.time - START).total_seconds()


def simulate(*manifests, settings=None, catalog=None, observe=None):
    """`settings` are as if given with --set. `observe(event, cluster)` sees each event once it is folded."""
    payloads = [payload for body in json.loads(json.dumps(manifests)) for payload in compact(body).payloads]
    values = {name: str(value) for name, value in (settings or {}).items()}
    result = run.simulate(payloads, catalog or _built_in(), Given(values, tuple(values)), observe)
    return Run(result.tally, result.cluster, result.events)
