"""A run told in a few lines: what was asked of the cluster, what went wrong, and what was done about it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from dunnage.cluster.view import Cluster
from dunnage.schema import provisioning
from dunnage.schema.disruption import DisruptionCancelled, DisruptionDecided, PodEvicted
from dunnage.schema.events import AnyEvent, Object, ObjectDeleted, Payload
from dunnage.schema.hpa import HpaScaled
from dunnage.schema.pods import PodBound
from dunnage.schema.samples import LoadSet
from dunnage.schema.scenario import JoinsBlocked, NodeFailed, OutageStarted, Scenario
from dunnage.schema.units import CPU, MEMORY, counted, format_amount, format_dollars, format_duration, some_of
from dunnage.schema.workloads import WorkloadScaled

Tone = Literal["asked", "trouble", "action", "good"]

TOGETHER = timedelta(seconds=1)
_NAMED = 3
_LOOK_BACK = 8


@dataclass
class Line:
    """Like events at about one time."""

    time: datetime
    tone: Tone
    heading: str  # with `{}` where their number goes, if they have a noun
    noun: str = ""
    details: Counter[str] = field(default_factory=Counter)

    @property
    def text(self) -> str:
        total = self.details.total()
        heading = self.heading.replace("{}", counted(total, self.noun), 1) if self.noun else self.heading
        if not any(self.details):
            return heading
        several = len(self.details) > 1 or not self.noun
        details = [f"{n} x {d}" if n > 1 and several else d for d, n in self.details.most_common()]
        return f"{heading}: {some_of(details, _NAMED)}"


class Story:
    def __init__(self) -> None:
        self.lines: list[Line] = []

    def see(self, event: AnyEvent, cluster: Cluster) -> None:
        if cluster.last.void or (told := _asked(event) if event.demand else _happened(event.data, cluster)) is None:
            return
        tone, heading, noun, detail = told
        recent = (line for line in self.lines[-_LOOK_BACK:] if event.time - line.time < TOGETHER)
        line = next((line for line in recent if line.heading == heading), None)
        if line is None:
            self.lines.append(line := Line(event.time, tone, heading, noun))
        line.details[detail] += 1


Told = tuple[Tone, str, str, str]  # a line's tone, heading and noun, and this event's detail


def _asked(event: AnyEvent) -> Told | None:
    match event.data:
        case WorkloadScaled(workload, replicas):
            return "asked", "scaled", "", f"{workload} to {replicas:,}"
        case LoadSet(workload, cpu, memory):
            use = (f"{format_amount(name, n)} {name}" for name, n in ((CPU, cpu), (MEMORY, memory)) if n is not None)
            return "asked", "load", "", f"{workload} uses {' and '.join(use)}"
        case OutageStarted() | JoinsBlocked() as trouble:
            outage = isinstance(trouble, OutageStarted)
            pools = () if isinstance(trouble, OutageStarted) else trouble.node_pools
            filters = pools, trouble.capacity_types, trouble.instance_types, trouble.zones
            scope = " / ".join(", ".join(values) for values in filters if values) or "everything"
            span = f" for {format_duration(_whole(trouble.until - event.time))}" if trouble.until else ""
            return "trouble", "no capacity" if outage else "new nodes will not join", "", scope + span
        case NodeFailed(node, condition):
            return "trouble", f"{{}} no longer {condition}", "node", node
        case provisioning.InstanceNotice(claim):
            return "trouble", "interruption notice for {}", "node", claim
        case ObjectDeleted():
            return "asked", "deleted {}", "object", event.subject
        case Object() as applied if not isinstance(applied, Scenario):
            return "asked", "applied {}", "object", event.subject
    return None


def _happened(data: Payload, cluster: Cluster) -> Told | None:
    match data:
        case provisioning.ClaimCreated(node_pool=pool, machine=machine):
            return "action", f"planned {{}} in pool {pool}", "node", machine.instance_type
        case provisioning.LaunchFailed(node_pool=pool, code=code):
            return "trouble", f"could not launch {{}} in pool {pool}", "node", code
        case provisioning.LaunchSucceeded(node_pool=pool):
            return "good", f"launched {{}} in pool {pool}", "node", f"{data.capacity_type} {data.instance_type}"
        case provisioning.ClaimInitialized():
            return "good", "{} ready", "node", ""
        case PodBound():
            return "good", "bound {}", "pod", ""
        case provisioning.PodUnschedulable(reason=reason):
            return "trouble", "{} unschedulable", "pod", reason
        case HpaScaled(workload=workload, before=before, to=to):
            return "action", "HPA scaled", "", f"{workload} from {before} to {to}"
        case DisruptionDecided(nodes=nodes, reason=reason, price=price):
            change = f"{counted(len(nodes), 'node')} at {format_dollars(price)}/h"
            if data.replacements:
                change += f" for {len(data.replacements)} at {format_dollars(price - data.saving)}/h"
            return "action", f"removing ({reason})", "", change
        case DisruptionCancelled(cause=cause):
            return "trouble", "cancelled {}", "move", cause
        case PodEvicted(workload=workload) if not workload.startswith("daemonset/"):
            return "action", "evicted {}", "pod", workload
        case provisioning.InstanceTerminated() if claim := cluster.last.claim:
            return "action", "terminated {}", "node", f"{claim.machine.instance_type} ({claim.retired_for or 'lost'})"
    return None


def _whole(duration: timedelta) -> timedelta:
    return timedelta(seconds=round(duration.total_seconds()))
