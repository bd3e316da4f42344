"""What a worker is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from dunnage.schema.machines import Catalog
from dunnage.schema.settings import Settings

if TYPE_CHECKING:
    from nats.aio.client import Client


@dataclass(frozen=True)
class Context:
    settings: Settings
    catalog: Catalog  # the built-in one, or the user's
    values: Mapping[str, str] = field(default_factory=dict, repr=False)  # all settings as given, for other groups
    bus: "Client | None" = None  # None in virtual time
    registry: CollectorRegistry = field(default_factory=CollectorRegistry)  # served at /metrics
