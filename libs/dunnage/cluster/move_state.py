"""What the fold remembers of disruptions: those under way, those that failed, and why other nodes stay."""

from datetime import datetime

from msgspec import Struct

from dunnage.schema.disruption import DisruptionBlocked, DisruptionDecided, DisruptionPaused, EvictionRequested


class Move(Struct, omit_defaults=True):
    decision: DisruptionDecided
    decided: datetime
    draining: datetime | None = None
    last_eviction: datetime | None = None
    refusals: dict[str, tuple[int, datetime]] = {}  # by pod: how often its eviction was refused, and when last
    evicted: dict[str, str] = {}  # by pod, its uid: the answer may come before the pod is seen to terminate


class Retry(Struct, omit_defaults=True):
    """A node's run of cancelled moves."""

    cause: str
    until: datetime
    times: int = 1


class Blocked(Struct, omit_defaults=True):
    report: DisruptionBlocked
    since: datetime


class MoveState(Struct, omit_defaults=True):
    evictions: dict[str, EvictionRequested] = {}  # by pod, those with no result yet
    under_way: dict[str, Move] = {}  # oldest first
    retries: dict[str, Retry] = {}  # by claim
    blocked: dict[str, Blocked] = {}  # by claim
    pause: DisruptionPaused | None = None

    def paused(self, now: datetime) -> DisruptionPaused | None:
        return self.pause if self.pause and (self.pause.until is None or now < self.pause.until) else None
