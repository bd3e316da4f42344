"""What a pod's volumes ask of its node: to be where they are, and to have attachments to spare."""

from typing import NamedTuple

from dunnage.cluster.view import Cluster
from dunnage.schema.labels import HOSTNAME, ZONE
from dunnage.schema.pods import Pod
from dunnage.schema.reasons import VolumeFault, VolumeUnusable
from dunnage.schema.selectors import Requirement, Selector
from dunnage.schema.storage import PersistentVolume, PersistentVolumeClaim, StorageClass


def attachments_of(driver: str) -> str:
    """On a node that is still to be bought, a driver's attachments are packed as a resource of this name."""
    return f"attachments/{driver}"


# Until a node's CSINode tells. A Nitro instance has 28 attachments for volumes and network interfaces together.
USUAL_ATTACH_LIMITS = {attachments_of("ebs.csi.aws.com"): 25}


class Storage(NamedTuple):
    terms: tuple[tuple[Selector, ...], ...] = ()  # of each of these, one term must match
    attachments: tuple[tuple[str, str], ...] = ()  # a driver and a claim's key
    unbound: bool = False
    problem: VolumeUnusable | None = None


NO_STORAGE = Storage()


class _Volume(NamedTuple):
    driver: str = ""
    terms: tuple[Selector, ...] = ()
    bound: bool = True
    fault: VolumeFault | None = None


def storage_of(cluster: Cluster, pod: Pod) -> Storage:
    if not pod.volumes:
        return NO_STORAGE
    volumes = {key: _volume(cluster, pod, key) for key in (f"{pod.namespace}/{name}" for name in pod.volumes)}
    return Storage(
        tuple(dict.fromkeys(volume.terms for volume in volumes.values() if volume.terms)),
        tuple((v.driver, key) for key, v in volumes.items() if v.driver),
        not all(volume.bound for volume in volumes.values()),
        next((VolumeUnusable(key, volume.fault) for key, volume in volumes.items() if volume.fault), None),
    )


def _volume(cluster: Cluster, pod: Pod, key: str) -> _Volume:
    claim = cluster.all(PersistentVolumeClaim).get(key)
    if claim is None:
        return _unseen(cluster, pod, "ClaimMissing")
    if claim.deleting or claim.lost:
        return _Volume(fault="ClaimDeleting" if claim.deleting else "ClaimLost")
    if not claim.volume:
        return _unbound(cluster, claim)
    volume = cluster.all(PersistentVolume).get(claim.volume)
    if volume is None:
        return _unseen(cluster, pod, "VolumeMissing")
    return _Volume(volume.driver, volume.node_terms, fault="VolumeDeleting" if volume.deleting else None)


def _unseen(cluster: Cluster, pod: Pod, fault: VolumeFault) -> _Volume:
    """A dump of pods and nodes leaves volumes out. Those of a running pod are at least reachable from its zone."""
    host = cluster.fleet.by_node.get(pod.node)
    if cluster.real or host is None:
        return _Volume(fault=fault)
    key = ZONE if ZONE in host.labels else HOSTNAME
    return _Volume(terms=((Requirement(key, "In", (host.labels[key],)),),))


def _unbound(cluster: Cluster, claim: PersistentVolumeClaim) -> _Volume:
    classes = cluster.all(StorageClass)
    if claim.storage_class is None:
        found = next((classes[name] for name in sorted(classes) if classes[name].default), None)
    else:
        found = classes.get(claim.storage_class)
    # Manifests seldom come with the cluster's classes, and there nothing provisions a volume ahead of its pod.
    if cluster.real and not (found and found.waits_for_pod):
        return _Volume(bound=False, fault="NotProvisioned" if found else "ClassMissing")
    return _Volume(found.provisioner, found.node_terms, bound=False) if found else _Volume(bound=False)
