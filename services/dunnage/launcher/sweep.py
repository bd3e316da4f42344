"""Compares the cloud with the log: ends instances that no claim wants, and reports claims whose instance is gone."""

from datetime import timedelta

from dunnage.cluster.state import Phase
from dunnage.cluster.view import Cluster
from dunnage.launcher.cloud import Cloud, Instance
from dunnage.runtime.service import Port
from dunnage.schema.provisioning import InstanceTerminated, OrphanCollected, OrphanSuspected

# EC2 may take minutes to show a new instance to a call that describes it.
_VISIBLE_AFTER = timedelta(minutes=5)
_ORPHAN_AFTER = timedelta(seconds=30)


async def sweep(port: Port, cloud: Cloud) -> None:
    if _may_act(port):
        await _collect_orphans(port, cloud)
        await _report_lost(port, cloud)


def _may_act(port: Port) -> bool:
    return port.cluster.fresh(port.now()) and not port.cluster.shadow("launcher")


async def _collect_orphans(port: Port, cloud: Cloud) -> None:
    old = [instance for instance in await cloud.instances() if instance.launched + _ORPHAN_AFTER <= port.now()]
    suspects = [instance for instance in old if not _wanted(port.cluster, instance)]
    if not suspects:
        return
    # A leader that was frozen knows nothing of what its successor launched. Appending brings its view up to date.
    await port.append([OrphanSuspected(instance.provider_id, instance.claim) for instance in suspects])
    orphans = [instance for instance in suspects if not _wanted(port.cluster, instance)]
    if orphans and _may_act(port):
        await cloud.terminate(port, [instance.provider_id for instance in orphans])
        await port.append([OrphanCollected(instance.provider_id, instance.claim) for instance in orphans])


def _wanted(cluster: Cluster, instance: Instance) -> bool:
    """A Node vouches for its instance as a claim does, so that a lost log does not cost the fleet."""
    claim = cluster.state.claims.get(instance.claim)
    return instance.provider_id in cluster.fleet.by_provider_id or (claim is not None and not claim.provider_id)


async def _report_lost(port: Port, cloud: Cloud) -> None:
    silent = {
        claim.provider_id: claim.name
        for host in port.cluster.fleet.hosts.values()
        if (claim := host.claim) and claim.provider_id and claim.phase < Phase.TERMINATING
        if claim.launched and claim.launched + _VISIBLE_AFTER <= port.now() and not (host.node and host.node.ready)
    }
    if lost := await cloud.ended(sorted(silent)) if silent else []:
        await port.append([InstanceTerminated(silent[provider_id]) for provider_id in lost])
