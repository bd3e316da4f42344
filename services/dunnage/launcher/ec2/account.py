"""What new nodes need beyond EC2: how to reach the cluster, and an instance profile."""

import asyncio
import hashlib
from datetime import datetime, timedelta
from typing import NamedTuple

from dunnage.launcher.ec2.api import Aws, tolerating
from dunnage.launcher.ec2.settings import Ec2Settings

_DESCRIBED_FOR = timedelta(minutes=5)  # so that images follow an upgrade of the cluster


class Joining(NamedTuple):
    name: str
    endpoint: str
    ca_bundle: str
    cidr: str
    version: str


class Account:
    def __init__(self, aws: Aws, cluster_name: str, settings: Ec2Settings) -> None:
        self._aws = aws
        self._given = Joining(
            cluster_name,
            settings.cluster_endpoint,
            settings.cluster_ca_bundle,
            settings.cluster_cidr,
            settings.cluster_version,
        )
        self._described: tuple[datetime, Joining] | None = None
        self._profiles: dict[str, str] = {}
        self._finding_profile = asyncio.Lock()

    async def joining(self, now: datetime) -> Joining:
        """As the settings say, and for the rest as EKS does."""
        if all(self._given):
            return self._given
        if self._described is None or self._described[0] + _DESCRIBED_FOR < now:
            cluster = (await self._aws.call("eks", "describe_cluster", name=self._given.name))["cluster"]
            network = cluster.get("kubernetesNetworkConfig", {})
            found = Joining(
                cluster["name"],
                cluster.get("endpoint", ""),
                cluster.get("certificateAuthority", {}).get("data", ""),
                network.get("serviceIpv4Cidr") or network.get("serviceIpv6Cidr", ""),
                cluster.get("version", ""),
            )
            self._described = now, Joining(*(given or other for given, other in zip(self._given, found, strict=True)))
        return self._described[1]

    async def profile_for(self, role: str) -> str:
        """One of our own, since Karpenter deletes those that it made once it no longer needs them."""
        async with self._finding_profile:
            if role not in self._profiles:
                self._profiles[role] = await self._ensure_profile(role.rpartition("/")[2])
            return self._profiles[role]

    async def _ensure_profile(self, role: str) -> str:
        digest = hashlib.sha256(f"{self._aws.region}/{role}".encode()).hexdigest()[:16]
        name = f"dunnage-{self._given.name}-{digest}"
        with tolerating("EntityAlreadyExists"):
            await self._aws.call("iam", "create_instance_profile", InstanceProfileName=name, Path="/dunnage/")
        profile = await self._aws.call("iam", "get_instance_profile", InstanceProfileName=name)
        if not profile["InstanceProfile"]["Roles"]:
            await self._aws.call("iam", "add_role_to_instance_profile", InstanceProfileName=name, RoleName=role)
        return name
