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
    family, _, size = instance_type.name.partition(".")
    build = WINDOWS_BUILDS.get(node_class.family)
    described = {
        "family": family,
        "size": size,
        "category": instance_type.category,
        "generation": instance_type.generation,
        "cpu": instance_type.vcpu,
        "memory": instance_type.memory_mib,
        "local-nvme": instance_type.local_nvme_gb,
        "network-bandwidth": instance_type.network_mbps,
        "cpu-manufacturer": instance_type.cpu_manufacturer,
        "hypervisor": instance_type.hypervisor,
        "tenancy": "default",
        "capability-flex": "true" if "-flex" in family else "false",
        "gpu-name": instance_type.gpu_name,
        "gpu-manufacturer": instance_type.gpu_manufacturer,
        # A type with a slice of a GPU names it, and counts none.
        "gpu-count": instance_type.gpu_count if instance_type.gpu_count or instance_type.gpu_name else None,
        "gpu-memory": instance_type.gpu_memory_mib,
    }
    found = {
        labels.INSTANCE_TYPE: instance_type.name,
        labels.ARCH: instance_type.arch,
        labels.OS: "windows" if build else "linux",
        labels.WINDOWS_BUILD: build,
        labels.REGION: region,
        **{f"{labels.AWS}instance-{name}": value for name, value in described.items()},
    }
    return {key: str(value) for key, value in found.items() if value not in (None, "")} | instance_type.extra_labels
