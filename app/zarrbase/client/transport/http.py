"""Sends HTTP requests with aiohttp, and retries them after transient failures."""

import asyncio
import functools
import json
import os
import random
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Buffer, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from zarrbase.client.notebooks import progress
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import PerLoop
from zarrbase.client.transport.streams import PIECE_BYTES, Stream, pieces_of
from zarrbase.errors import AccessError, LimitError, RouteError, UnavailableError, ZarrbaseError

_TRANSIENT_STATUSES = (429, 502, 503, 504)
# A server that has never answered is most likely not running, so report that quickly.
_FIRST_CONTACT_SECONDS = 1.0
# A connection that is silent for this long is dropped. If the server is still alive, the request is
# sent again with twice the timeout.
SILENT_SECONDS, _MAX_DOUBLINGS = 30.0, 4
_HEALTH_SECONDS = 10.0
_WORKING_SECONDS = dict.fromkeys(("/gc", "/check", "/purge"), 7 * 86400)
_WORKING_SECONDS |= dict.fromkeys(("/merge", "/branches/update", "/revert"), 3600)
_WORKING_SECONDS |= dict.fromkeys(("/annotate", "/schema", "/move", "/copy", "/restore"), 3600)
_OUTSIDE_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=3)


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Create a socket with TCP keepalive, so that a long request notices a dead machine."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    with suppress(AttributeError, OSError):  # Not every system has this option.
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return made


_answered: set[str] = set()
_sessions = PerLoop(
    lambda: aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(socket_factory=_socket),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "zarrbase"},
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
        read_bufsize=PIECE_BYTES,
    ),
    aiohttp.ClientSession.close,
)


class _IdleTimeout:
    """An idle timeout, which expires once `seconds` pass with no call of `progress`."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.timeout = seconds, asyncio.timeout(seconds)

    def progress(self) -> None:
        with suppress(RuntimeError):  # The request ended before its body was all sent.
            self.timeout.reschedule(asyncio.get_running_loop().time() + self.seconds)


@dataclass(frozen=True, slots=True)
class Request:
    """A request to a `path` below /api/v1. Its reply must have the media type `accept`."""

    method: str
    path: str
    query: Mapping[str, str | int | list[str]] = field(default_factory=dict)
    body: Sequence[Buffer] = ()
    stream: Stream | None = None  # It is sent after `body`.
    content_type: str = "application/json"
    accept: str = "application/json"
    # Gives the request an idempotency key, so that all attempts together are applied once.
    writes: bool = False
    idempotency_key: str | None = None  # For a write that may be sent again in another form.
    working_seconds: float = 0  # Extra time for slow work that a retry would only duplicate.


class Body:
    """A reply's bytes as they arrive. A reply that ends early is retried."""

    def __init__(self, response: aiohttp.ClientResponse, idle: _IdleTimeout) -> None:
        self._content, self._idle = response.content, idle
        self._rest = memoryview(b"")

    async def whole(self) -> bytes:
        pieces = []
        while piece := await self._content.readany():
            pieces.append(piece)
            self._note_progress()
        return b"".join(pieces)

    async def exactly(self, length: int) -> memoryview:
        if len(self._rest) < length:
            target = memoryview(bytearray(length))
            await self.into(target)
            return target
        taken, self._rest = self._rest[:length], self._rest[length:]
        return taken

    async def into(self, target: memoryview) -> None:
        while target:
            piece = await self._take(len(target))
            target[: len(piece)] = piece
            target = target[len(piece) :]

    async def pieces(self, length: int) -> list[memoryview]:
        """Return the next `length` bytes in the pieces in which they arrived, without copying."""
        taken = []
        while length:
            taken.append(await self._take(length))
            length -= len(taken[-1])
        return taken

    async def _take(self, most: int) -> memoryview:
        if not self._rest:
            piece, is_boundary = await self._content.readchunk()
            if not piece and not is_boundary:
                raise aiohttp.ClientPayloadError("the reply ended early")
            self._rest = memoryview(piece)
            self._note_progress()
        taken, self._rest = self._rest[:most], self._rest[most:]
        return taken

    def _note_progress(self) -> None:
        if not self._content.is_eof():
            self._idle.progress()


