"""Why a pod gets no node, as data. `dunnage.scheduling` words it."""

from dunnage.schema.events import Record


class NoPools(Record, frozen=True, tag=True, tag_field="kind"):
    pass


Obstacle = NoPools


class PoolVerdict(Record, frozen=True):
    node_pool: str
    requirements: bool
    fits: bool
    offering: bool
    obstacle: Obstacle | None = None
