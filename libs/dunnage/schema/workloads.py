"""The controllers of pods, and the namespaced objects that shape or protect their pods."""

from dunnage.schema.events import Namespaced, Object, Payload
from dunnage.schema.pods import Shape
from dunnage.schema.selectors import Labels, Selector
from dunnage.schema.storage import VolumeTemplate
from dunnage.schema.units import Resources


class Workload(Namespaced, frozen=True):
    """On a real cluster its controller makes the pods; offline and in the simulator we do."""

    template: Shape
    selector: Selector
    replicas: int = 1  # for a Job, how many pods should run now
    status_replicas: int | None = None  # as the API server reported it
    owner: str = ""  # the subject of a ReplicaSet's Deployment
    revision: str = ""  # a hash of the whole pod template, so that a new image rolls the pods too
    volumes: tuple[str, ...] = ()  # claims that all its pods share
    volume_templates: tuple[VolumeTemplate, ...] = ()  # claims that each pod gets for itself
    replicas_omitted: bool = False  # by its manifest, which leaves them to whoever scales it


class Deployment(Workload, frozen=True):
    max_surge: str = "25%"
    max_unavailable: str = "25%"
    recreate: bool = False


class ReplicaSet(Workload, frozen=True):
    pass


class StatefulSet(Workload, frozen=True):
    pass


class Job(Workload, frozen=True):
    completions: int | None = None  # those still to come


class DaemonSet(Workload, frozen=True):
    """Its template has the tolerations that the DaemonSet controller adds."""


class WorkloadScaled(Payload, frozen=True):
    TYPE = "workload.scaled"

    workload: str  # its subject
    replicas: int

    @property
    def subject(self) -> str:
        return self.workload


class Namespace(Object, frozen=True):
    labels: Labels = {}


class LimitRange(Namespaced, frozen=True):
    default_requests: Resources = {}


class PodDisruptionBudget(Namespaced, frozen=True):
    selector: Selector
    min_available: str | None = None  # a count or a percentage
    max_unavailable: str | None = None
    always_evict_unhealthy: bool = False
    disruptions_allowed: int | None = None  # as the API server reported it


class PodTemplate(Namespaced, frozen=True):
    template: Shape


class CapacityBuffer(Namespaced, frozen=True):
    """Room to keep spare, for pods shaped like a PodTemplate or a workload."""

    shaped_like: str  # a subject
    replicas: int | None = None
    percentage: int | None = None
    limits: Resources = {}
