"""Follows one kind of object: list, watch from the list's version, resume from the last one seen, list again on 410."""

import asyncio
import random
import time
from http import HTTPStatus
from typing import Protocol

from dunnage.kube.client import ApiError, Document, Kube, Query
from dunnage.kube.resources import Resource

_WATCH_SECONDS = (40, 55)  # spread, so that the watches do not all end together
_ABSENT_SECONDS = 30
_LASTING = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 8.0


class Follower(Protocol):
    async def put(self, body: Document) -> None: ...

    async def remove(self, body: Document) -> None: ...

    async def keep_only(self, keys: set[str]) -> None:
        """A list is complete. What it did not name was deleted while nobody watched."""


def key_of(body: Document) -> str:
    metadata = body["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else str(metadata["name"])


class Mirror:
    def __init__(
        self, kube: Kube, resource: Resource, follower: Follower, *, optional: bool = False, query: Query | None = None
    ) -> None:
        """An optional resource that the server does not have counts as empty, and is looked for again now and then."""
        self.resource = resource
        self.current_since: float | None = None  # on the monotonic clock; None while changes may be going unseen
        self.problem = ""
        self._kube, self._follower, self._optional, self._query = kube, follower, optional, query or {}
        self._version = ""

    async def probe(self) -> str:
        """What stands in the way of listing that waiting will not cure, if anything."""
        try:
            await self._kube.get(self.resource.path(), {**self._query, "limit": 1})
        except ApiError as error:
            if error.status in _LASTING and not self._absent(error):
                return explain(self.resource, error)
        return ""

    async def run(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except ApiError as error:
                await self._failed(error)
                if error.status == HTTPStatus.GONE:
                    pause = _FIRST_PAUSE_SECONDS  # the server is back, however long it was away
            if time.monotonic() - began > _LONGEST_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            else:
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _list(self) -> None:
        keys = set()
        async for page in self._kube.pages(self.resource.path(), self._query):
            for body in page["items"] or ():
                keys.add(key_of(body))
                # The items of a list of built-in objects do not say what they are.
                await self._follower.put(body | {"apiVersion": self.resource.api_version, "kind": self.resource.kind})
        await self._follower.keep_only(keys)
        self._version = page["metadata"]["resourceVersion"]

    async def _watch(self) -> None:
        query = {**self._query, "resourceVersion": self._version}
        async with self._kube.watch(self.resource.path(), query, random.randint(*_WATCH_SECONDS)) as events:
            self._caught_up()
            async for event in events:
                if event["type"] == "DELETED":
                    await self._follower.remove(event["object"])
                elif event["type"] != "BOOKMARK":
                    await self._follower.put(event["object"])
                self._version = event["object"]["metadata"]["resourceVersion"]

    async def _failed(self, error: ApiError) -> None:
        # 504 is the answer to a version that the server has never reached, as after etcd is restored from a backup.
        if error.status in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND, HTTPStatus.GATEWAY_TIMEOUT):
            self._version = ""
        if self._absent(error):
            await self._follower.keep_only(set())
            self._caught_up()
            await asyncio.sleep(_ABSENT_SECONDS)
        else:
            self.current_since, self.problem = None, explain(self.resource, error)

    def _absent(self, error: ApiError) -> bool:
        return self._optional and error.status == HTTPStatus.NOT_FOUND

    def _caught_up(self) -> None:
        self.current_since, self.problem = self.current_since or time.monotonic(), ""


def explain(resource: Resource, error: ApiError) -> str:
    """Why a resource cannot be read, and the cure where there is one."""
    if error.status == HTTPStatus.NOT_FOUND:
        cure = "; install Karpenter's CRDs, or those in deploy/crds" if "karpenter" in resource.group else ""
        return f"the cluster does not serve {resource} ({resource.api_version}){cure}"
    if error.status == HTTPStatus.FORBIDDEN:
        return f"{error}; grant the role in deploy/rbac/read.yaml"
    return str(error)
