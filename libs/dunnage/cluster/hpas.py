"""An HPA's target and pods."""

from dunnage.cluster.view import Cluster
from dunnage.schema.hpa import Hpa
from dunnage.schema.pods import Pod
from dunnage.schema.workloads import Deployment, ReplicaSet, StatefulSet, Workload


def target_of(cluster: Cluster, hpa: Hpa) -> Workload | None:
    """None if there is no such object, or its kind has no scale subresource."""
    target = cluster.find(hpa.target)
    return target if isinstance(target, Deployment | ReplicaSet | StatefulSet) else None


def pods_of(cluster: Cluster, target: Workload) -> list[Pod]:
    """By name. The selector alone decides: an HPA pays no heed to who owns a pod."""
    groups = cluster.pods.select(target.namespace, target.selector)
    return sorted((pod for group in groups for pod in group.pods.values()), key=lambda pod: pod.name)
