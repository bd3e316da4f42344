"""Binds planned pods to their new nodes, then lifts the taint that kept other pods out."""

from datetime import datetime
from typing import Literal, NamedTuple

from dunnage.cluster.host import STEERING, Host
from dunnage.cluster.state import Claim, Phase
from dunnage.cluster.view import Cluster
from dunnage.scheduling.binder import Binder, steerable
from dunnage.scheduling.sites import runs_on
from dunnage.schema.chunks import chunks
from dunnage.schema.pods import Pod
from dunnage.schema.provisioning import ClaimReleased, PodsSteered
from dunnage.schema.settings import Settings
from dunnage.schema.units import add_resources, fits
from dunnage.schema.workloads import DaemonSet

_BINDS_PER_EVENT = 500  # of the longest names, half a message


class _Release(NamedTuple):
    due: datetime
    reason: Literal["Bound", "TimedOut", "DaemonsWaiting"]


class Steering:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._binder = Binder(cluster)

    def decide(self, now: datetime, settings: Settings) -> list[PodsSteered] | list[ClaimReleased]:
        return self._binds() or [
            ClaimReleased(name, release.reason)
            for name, release in self._releases(now, settings).items()
            if release.due <= now
        ]

    def next_deadline(self, now: datetime, settings: Settings) -> datetime | None:
        return min((release.due for release in self._releases(now, settings).values()), default=None)

    def _tainted(self) -> list[tuple[Host, Claim]]:
        hosts = (host for host in self._cluster.fleet.unsettled.values() if host.node and not host.leaving)
        tainted = [(host, host.claim) for host in hosts if host.claim and host.claim.steering]
        return sorted(tainted, key=lambda pair: pair[0].name)

    def _binds(self) -> list[PodsSteered]:
        promises = self._cluster.state.promises
        wanted = [
            (pod, host)
            for host, claim in self._tainted()
            if claim.phase == Phase.INITIALIZED
            for pod in _unbound(host)
            if not promises[pod.key].steered and steerable(self._cluster, pod)
        ]
        binds = self._binder.steer(wanted) if wanted else []
        return [PodsSteered(chunk) for chunk in chunks(binds, _BINDS_PER_EVENT)]

    def _releases(self, now: datetime, settings: Settings) -> dict[str, _Release]:
        releases = {host.name: self._release(host, claim, now, settings) for host, claim in self._tainted()}
        return {name: release for name, release in releases.items() if release}

    def _release(self, host: Host, claim: Claim, now: datetime, settings: Settings) -> _Release | None:
        if claim.initialized is None:
            return self._release_for_daemons(host, claim, now, settings)
        unbound = _unbound(host)
        ours = [pod for pod in unbound if steerable(self._cluster, pod)]
        if ours:
            promises = self._cluster.state.promises
            # A held node's pods arrive one by one, as they are evicted, and each gets the whole time.
            since = min(promises[pod.key].since for pod in ours) if claim.held_for else claim.initialized
            return _Release(max(since, claim.initialized) + settings.steering_timeout, "TimedOut")
        if not unbound and claim.held_for:
            return None
        if not unbound and self._keeps_out_a_daemon(host) and self._room_is_wanted(host):
            # The daemon's pod is made only once the taint is lifted, and by then those pods would have its room.
            return _Release(claim.initialized + settings.steering_timeout, "TimedOut")
        return _Release(now, "Bound")

    def _keeps_out_a_daemon(self, host: Host) -> bool:
        others = tuple(taint for taint in host.node.taints if taint != STEERING) if host.node else ()
        templates = (daemon.template for daemon in self._cluster.all(DaemonSet).values())
        return any(runs_on(t, host.labels, others) and not runs_on(t, host.labels, (STEERING,)) for t in templates)

    def _room_is_wanted(self, host: Host) -> bool:
        """Whether a pod that waits for another node would fit in what is left here."""
        room, pods = dict(host.allocatable), self._cluster.pods.by_key
        add_resources(room, host.load.used, -1)
        state = self._cluster.state
        return any(key in state.promises and fits(pods[key].shape.requests, room) for key in state.waits)

    def _release_for_daemons(self, host: Host, claim: Claim, now: datetime, settings: Settings) -> _Release | None:
        """A node may need a daemon to become usable, such as a device plugin, that does not tolerate our taint."""
        if host.node is None or not self._keeps_out_a_daemon(host):
            return None
        declared = {taint.key for taint in claim.startup_taints}
        if host.node.ready and (host.missing_resources or any(taint.key in declared for taint in host.node.taints)):
            return _Release(now, "DaemonsWaiting")
        return _Release((host.node.created or claim.created) + settings.steering_timeout, "DaemonsWaiting")


def _unbound(host: Host) -> list[Pod]:
    return sorted((pod for pod in host.promised_pods if not pod.node), key=lambda pod: pod.key)