async def call[T](endpoint: Endpoint, request: Request, read: Callable[[Body], Awaitable[T]]) -> T:
    """Send `request` and return what `read` makes of its reply, retrying transient failures.

    Raises the server's error, or UnavailableError once the endpoint's retry time has run out.
    """
    headers = {"Accept": request.accept}
    if endpoint.token:
        headers["Authorization"] = f"Bearer {endpoint.token}"
    if request.writes:
        headers["Idempotency-Key"] = request.idempotency_key or new_key()
    deadline, pause, doublings = None, 0.02, 0
    while True:
        retry_for = endpoint.retry_seconds
        idle = _IdleTimeout(request.working_seconds + SILENT_SECONDS * 2**doublings)
        try:
            async with idle.timeout:
                return await _attempt(endpoint, request, headers, idle, read)
        except (UnavailableError, aiohttp.ClientError, OSError) as error:
            if isinstance(error.__cause__, ZarrbaseError):
                raise error.__cause__ from None  # The body's source failed, not the connection.
            reason = str(error) or type(error).__name__
            if endpoint.url not in _answered and isinstance(error, aiohttp.ClientConnectorError):
                retry_for = min(retry_for, _FIRST_CONTACT_SECONDS)
        if idle.timeout.expired():
            if doublings < _MAX_DOUBLINGS and await _is_alive(endpoint):
                doublings += 1
                continue
            reason, retry_for = f"it was silent for {idle.seconds:g} s", retry_for - idle.seconds
        deadline = deadline or time.monotonic() + retry_for
        if time.monotonic() + pause > deadline:
            raise UnavailableError(f"{endpoint.url} is unavailable: {reason}")
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, 2)


async def _is_alive(endpoint: Endpoint) -> bool:
    with suppress(aiohttp.ClientError, OSError):
        async with (
            asyncio.timeout(min(_HEALTH_SECONDS, SILENT_SECONDS)),
            _outside("GET", str(URL(f"{endpoint.url}/healthz")), {}) as reply,
        ):
            return reply.status == 200
    return False


def new_key() -> str:
    return os.urandom(16).hex()


async def get_presigned(url: str, start: int, target: memoryview) -> bool:
    """Fill `target` from a presigned URL in one attempt, and return whether that succeeded."""
    headers = {"Range": f"bytes={start}-{start + len(target) - 1}"}
    idle = _IdleTimeout(SILENT_SECONDS)
    with suppress(aiohttp.ClientError, OSError):
        async with idle.timeout, _outside("GET", url, headers) as reply:
            if reply.status == 206:
                await Body(reply, idle).into(target)
                return True
    return False


async def put_presigned(url: str, stream: Stream) -> bool:
    """Upload `stream` to a presigned URL in one attempt, and return whether that succeeded."""
    headers = {"Content-Length": str(stream.nbytes), "x-ms-blob-type": "BlockBlob"}  # For Azure.
    data = pieces_of([], stream, (idle := _IdleTimeout(SILENT_SECONDS)).progress)
    with suppress(aiohttp.ClientError, OSError):
        async with idle.timeout, _outside("PUT", url, headers, data) as reply:
            return reply.status in (200, 201)
    return False


def _outside(
    method: str, url: str, headers: dict[str, str], data: AsyncIterator[memoryview] | None = None
) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
    """Start a request to a URL outside the API. It carries no token."""
    signed = URL(url, encoded=True)
    options: Any = {"proxy": _proxy(str(signed.origin())), "timeout": _OUTSIDE_TIMEOUT}
    return _sessions.get().request(
        method, signed, data=data, headers=headers, allow_redirects=False, **options
    )


