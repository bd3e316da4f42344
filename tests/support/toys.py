"""The smallest service that has a deadline, an intent and a call, to test the runtime apart from the real ones."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import Struct

from dunnage.runtime.service import Service, Worker
from dunnage.schema import codec
from dunnage.schema.events import Payload

START = datetime(2026, 1, 5, tzinfo=UTC)


class Ask(Payload, frozen=True):
    TYPE = "toy.asked"
    name: str


class Order(Payload, frozen=True):
    TYPE = "toy.ordered"
    name: str


class Done(Payload, frozen=True):
    TYPE = "toy.done"
    name: str


@pytest.fixture
def toy_events(monkeypatch):
    for payload in (Ask, Order, Done):
        monkeypatch.setitem(codec.PAYLOADS, payload.TYPE, payload)


class Desk(Struct):
    asked: dict[str, datetime] = {}
    ordered: dict[str, Order] = {}


class Clerk(Service):
    """Orders what was asked for a second ago."""

    name = "clerk"
    state_type = Desk
    delay = timedelta(seconds=1)

    def apply(self, event):
        match event.data:
            case Ask(name):
                self.state.asked[name] = event.time + self.delay
            case Order(name):
                self.state.asked.pop(name, None)
                self.state.ordered[name] = event.data
            case Done(name):
                self.state.ordered.pop(name, None)

    def decide(self, now):
        return [Order(name) for name, due in self.state.asked.items() if due <= now]

    def next_deadline(self, now):
        return min(self.state.asked.values(), default=None)

    def intents(self):
        return self.state.ordered


class Courier(Worker):
    def __init__(self, seconds=0, failures=0):
        self.seconds, self.failures = seconds, failures
        self.calls = []
        self.port = None

    async def run(self, port):
        self.port = port

    async def perform(self, port, intent):
        self.calls.append(intent.name)
        await asyncio.sleep(self.seconds)
        if len(self.calls) <= self.failures:
            raise ConnectionError("no answer")
        return [Done(intent.name)]
