"""The client's HTTP library, behind one function that retries."""

import asyncio
import functools
import json
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Buffer, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from zarrbase.client.endpoint import Endpoint
from zarrbase.client.loops import PerLoop
from zarrbase.errors import AccessError, UnavailableError, ZarrbaseError

_PIECE_BYTES = 1 << 20
_PASSING = (429, 502, 503, 504)
# A server that has never answered is most likely not there, and its user is waiting to hear so.
_FIRST_CONTACT_SECONDS = 1.0

_OUTSIDE_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=3, sock_read=30)

_answered: set[str] = set()
_sessions = PerLoop(
    lambda: aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=600),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
        read_bufsize=_PIECE_BYTES,
    ),
    aiohttp.ClientSession.close,
)


@dataclass(frozen=True, slots=True)
class Stream:
    """A part of a body that is too long to hold. Each attempt opens it anew."""

    nbytes: int
    open: Callable[[], Iterator[Buffer]]

    @staticmethod
    def of(data: memoryview) -> "Stream":
        starts = range(0, len(data), _PIECE_BYTES)
        return Stream(len(data), lambda: (data[at : at + _PIECE_BYTES] for at in starts))


@dataclass(frozen=True, slots=True)
class Request:
    """A call below /api/v1, and the media type that its reply must have."""

    method: str
    path: str
    query: Mapping[str, str | int] = field(default_factory=dict)
    body: Sequence[Buffer] = ()
    stream: Stream | None = None  # It follows the body.
    content_type: str = "application/json"
    accept: str = "application/json"
    # Gives the request an idempotency key, so that all attempts together are applied once.
    writes: bool = False
    idempotency_key: str | None = None  # For a write that may be sent again in another form.


