"""The events that take nodes away."""

from dunnage.schema.pods import AboutPod


class EvictionRequested(AboutPod, frozen=True):
    """The intent to evict. It stays open until one of the two results below, or until the pod is going anyway."""

    TYPE = "eviction.requested"

    uid: str = ""
    # Set once the node's termination grace period forces it: delete, whatever any budget says, with this grace.
    force_grace_seconds: int | None = None


class PodEvicted(AboutPod, frozen=True):
    TYPE = "pod.evicted"

    workload: str = ""  # the pod's owner


class EvictionRefused(AboutPod, frozen=True):
    TYPE = "eviction.refused"

    message: str = ""
