"""Takes snapshots and trims the log. Every process has every service's state, so any that holds the lease can."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from datetime import timedelta

from dunnage.eventlog.bus import Bus
from dunnage.eventlog.messages import Mark, pack
from dunnage.eventlog.shelf import Shelved
from dunnage.runtime import snapshot
from dunnage.runtime.follower import Follower
from dunnage.runtime.lease import Lease
from dunnage.runtime.restore import first_readable
from dunnage.runtime.settings import ProcessSettings
from dunnage.runtime.tasks import race
from dunnage.runtime.term import Process
from dunnage.schema.codec import envelop
from dunnage.schema.errors import UnreachableError
from dunnage.schema.system import Checkpoint

_logger = logging.getLogger(__name__)

LEASE = "snapshots"

# A start folds at most about this many events on top of its snapshot.
_EVENTS_A_SNAPSHOT = 100_000
_LOOK_SECONDS = 5
_LATEST_KEPT = 3
_KEPT_A_RETENTION = 28


class Keeper:
    def __init__(
        self, process: Process, bus: Bus, follower: Follower, settings: ProcessSettings, failed: Callable[[], None]
    ) -> None:
        self._process, self._bus, self._follower, self._failed = process, bus, follower, failed
        self._interval, self._retention = settings.snapshot_interval, settings.retention
        self._lease = Lease(bus.leases, LEASE, process.name, failed)
        self._born = process.clock()
        self._folded_by_last = 0

    async def run(self) -> None:
        await race(self._lease.keep(self._follower), self._look_after())

    async def _look_after(self) -> None:
        pause = min(_LOOK_SECONDS, self._interval.total_seconds() / 4)
        while True:
            await asyncio.sleep(pause)
            await self._lease.won()
            await self._follower.reach()
            try:
                if await self._due():
                    await self._take()
                    await self._tidy()
            except Exception as error:
                # The log only grows meanwhile, which is no reason to stop deciding.
                self._failed()
                _logger.warning("no snapshot: %s", error, exc_info=not isinstance(error, UnreachableError))
                await asyncio.sleep(5 * pause)

    async def _due(self) -> bool:
        seq = self._follower.mark.seq
        last = max((s for s in await self._bus.shelf.list() if s.mark.seq <= seq), default=Shelved(Mark(), self._born))
        busy = self._follower.folded - self._folded_by_last >= _EVENTS_A_SNAPSHOT
        return seq > last.mark.seq and (busy or self._process.clock() - last.taken >= self._interval)

    async def _take(self) -> None:
        follower = self._follower
        mark, folded, stored = await follower.think(
            lambda: (follower.mark, follower.folded, snapshot.dump(follower.replica))
        )
        await self._bus.shelf.put(Shelved(mark, self._process.clock()), stored)
        self._folded_by_last = folded
        _logger.info("took a snapshot", extra={"seq": mark.seq, "bytes": len(stored)})

    async def _tidy(self) -> None:
        everything = await self._bus.shelf.list()
        ours = [shelved for shelved in everything if await self._bus.log.holds(shelved.mark)]
        first = await self._trim(ours)
        kept = thinned([shelved for shelved in ours if shelved.mark.seq >= first], self._retention)
        for shelved in everything:
            if shelved not in kept:
                await self._bus.shelf.delete(shelved)

    async def _trim(self, shelf: Sequence[Shelved]) -> int:
        """Returns where the log now starts. Two sound snapshots past the retention stay, should one get damaged."""
        first = (await self._bus.log.extent()).first
        cutoff = self._process.clock() - self._retention
        aged = [shelved for shelved in reversed(shelf) if shelved.taken <= cutoff and shelved.mark.seq > first]
        if len(aged) < 2 or not (newer := await first_readable(self._bus, aged, snapshot.check)):
            return first
        fence = await self._oldest_fence(newer[0].mark.seq)
        older = (shelved for shelved in aged if shelved < newer[0] and shelved.mark.seq <= fence)
        if not (base := await first_readable(self._bus, older, snapshot.check)):
            return first
        # The snapshot's own message stays, as proof that it belongs to this log.
        await self._bus.log.trim(base[0].mark.seq)
        _logger.info("trimmed the log", extra={"seq": base[0].mark.seq})
        return base[0].mark.seq

    async def _oldest_fence(self, wanted: int) -> int:
        """A subject with no message left would refuse its leader, and accept anyone who expects none."""
        log, led, oldest = self._bus.log, await self._bus.leases.holders(), wanted
        for source in await log.sources():
            last = await log.last_of(source)
            if last < wanted and source not in led:
                # A service that no longer runs would hold the log back for ever.
                event = envelop(
                    Checkpoint(source), id=next(self._process.ids), source=source, time=self._process.clock()
                )
                last = await log.append(source, pack([event])[0], last)
            oldest = min(oldest, last)
        return oldest


def thinned(shelf: Sequence[Shelved], retention: timedelta) -> set[Shelved]:
    """The latest few to start from, and before them enough for the log to be trimmed in small steps."""
    step = retention.total_seconds() / _KEPT_A_RETENTION
    earliest_of_each_step = {shelved.taken.timestamp() // step: shelved for shelved in reversed(shelf)}
    return {*earliest_of_each_step.values(), *shelf[:2], *shelf[-_LATEST_KEPT:]}