class Body:
    """A reply's bytes as they arrive. A reply that ends early is retried."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._content = response.content
        self._rest = memoryview(b"")

    async def whole(self) -> bytes:
        return await self._content.read()

    async def exactly(self, length: int) -> memoryview:
        if len(self._rest) < length:
            target = memoryview(bytearray(length))
            await self.into(target)
            return target
        taken, self._rest = self._rest[:length], self._rest[length:]
        return taken

    async def into(self, target: memoryview) -> None:
        while target:
            if not self._rest:
                piece, is_boundary = await self._content.readchunk()
                if not piece and not is_boundary:
                    raise aiohttp.ClientPayloadError("the reply ended early")
                self._rest = memoryview(piece)
            count = min(len(target), len(self._rest))
            target[:count] = self._rest[:count]
            target, self._rest = target[count:], self._rest[count:]


async def call[T](endpoint: Endpoint, request: Request, read: Callable[[Body], Awaitable[T]]) -> T:
    """Send `request` and `read` its reply, again and again while the failure may pass.

    Raises the server's error, or UnavailableError.
    """
    headers = {"Accept": request.accept}
    if endpoint.token:
        headers["Authorization"] = f"Bearer {endpoint.token}"
    if request.writes:
        headers["Idempotency-Key"] = request.idempotency_key or new_key()
    first_failure, pause = None, 0.02
    while True:
        patience = endpoint.retry_seconds
        try:
            return await _attempt(endpoint, request, headers, read)
        except UnavailableError as error:
            failure: Exception = error
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error.__cause__, ZarrbaseError):
                raise error.__cause__ from None  # The stream failed, and not the connection.
            failure = error
            if endpoint.url not in _answered and isinstance(error, aiohttp.ClientConnectorError):
                patience = min(patience, _FIRST_CONTACT_SECONDS)
        first_failure = first_failure or time.monotonic()
        if time.monotonic() + pause > first_failure + patience:
            reason = str(failure) or type(failure).__name__
            raise UnavailableError(f"{endpoint.url} is unavailable: {reason}") from None
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, 2)


def new_key() -> str:
    return os.urandom(16).hex()


async def get_outside(url: str, start: int, target: memoryview) -> bool:
    """Fill `target` from a signed URL, in one attempt. Says whether it could."""
    with suppress(aiohttp.ClientError, OSError):
        async with _outside(
            "GET", url, {"Range": f"bytes={start}-{start + len(target) - 1}"}
        ) as reply:
            if reply.status == 206:
                await Body(reply).into(target)
                return True
    return False


async def put_outside(url: str, stream: Stream) -> bool:
    """As `get_outside`, the other way."""
    headers = {"Content-Length": str(stream.nbytes), "x-ms-blob-type": "BlockBlob"}  # For Azure.
    with suppress(aiohttp.ClientError, OSError):
        async with _outside("PUT", url, headers, _streamed([], stream)) as reply:
            return reply.status in (200, 201)
    return False


def _outside(
    method: str, url: str, headers: dict[str, str], data: AsyncIterator[memoryview] | None = None
) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
    """It carries no token."""
    signed = URL(url, encoded=True)
    options: Any = {"proxy": _proxy(str(signed.origin())), "timeout": _OUTSIDE_TIMEOUT}
    return _sessions.get().request(
        method, signed, data=data, headers=headers, allow_redirects=False, **options
    )


async def call_json(endpoint: Endpoint, request: Request) -> Any:
    return json.loads(await call(endpoint, request, Body.whole))


async def post(endpoint: Endpoint, route: str, /, **members: object) -> Any:
    """A write whose body and reply are JSON."""
    body = [json.dumps(members).encode()]
    return await call_json(endpoint, Request("POST", route, body=body, writes=True))


async def _attempt[T](
    endpoint: Endpoint,
    request: Request,
    headers: dict[str, str],
    read: Callable[[Body], Awaitable[T]],
) -> T:
    data: bytes | AsyncIterator[memoryview] | None = None
    if request.body:
        length = sum(memoryview(part).nbytes for part in request.body)
        if request.stream:
            data, length = _streamed(request.body, request.stream), length + request.stream.nbytes
        else:
            data = b"".join(request.body) if length <= _PIECE_BYTES else _pieces(request.body)
        headers = {**headers, "Content-Type": request.content_type, "Content-Length": str(length)}
    query = urlencode([*request.query.items(), *endpoint.scope], errors="surrogatepass")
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
        return await read(Body(response))


async def _streamed(start: Sequence[Buffer], stream: Stream) -> AsyncIterator[memoryview]:
    yield memoryview(b"".join(start))
    pieces = stream.open()
    while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
        yield memoryview(piece)


async def _pieces(parts: Sequence[Buffer]) -> AsyncIterator[memoryview]:
    """Pieces of about one size, so that neither a long part nor many short ones cost much."""
    short = bytearray()
    for part in (memoryview(part) for part in parts):
        is_short = len(part) < _PIECE_BYTES // 16
        if is_short:
            short += part
        if short and (not is_short or len(short) >= _PIECE_BYTES):
            yield memoryview(short)
            short = bytearray()
        for start in () if is_short else range(0, len(part), _PIECE_BYTES):
            yield part[start : start + _PIECE_BYTES]
    yield memoryview(short)


async def _error(endpoint: Endpoint, response: aiohttp.ClientResponse) -> ZarrbaseError:
    try:
        error = ZarrbaseError.from_json(await response.read())
    except (ValueError, TypeError, KeyError):
        status = f"HTTP {response.status} {response.reason}"
        if response.status in _PASSING:
            return UnavailableError(status)
        if moved := response.headers.get("Location"):
            status += f" to {moved}"
        return ZarrbaseError(f"{endpoint.url} did not answer as a zarrbase server does: {status}")
    if isinstance(error, AccessError):
        hint = "" if endpoint.token else "; pass token= or set ZARRBASE_TOKEN"
        return type(error)(f"{endpoint.url} refused the request: {error}{hint}")
    return error


@functools.lru_cache(maxsize=256)
def _url(base: str, rest: str) -> URL:
    return URL(f"{str(URL(base)).rstrip('/')}/api/v1{rest}", encoded=True)


@functools.cache
def _proxy(base: str) -> str | None:
    """The environment's proxy, looked up once; aiohttp would use a thread for it on each call."""
    url = URL(base)
    if url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host or ""):
        return None
    return getproxies().get(url.scheme)