async def call_json(endpoint: Endpoint, request: Request) -> Any:
    if seconds := _WORKING_SECONDS.get(request.path):
        slow = call(endpoint, replace(request, working_seconds=seconds), Body.whole)
        return json.loads(await progress.timed(request.path[1:], slow))
    return json.loads(await call(endpoint, request, Body.whole))


async def get(endpoint: Endpoint, route: str, /, **query: str | int) -> Any:
    return await call_json(endpoint, Request("GET", route, query))


async def post(endpoint: Endpoint, route: str, /, **members: object) -> Any:
    """Send `members` as a JSON write with an idempotency key, and return the decoded reply."""
    request = Request("POST", route, body=[json.dumps(members).encode()], writes=True)
    return await call_json(endpoint, request)


async def _attempt[T](
    endpoint: Endpoint,
    request: Request,
    headers: dict[str, str],
    idle: _IdleTimeout,
    read: Callable[[Body], Awaitable[T]],
) -> T:
    data: bytes | AsyncIterator[memoryview] | None = None
    if request.body:
        length = sum(memoryview(part).nbytes for part in request.body)
        length += request.stream.nbytes if request.stream else 0
        if request.stream or length > PIECE_BYTES:
            data = pieces_of(request.body, request.stream, idle.progress)
        else:
            data = b"".join(request.body)
        headers = {**headers, "Content-Type": request.content_type, "Content-Length": str(length)}
    query = urlencode([*request.query.items(), *endpoint.query], True, errors="surrogatepass")
    url = _url(endpoint.url, f"{quote(request.path)}?{query}" if query else quote(request.path))
    async with _sessions.get().request(
        request.method,
        url,
        data=data,
        headers=headers,
        proxy=_proxy(endpoint.url),
        allow_redirects=False,
    ) as response:
        _answered.add(endpoint.url)
        if response.status != 200 or response.headers.get("Content-Type") != request.accept:
            raise await _error(endpoint, response)
        return await read(Body(response, idle))


async def _error(endpoint: Endpoint, response: aiohttp.ClientResponse) -> ZarrbaseError:
    """Turn a failed response into the server's own error, or into one that explains a proxy's."""
    try:
        error = ZarrbaseError.from_json(await response.read())
    except ValueError, TypeError, KeyError:
        status = f"HTTP {response.status} {response.reason}"
        if response.status in _TRANSIENT_STATUSES:
            return UnavailableError(status)
        if response.status == 413:
            return LimitError(
                f"a proxy in front of {endpoint.url} refused the request as too large ({status}); "
                "raise its limit, which in nginx is client_max_body_size"
            )
        if response.status == 407:
            return AccessError(
                f"the proxy on the way to {endpoint.url} wants a password ({status})"
            )
        if moved := response.headers.get("Location"):
            status += f" to {moved}"
        return ZarrbaseError(f"{endpoint.url} did not answer as a zarrbase server does: {status}")
    if isinstance(error, RouteError):
        return RouteError(f"{error}; is {endpoint.url} the server's URL, with any prefix?")
    if isinstance(error, AccessError):
        hint = "" if endpoint.token else "; pass token= or set ZARRBASE_TOKEN"
        return type(error)(f"{endpoint.url} refused the request: {error}{hint}")
    return error


@functools.lru_cache(maxsize=256)
def _url(base: str, rest: str) -> URL:
    return URL(f"{str(URL(base)).rstrip('/')}/api/v1{rest}", encoded=True)


@functools.cache
def _proxy(base: str) -> str | None:
    """Look up the environment's proxy once. aiohttp would use a thread for that on each call."""
    url = URL(base)
    names = url.host or "", f"{url.host_subcomponent}:{url.port}"  # no_proxy may give a port.
    if url.host in ("localhost", "127.0.0.1", "::1") or any(map(proxy_bypass, names)):
        return None
    return getproxies().get(url.scheme)
