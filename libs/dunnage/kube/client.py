"""Calls to the API server. Every failure is an `ApiError` whose message says what is missing or who refused."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, Self

import aiohttp
import msgspec

from dunnage.kube.credentials import Credentials, load_credentials
from dunnage.kube.settings import KubeSettings
from dunnage.schema.errors import UnreachableError

Document = dict[str, Any]
Query = Mapping[str, str | int]

PAGE_SIZE = 500
_CALLS_IN_FLIGHT = 16
_CALL_TIMEOUT_SECONDS = 30
# Well inside the life of an EKS token (15 minutes) and of a projected one (10 at the least).
_CREDENTIALS_SECONDS = 300


class ApiError(UnreachableError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status  # 0: there was no answer

    @property
    def transient(self) -> bool:
        """Whether the same call may well succeed in a moment."""
        return self.status in (0, HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS) or self.status >= 500


class Kube:
    """Use it in `async with`. Nothing is read, and no connection made, before the first call."""

    def __init__(self, kubeconfig: str = "") -> None:
        self._kubeconfig = kubeconfig
        self._credentials: Credentials | None = None
        self._expires = 0.0
        self._loading = asyncio.Lock()
        self._in_flight = asyncio.Semaphore(_CALLS_IN_FLIGHT)
        self._session: aiohttp.ClientSession | None = None

    @classmethod
    def from_settings(cls, values: Mapping[str, str]) -> Self:
        return cls(KubeSettings.parse(values).kubeconfig)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def get(self, path: str, query: Query | None = None) -> Document:
        return await self._call("GET", path, query=query)

    async def find(self, path: str) -> Document | None:
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def create(self, path: str, body: Document) -> Document:
        return await self._call("POST", path, body)

    async def patch(self, path: str, changes: Document) -> Document:
        """A JSON merge patch. Give `metadata.resourceVersion` whenever it replaces a list that others write too."""
        return await self._call("PATCH", path, changes)

    async def delete(self, path: str, options: Document | None = None) -> None:
        await self._call("DELETE", path, options)

    async def pages(self, path: str, query: Query | None = None) -> AsyncIterator[Document]:
        """One consistent list, a page at a time."""
        paging: dict[str, str | int] = {"limit": PAGE_SIZE}
        while True:
            page = await self.get(path, {**(query or {}), **paging})
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            paging["continue"] = token

    @asynccontextmanager
    async def watch(self, path: str, query: Query, seconds: int) -> AsyncIterator[AsyncIterator[Document]]:
        """Entered once the server has accepted the watch. Its events end after `seconds`, or sooner."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        # A server that has not ended it a little later is taken for dead, so silence cannot pass for calm.
        timeout = aiohttp.ClientTimeout(sock_connect=_CALL_TIMEOUT_SECONDS, sock_read=seconds + 10)
        async with self._request("GET", path, None, query, timeout) as response:
            yield _events(response.content)

    async def _call(self, method: str, path: str, body: Document | None = None, query: Query | None = None) -> Document:
        timeout = aiohttp.ClientTimeout(total=_CALL_TIMEOUT_SECONDS)
        async with self._in_flight, self._request(method, path, body, query, timeout) as response:
            return msgspec.json.decode(await response.read(), type=Document)

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Document | None, query: Query | None, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = await self._authenticate()
        try:
            response = await self._send(credentials, method, path, body, query, timeout)
            if response.status == HTTPStatus.UNAUTHORIZED:
                response.release()
                credentials = await self._authenticate(refused=credentials)
                response = await self._send(credentials, method, path, body, query, timeout)
            async with response:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _refusal(response.status, await response.read(), credentials)
                yield response
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            cause = str(error) or "timed out"
            raise ApiError(0, f"no answer from the Kubernetes API server at {credentials.server}: {cause}") from None

    async def _send(
        self,
        credentials: Credentials,
        method: str,
        path: str,
        body: Document | None,
        query: Query | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            agent = {"User-Agent": f"dunnage/{version('dunnage')}", "Accept": "application/json"}
            self._session = aiohttp.ClientSession(headers=agent, connector=aiohttp.TCPConnector(limit=0))
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        return await self._session.request(
            method,
            credentials.server + path,
            params=query,
            data=None if body is None else msgspec.json.encode(body),
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
        )

    async def _authenticate(self, refused: Credentials | None = None) -> Credentials:
        async with self._loading:
            if self._credentials is None or self._credentials is refused or time.monotonic() > self._expires:
                try:
                    self._credentials = await load_credentials(self._kubeconfig)
                except UnreachableError as error:
                    raise ApiError(HTTPStatus.UNAUTHORIZED, str(error)) from None
                self._expires = time.monotonic() + _CREDENTIALS_SECONDS
            return self._credentials


async def _events(stream: aiohttp.StreamReader) -> AsyncIterator[Document]:
    # Not `readline`, which gives up on a line far shorter than the largest object.
    partial: list[bytes] = []
    async for chunk in stream.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            event = msgspec.json.decode(b"".join((*partial, end)), type=Document)
            partial.clear()
            if event["type"] == "ERROR":
                raise ApiError(event["object"].get("code", 0), event["object"].get("message", "the watch failed"))
            yield event
        partial.append(rest)


class _Status(msgspec.Struct):
    message: str


def _refusal(status: int, body: bytes, credentials: Credentials) -> ApiError:
    if status == HTTPStatus.UNAUTHORIZED:
        return ApiError(status, f"the API server at {credentials.server} does not accept {credentials.origin}")
    try:
        return ApiError(status, msgspec.json.decode(body, type=_Status).message)
    except msgspec.DecodeError:
        return ApiError(status, f"the API server at {credentials.server} answered with status {status}")
