"""What the fold remembers of disruptions under way."""

from msgspec import Struct

from dunnage.schema.disruption import EvictionRequested


class MoveState(Struct, omit_defaults=True):
    evictions: dict[str, EvictionRequested] = {}  # by pod, those with no result yet
