"""What ties a pod's volumes to zones and counts them against a node."""

from dunnage.schema.events import Namespaced, Object, Record
from dunnage.schema.selectors import Selector


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    waits_for_pod: bool = False  # volumeBindingMode: WaitForFirstConsumer
    node_terms: tuple[Selector, ...] = ()  # allowedTopologies: if there are any, one must match
    default: bool = False


class PersistentVolume(Object, frozen=True):
    driver: str = ""
    node_terms: tuple[Selector, ...] = ()
    deleting: bool = False


class PersistentVolumeClaim(Namespaced, frozen=True):
    storage_class: str | None = None  # None: the default class
    volume: str = ""
    lost: bool = False
    deleting: bool = False


class VolumeTemplate(Record, frozen=True):
    """A StatefulSet's claim template, or a generic ephemeral volume."""

    name: str
    storage_class: str | None = None
    ephemeral: bool = False

    def claim_name(self, pod_name: str) -> str:
        return f"{pod_name}-{self.name}" if self.ephemeral else f"{self.name}-{pod_name}"


class CSINode(Object, frozen=True):
    attach_limits: dict[str, int] = {}
