"""Which calls the cluster is owed. The actuator decides nothing."""

import zlib
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from dunnage.actuator.intents import BindPod, RemoveClaim, node_intent
from dunnage.actuator.notices import Notice, PostNotices, Queued, notices_of
from dunnage.cluster.state import Claim, Phase
from dunnage.cluster.view import Cluster
from dunnage.runtime.service import Service
from dunnage.schema.events import AnyEvent, Payload
from dunnage.schema.kubernetes import NoticesPosted
from dunnage.schema.nodes import NodeClaim
from dunnage.schema.system import ViewSynced

# Events are a courtesy: past this backlog, new ones are dropped.
LONGEST_OUTBOX = 5_000
_NOTICES_A_CALL = 50
# The API server forgets an Event after an hour, and a pod may wait longer than that.
_REPEAT_VERDICTS_AFTER = timedelta(minutes=30)
# A NodeClaim that was being written as its instance ended is reported by the watcher well within this.
_REMEMBER_ENDED_FOR = timedelta(minutes=10)


class ActuatorState(Struct, omit_defaults=True):
    outbox: list[Queued] = []
    queued: int = 0  # how many notices ever were
    verdicts_repeated: datetime | None = None
    ended: dict[str, datetime] = {}  # names of NodeClaims whose instance is gone


def acting(cluster: Cluster) -> bool:
    return cluster.settings(Actuator.name).cluster_provider == "kubernetes" and not cluster.shadow(Actuator.name)


class Actuator(Service[ActuatorState]):
    name = "actuator"
    state_type = ActuatorState
    follows_pods = False

    def __init__(self, cluster: Cluster, state: ActuatorState | None = None) -> None:
        super().__init__(cluster, state)
        self._node_intents: dict[str, tuple[str, Payload]] = {}  # by host, each with its key
        self._fleet_revision = 0

    def apply(self, event: AnyEvent) -> None:
        if not acting(self.cluster):
            self.state.outbox.clear()
        elif isinstance(event.data, NoticesPosted):
            self.state.outbox = [each for each in self.state.outbox if each.number > event.data.through]
        elif isinstance(event.data, ViewSynced):
            self._tidy(event.time)
        elif not self.cluster.last.void:
            if (claim := self.cluster.last.claim) and claim.phase == Phase.TERMINATED:
                self._note_ended(claim, event.time)
            self._queue(notices_of(self.cluster, event.data), event.time)

    def intents(self) -> Mapping[str, Payload]:
        cluster = self.cluster
        if not (acting(cluster) and cluster.synced):
            return {}
        intents = dict(self._for_nodes())
        intents.update(self._binds())
        for pod, request in cluster.state.moves.evictions.items():
            intents[f"evict/{pod}/{request.uid}/{request.force_grace_seconds}"] = request
        for hpa, scaled in cluster.state.hpa_scales.items():
            intents[f"scale/{hpa}/{scaled.before}/{scaled.to}"] = scaled
        for name in self.state.ended:
            if name in cluster.all(NodeClaim):
                intents[f"remove/nodeclaim/{name}"] = RemoveClaim(name)
        if outbox := self.state.outbox:
            intents[f"notices/{outbox[0].number}"] = PostNotices(tuple(outbox[:_NOTICES_A_CALL]))
        return intents

    def _for_nodes(self) -> Iterable[tuple[str, Payload]]:
        fleet, moves = self.cluster.fleet, self.cluster.state.moves.under_way
        moving = [name for move in moves.values() for name in move.decision.claims]
        for name in {*fleet.changed_since(self._fleet_revision), *moving, *self._node_intents}:
            self._node_intents.pop(name, None)
            if (host := fleet.hosts.get(name)) is None or host.claim is None:
                continue
            move = moves.get(host.claim.move)
            draining = host.claim.phase >= Phase.TERMINATING or (move is not None and move.draining is not None)
            if intent := node_intent(host, draining=draining):
                # A new key for new content, so that it does not sit out the pause after the last call.
                self._node_intents[name] = (f"node/{intent.node}/{zlib.crc32(msgspec.json.encode(intent)):x}", intent)
        self._fleet_revision = fleet.revision
        return self._node_intents.values()

    def _binds(self) -> Iterable[tuple[str, Payload]]:
        for key, promise in self.cluster.state.promises.items():
            if promise.steered and (node := self.cluster.fleet.hosts[promise.host].node):
                yield f"bind/{key}/{node.name}", BindPod(key, self.cluster.pods.by_key[key].uid, node.name)

    def _note_ended(self, claim: Claim, now: datetime) -> None:
        if not claim.provider_id:
            return
        # An adopted claim is named after its node; only the instance ties it to Karpenter's NodeClaim.
        objects = self.cluster.all(NodeClaim).values()
        name = next((each.name for each in objects if each.provider_id == claim.provider_id), claim.name)
        self.state.ended[name] = now

    def _tidy(self, now: datetime) -> None:
        state, objects = self.state, self.cluster.all(NodeClaim)
        state.ended = {
            name: at for name, at in state.ended.items() if name in objects or now - at < _REMEMBER_ENDED_FOR
        }
        state.verdicts_repeated = state.verdicts_repeated or now
        if now - state.verdicts_repeated >= _REPEAT_VERDICTS_AFTER:
            state.verdicts_repeated = now
            for wait in self.cluster.state.waits.values():
                if wait.verdict is not None:
                    self._queue(notices_of(self.cluster, wait.verdict), now)

    def _queue(self, notices: Iterable[Notice], now: datetime) -> None:
        for notice in notices:
            if len(self.state.outbox) < LONGEST_OUTBOX:
                pod = self.cluster.pods.by_key.get(notice.about.removeprefix("pod/"))
                self.state.queued += 1
                self.state.outbox.append(Queued(self.state.queued, now, notice, pod.uid if pod else ""))
