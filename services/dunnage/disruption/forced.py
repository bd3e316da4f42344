"""Nodes that go whatever any budget says. Even these are replaced first, for as long as there is time."""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from dunnage.cluster.fold_moves import is_dying
from dunnage.cluster.host import Host
from dunnage.cluster.protection import evictable, movable, pod_protection
from dunnage.cluster.state import Claim, Phase
from dunnage.disruption.proposal import Proposal
from dunnage.disruption.reports import Reports
from dunnage.disruption.static import like_for_like, surplus
from dunnage.disruption.trials import Trials, avoidance
from dunnage.schema.disruption import Reason
from dunnage.schema.holds import BackingOff, NoRoom, TooManyUnhealthy
from dunnage.schema.nodes import NodeClaim
from dunnage.schema.pods import Pod
from dunnage.schema.pools import NodePool

REPLACEMENT_TIMEOUT = timedelta(minutes=10)

_REPAIR_AFTER = {
    **dict.fromkeys(
        ("Ready", "StorageReady", "NetworkingReady", "KernelReady", "ContainerRuntimeReady"), timedelta(minutes=30)
    ),
    "AcceleratedHardwareReady": timedelta(minutes=10),
}
_MOST_UNHEALTHY_PERCENT = 20
_BEFORE_RECLAIM = timedelta(seconds=10)  # beyond its pods' own grace, for the evictions themselves
_WORTH_WAITING = timedelta(hours=1)  # a replacement is not bought for a pod that is protected for longer


class Cause(NamedTuple):
    reason: Reason
    detail: str = ""
    drain_by: datetime | None = None
    abrupt: bool = False


class Forced:
    def __init__(self, trials: Trials, reports: Reports) -> None:
        self._trials, self._reports, self._survey = trials, reports, trials.survey
        self._cluster, self._now = self._survey.cluster, self._survey.now
        deleted = [each for each in self._cluster.all(NodeClaim).values() if each.deleting]
        self._deleted = {key: each.deleting for each in deleted for key in (each.name, each.provider_id) if key}
        self._surplus = surplus(self._survey)
        self._unhealthy = Counter(host.pool for host in self._survey.hosts if _faults(host))
        self._sizes = Counter(host.pool for host in self._survey.hosts)

    def propose(self) -> Proposal | None:
        due = [
            (host, claim, cause)
            for _, host in sorted(self._cluster.fleet.hosts.items())
            if (claim := host.claim) and not claim.move and claim.phase < Phase.TERMINATING
            if (cause := self._cause(host, claim))
        ]
        if not due:
            return None
        doomed = {host.name for host, _, _ in due}
        destinations = {h.name for h in self._survey.hosts if h.starting or (h.node and h.node.ready)} - doomed
        # The most pressing first, and last those that were found to have no way out.
        due.sort(key=lambda each: (each[2].drain_by is None, "Expired" in each[1].blocked, each[2].drain_by))
        return next(filter(None, (self._propose(*each, destinations) for each in due)), None)

    def _cause(self, host: Host, claim: Claim) -> Cause | None:
        if claim.notice is not None and is_dying(claim):
            return self._interruption(host, claim, claim.notice.kind)
        if host.node and host.node.faults and (fault := self._repair(host)):
            return Cause("Unhealthy", fault, self._now, abrupt=True)
        if "Unhealthy" in claim.blocked and not _faults(host):
            self._reports.note(host, "Unhealthy", None)
        deleted = (
            (host.node and host.node.deleting) or self._deleted.get(claim.name) or self._deleted.get(claim.provider_id)
        )
        if deleted:
            return Cause("Deleted", drain_by=deleted + REPLACEMENT_TIMEOUT)
        pool = self._cluster.all(NodePool).get(claim.pool)
        # A pool that was never seen has not been deleted: its node has only come to our notice first.
        if (pool.deleting if pool else claim.pool_hash) and claim.phase >= Phase.LAUNCHED:
            return Cause("PoolDeleted", drain_by=self._now + REPLACEMENT_TIMEOUT)
        if host.name in self._surplus:
            return Cause("ScaledDown", drain_by=self._now + REPLACEMENT_TIMEOUT)
        if claim.expire_after is not None and self._survey.reached(expiry := claim.created + claim.expire_after):
            # With a termination grace period its owner has put a bound on its life, so the wait has one too.
            grace = claim.termination_grace
            return Cause("Expired", drain_by=None if grace is None else expiry + max(grace, REPLACEMENT_TIMEOUT))
        return None

    def _interruption(self, host: Host, claim: Claim, kind: str) -> Cause:
        if kind in ("Stopping", "Unhealthy"):
            return Cause("Interrupted", kind, self._now, abrupt=kind == "Unhealthy")
        latest = (claim.noticed or self._now) + REPLACEMENT_TIMEOUT
        if claim.reclaimed is not None:
            grace = timedelta(seconds=max((pod.shape.grace_seconds for pod in movable(host)), default=0))
            latest = min(latest, claim.reclaimed - grace - _BEFORE_RECLAIM)
        return Cause("Interrupted", kind, latest)

    def _repair(self, host: Host) -> str:
        """The fault that has lasted too long, if repair may act on it."""
        if not self._survey.settings.feature_gates["NodeRepair"]:
            return ""
        overdue = [name for name, since in _faults(host).items() if self._survey.reached(since + _REPAIR_AFTER[name])]
        unhealthy, allowed = self._unhealthy[host.pool], -(-self._sizes[host.pool] * _MOST_UNHEALTHY_PERCENT // 100)
        if overdue and unhealthy > allowed:
            self._reports.note(host, "Unhealthy", TooManyUnhealthy(unhealthy, allowed))
            return ""
        return min(overdue, default="")

    def _propose(self, host: Host, claim: Claim, cause: Cause, destinations: set[str]) -> Proposal | None:
        survey, retry = self._survey, claim.retry
        if retry is not None and retry.reason == cause.reason and not survey.reached(retry.until):
            if cause.reason == "Expired":
                self._reports.note(host, "Expired", BackingOff(retry.cause, retry.until))
            if not survey.reached(cause.drain_by):
                return None
        pods = [pod for pod in movable(host) if cause.abrupt or is_dying(claim) or self._leaves_soon(pod, claim)]
        plan = None if cause.reason == "ScaledDown" else like_for_like(self._trials, host, pods)
        plan = plan or self._trials.plan([host], pods, destinations, avoidance(retry, cause.reason))
        if plan.unplaced and cause.reason == "Expired" and not survey.reached(cause.drain_by):
            self._reports.note(host, "Expired", NoRoom(plan.unplaced[0].key))
            return None
        return Proposal([host], cause.reason, plan, cause.detail, drain_by=cause.drain_by, abrupt=cause.abrupt)

    def _leaves_soon(self, pod: Pod, claim: Claim) -> bool:
        if claim.termination_grace is not None and claim.termination_grace <= _WORTH_WAITING:
            return True
        if protection := pod_protection(pod, self._now):
            return protection.until is not None and protection.until - self._now <= _WORTH_WAITING
        return not (evictable(pod) and self._survey.pdbs.never_allow(pod))


def _faults(host: Host) -> dict[str, datetime]:
    faults = host.node.faults if host.node else {}
    return {name: since for name, since in faults.items() if name in _REPAIR_AFTER}
