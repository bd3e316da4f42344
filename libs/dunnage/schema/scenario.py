"""Scenarios, and the facts by which the simulator tells the simulated cloud how to behave."""

from datetime import datetime, timedelta

from dunnage.schema.events import Object, Payload


class CloudConfigured(Payload, frozen=True):
    TYPE = "cloud.configured"

    launch_latency: timedelta = timedelta(seconds=2)
    boot_time: timedelta = timedelta(seconds=40)
    spot_discount: int | None = None  # in hundredths of a percent


class OutageStarted(Payload, frozen=True):
    """An empty filter matches everything."""

    TYPE = "outage.started"

    instance_types: tuple[str, ...] = ()  # shell globs
    zones: tuple[str, ...] = ()
    capacity_types: tuple[str, ...] = ()
    until: datetime | None = None
    code: str = "InsufficientInstanceCapacity"


class Scenario(Object, frozen=True):
    pass
