"""The labels that an instance type gives its node."""

from collections.abc import Callable, Iterable

from dunnage.schema import labels
from dunnage.schema.machines import InstanceType
from dunnage.schema.pools import EC2NodeClass
from dunnage.schema.selectors import Labels

WINDOWS_BUILDS = {"Windows2019": "10.0.17763", "Windows2022": "10.0.20348", "Windows2025": "10.0.26100"}

_OWN: dict[str, Callable[[InstanceType], str]] = {
    labels.INSTANCE_TYPE: lambda t: t.name,
    labels.ARCH: lambda t: t.arch,
    "karpenter.k8s.aws/instance-family": lambda t: t.name.partition(".")[0],
    "karpenter.k8s.aws/instance-size": lambda t: t.name.partition(".")[2],
    "karpenter.k8s.aws/instance-category": lambda t: t.category,
    "karpenter.k8s.aws/instance-generation": lambda t: t.generation,
    "karpenter.k8s.aws/instance-cpu": lambda t: str(t.vcpu),
    "karpenter.k8s.aws/instance-memory": lambda t: str(t.memory_mib),
    "karpenter.k8s.aws/instance-local-nvme": lambda t: str(t.local_nvme_gb or ""),
    "karpenter.k8s.aws/instance-network-bandwidth": lambda t: str(t.network_mbps or ""),
    "karpenter.k8s.aws/instance-cpu-manufacturer": lambda t: t.cpu_manufacturer,
    "karpenter.k8s.aws/instance-hypervisor": lambda t: t.hypervisor,
    "karpenter.k8s.aws/instance-capability-flex": lambda t: str("-flex" in t.name.partition(".")[0]).lower(),
    "karpenter.k8s.aws/instance-gpu-name": lambda t: t.gpu_name,
    "karpenter.k8s.aws/instance-gpu-manufacturer": lambda t: t.gpu_manufacturer,
    # A type with a slice of a GPU names it, and counts none.
    "karpenter.k8s.aws/instance-gpu-count": lambda t: str(t.gpu_count) if t.gpu_count or t.gpu_name else "",
    "karpenter.k8s.aws/instance-gpu-memory": lambda t: str(t.gpu_memory_mib or ""),
}


def can_run(instance_type: InstanceType, node_class: EC2NodeClass) -> bool:
    """Whether the class's operating system exists for this type."""
    return node_class.family not in WINDOWS_BUILDS or instance_type.arch == "amd64"


def type_labels(instance_type: InstanceType, node_class: EC2NodeClass, region: str) -> Labels:
    """All but those of the offering (zone, capacity type) and of the pool. One that does not apply is left out."""
    found = _common(node_class, region) | {key: read(instance_type) for key, read in _OWN.items()}
    return {key: value for key, value in found.items() if value} | instance_type.extra_labels


def type_label(key: str, types: Iterable[InstanceType], node_class: EC2NodeClass, region: str) -> list[str | None]:
    """One of `type_labels` for many types, without the cost of all the others."""
    common, read = _common(node_class, region).get(key), _OWN.get(key)
    return [each.extra_labels.get(key, (read(each) if read else common) or None) for each in types]


def _common(node_class: EC2NodeClass, region: str) -> Labels:
    build = WINDOWS_BUILDS.get(node_class.family, "")
    return {
        labels.OS: "windows" if build else "linux",
        labels.WINDOWS_BUILD: build,
        labels.REGION: region,
        "karpenter.k8s.aws/instance-tenancy": "default",
    }
