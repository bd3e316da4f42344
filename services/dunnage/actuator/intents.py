"""The calls that the log asks for. They are derived from the fold, and never stored."""

from dunnage.cluster.host import DISRUPTED, STEERING, Host
from dunnage.cluster.state import Claim, Phase
from dunnage.schema import labels
from dunnage.schema.events import Payload
from dunnage.schema.nodes import Node
from dunnage.schema.selectors import Labels, Taint

_UNREGISTERED = Taint(labels.UNREGISTERED_TAINT, "NoExecute")
_NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
# Karpenter's value, so that either of us can lift the other's, and neither a user's.
_OURS = "karpenter"


class BindPod(Payload, frozen=True):
    pod: str
    uid: str
    node: str


class MarkNode(Payload, frozen=True):
    node: str
    provider_id: str
    node_pool: str
    register: bool  # give it the finalizer and its pool's annotations
    labels: dict[str, str | None]  # None removes one
    add_taints: tuple[Taint, ...]
    lift_taints: tuple[Taint, ...]


class RemoveNode(Payload, frozen=True):
    node: str
    provider_id: str


class RemoveClaim(Payload, frozen=True):
    name: str


def node_intent(host: Host, *, draining: bool) -> MarkNode | RemoveNode | None:
    """What it takes to make a host's Node as its claim would have it."""
    claim, node = host.claim, host.node
    if claim is None or node is None:
        return None
    if claim.phase == Phase.TERMINATED:
        return RemoveNode(node.name, node.provider_id)
    if claim.phase < Phase.LAUNCHED:
        return None  # which of its choices it is, and so its labels, are not known yet
    register = labels.REGISTERED not in node.labels and not host.leaving
    wanted = host.wanted_taints + (_taints_at_registration(claim, node) if register else ())
    present = {(taint.key, taint.effect) for taint in node.taints}
    unwanted = (STEERING, DISRUPTED) + (_UNREGISTERED,) * (not host.leaving)
    mark = MarkNode(
        node.name,
        node.provider_id,
        claim.pool,
        register,
        _label_changes(claim, node, register=register, draining=draining),
        add_taints=tuple(t for t in wanted if (t.key, t.effect) not in present),
        lift_taints=tuple(t for t in unwanted if (t.key, t.effect) in present and t not in wanted),
    )
    return mark if mark.labels or mark.add_taints or mark.lift_taints else None


def _taints_at_registration(claim: Claim, node: Node) -> tuple[Taint, ...]:
    """Custom user data leaves them to us. A node adopted with pods on it is not tainted under them."""
    if node.labels.get(labels.DO_NOT_SYNC_TAINTS) == "true":
        return ()
    if claim.cause == "adopted" and _UNREGISTERED not in node.taints:
        return ()
    return claim.taints + claim.startup_taints


def _label_changes(claim: Claim, node: Node, *, register: bool, draining: bool) -> dict[str, str | None]:
    wanted: Labels = claim.machine.labels | {labels.REGISTERED: "true"} if register else {}
    if claim.initialized is not None:
        wanted[labels.INITIALIZED] = "true"
    if draining:
        wanted[_NO_LOAD_BALANCERS] = _OURS
    changes: dict[str, str | None] = {key: value for key, value in wanted.items() if key not in node.labels}
    if not draining and node.labels.get(_NO_LOAD_BALANCERS) == _OURS:
        changes[_NO_LOAD_BALANCERS] = None
    return changes
