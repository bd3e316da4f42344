"""Takes each claim from the decision to buy it to a usable node, and has its instance ended once it is retired."""

import hashlib
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from dunnage.cluster.host import Host
from dunnage.cluster.state import Claim, Phase
from dunnage.runtime.service import Service, Stateless
from dunnage.schema import provisioning as events
from dunnage.schema.events import AnyEvent, Payload
from dunnage.schema.machines import Choice
from dunnage.schema.pools import NodePool
from dunnage.schema.units import format_dollars


class Launcher(Service[Stateless]):
    name = "launcher"

    def decide(self, now: datetime) -> list[Payload]:
        return [step for host, claim in self._claims() for step in self._steps(host, claim, now)]

    def next_deadline(self, now: datetime) -> datetime | None:
        limits = (self._limit(host, claim) for host, claim in self._claims())
        return min((limit[0] for limit in limits if limit and limit[0] > now), default=None)

    def intents(self) -> dict[str, Payload]:
        intents: dict[str, Payload] = {}
        for _, claim in self._claims():
            if claim.request is not None and claim.phase == Phase.LAUNCHING:
                intents[f"launch/{claim.request.token}"] = claim.request
            elif claim.phase == Phase.TERMINATING:
                intents[f"terminate/{claim.name}"] = events.ClaimRetired(claim.name, claim.retired_for)
        return intents

    def notes(self, event: AnyEvent) -> str | None:
        match event.data:
            case events.LaunchSucceeded() as launch:
                offering = f"{launch.capacity_type} {launch.instance_type} in {launch.zone}"
                return f"launched {launch.claim}: {offering} at {format_dollars(launch.price)}/h"
            case events.LaunchFailed(claim, code, message=message):
                return f"could not launch {claim}: {code} {message}".rstrip()
            case events.ClaimRetired(claim, reason):
                return f"retiring {claim}: {reason}"
            case events.OrphanCollected(provider_id):
                return f"terminated {provider_id}, which had our tags and no claim"
        return None

    def _claims(self) -> list[tuple[Host, Claim]]:
        unsettled = self.cluster.fleet.unsettled
        if not unsettled or not self.cluster.synced or self.cluster.shadow(self.name):
            return []
        return [(host, host.claim) for _, host in sorted(unsettled.items()) if host.claim]

    def _steps(self, host: Host, claim: Claim, now: datetime) -> Iterator[Payload]:
        if claim.phase == Phase.CREATED:
            yield self._launch(host, claim, now)
        elif claim.phase == Phase.LAUNCHED and host.node is not None:
            yield events.ClaimRegistered(claim.name, host.node.name)
            if _usable(host):
                yield events.ClaimInitialized(claim.name)
        elif claim.phase == Phase.REGISTERED and _usable(host):
            yield events.ClaimInitialized(claim.name)
        elif (limit := self._limit(host, claim)) and limit[0] <= now and self.cluster.fresh(now):
            yield events.ClaimRetired(claim.name, limit[1])

    def _limit(self, host: Host, claim: Claim) -> tuple[datetime, str] | None:
        """When the claim is given up if it gets no further, and why."""
        if claim.phase >= Phase.TERMINATING:
            return None
        if claim.reclaimed is not None:
            return claim.reclaimed, "Interrupted"
        if claim.phase == Phase.LAUNCHING and claim.requested:
            return claim.requested + self.settings.launch_timeout, "LaunchTimeout"
        if claim.phase == Phase.LAUNCHED and claim.launched:
            return claim.launched + self.settings.registration_timeout, "RegistrationTimeout"
        # Retiring does not drain, so a node that has taken pods is left alone however long it takes.
        idle = claim.phase == Phase.REGISTERED and all(pod.tied_to_node for pod in host.load.pods.values())
        if idle and host.node and host.node.created:
            return host.node.created + self.settings.registration_timeout, "InitializationTimeout"
        return None

    def _launch(self, host: Host, claim: Claim, now: datetime) -> Payload:
        pool = self.cluster.all(NodePool).get(claim.pool)
        if pool is None or pool.deleting:
            return events.ClaimWithdrawn(claim.name, "PoolDeleted")
        if claim.cause == "pending" and not host.promised:
            return events.ClaimWithdrawn(claim.name, "NotNeeded")
        choices = self._available(claim.choices, now)
        if not choices:
            return events.ClaimWithdrawn(claim.name, "Unavailable")
        # A fleet buys one capacity type.
        asked = tuple(choice for choice in choices if choice.capacity_type == choices[0].capacity_type)
        token = hashlib.sha256(f"{self.settings.cluster_name}/{claim.name}".encode()).hexdigest()
        return events.LaunchRequested(claim.name, token, asked)

    def _available(self, choices: tuple[Choice, ...], now: datetime) -> list[Choice]:
        """Less what other launches have found short since the claim was planned."""
        blocking = self.cluster.shortages.blocking
        narrowed = (
            replace(c, zones=tuple(z for z in c.zones if not blocking(c.instance_type, z, c.capacity_type, now)))
            for c in choices
        )
        return [choice for choice in narrowed if choice.zones]


def _usable(host: Host) -> bool:
    return host.node is not None and host.node.ready and not host.startup_taints and not host.missing_resources
