"""The labels that an instance type gives its node."""

from dunnage.schema import labels
from dunnage.schema.machines import InstanceType
from dunnage.schema.pools import EC2NodeClass
from dunnage.schema.selectors import Labels

WINDOWS_BUILDS = {"Windows2019": "10.0.17763", "Windows2022": "10.0.20348", "Windows2025": "10.0.26100"}


def can_run(instance_type: InstanceType, node_class: EC2NodeClass) -> bool:
    """Whether the class's operating system exists for this type."""
    return node_class.family not in WINDOWS_BUILDS or instance_type.arch == "amd64"


def type_labels(instance_type: InstanceType, node_class: EC2NodeClass, region: str) -> Labels:
    """All but those of the offering (zone, capacity type) and of the pool. One that does not apply is left out."""
    each = instance_type
    family, _, size = each.name.partition(".")
    build = WINDOWS_BUILDS.get(node_class.family)
    found = {
        labels.INSTANCE_TYPE: each.name,
        labels.ARCH: each.arch,
        labels.OS: "windows" if build else "linux",
        labels.WINDOWS_BUILD: build,
        labels.REGION: region,
        "karpenter.k8s.aws/instance-family": family,
        "karpenter.k8s.aws/instance-size": size,
        "karpenter.k8s.aws/instance-category": each.category,
        "karpenter.k8s.aws/instance-generation": each.generation,
        "karpenter.k8s.aws/instance-cpu": str(each.vcpu),
        "karpenter.k8s.aws/instance-memory": str(each.memory_mib),
        "karpenter.k8s.aws/instance-local-nvme": each.local_nvme_gb and str(each.local_nvme_gb),
        "karpenter.k8s.aws/instance-network-bandwidth": each.network_mbps and str(each.network_mbps),
        "karpenter.k8s.aws/instance-cpu-manufacturer": each.cpu_manufacturer,
        "karpenter.k8s.aws/instance-hypervisor": each.hypervisor,
        "karpenter.k8s.aws/instance-tenancy": "default",
        "karpenter.k8s.aws/instance-capability-flex": "true" if "-flex" in family else "false",
        "karpenter.k8s.aws/instance-gpu-name": each.gpu_name,
        "karpenter.k8s.aws/instance-gpu-manufacturer": each.gpu_manufacturer,
        # A type with a slice of a GPU names it, and counts none.
        "karpenter.k8s.aws/instance-gpu-count": (each.gpu_count or each.gpu_name) and str(each.gpu_count),
        "karpenter.k8s.aws/instance-gpu-memory": each.gpu_memory_mib and str(each.gpu_memory_mib),
    }
    return {key: value for key, value in found.items() if value} | each.extra_labels
