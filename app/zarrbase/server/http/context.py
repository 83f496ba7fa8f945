"""How a route reaches the catalog: on a thread, and only as a known user."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from fastapi import Request

from zarrbase import limits
from zarrbase.catalog import large_documents
from zarrbase.catalog.auth import authentication
from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.write.revisions import Origin
from zarrbase.catalog.write.writer import Published
from zarrbase.errors import AccessError, InvalidError, LimitError, MediaTypeError
from zarrbase.server.forwarding import Passage
from zarrbase.server.http import telemetry

# A body this short is read before the caller is checked, so that one thread hop does everything.
_FIRST_BYTES = 256 << 10
_ROUND_BYTES = 4 * limits.MIB
TREE = "zarrbase.tree"  # Where routing leaves `as_of` and `transaction`.

type Only = Literal["commits", "looks"] | None


@dataclass(frozen=True, slots=True)
class Call:
    """An authenticated request's view of the catalog."""

    catalog: Catalog
    origin: Origin
    as_of: str | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.user, self.as_of, self.origin.transaction)

    @property
    def user(self) -> authentication.User:
        return self.origin.author

    @property
    def rights(self) -> Rights:
        return self.user.rights

    def saying(self, message: str | None) -> Origin:
        return replace(self.origin, message=message)

    @property
    def database(self) -> Database:
        return self.catalog.database


class Upload(Protocol):
    def feed(self, pieces: Sequence[bytes]) -> None: ...
    def publish(self, origin: Origin) -> Published: ...
    def abandon(self) -> None: ...


def catalog_of(request: Request) -> Catalog:
    catalog: Catalog = request.state.catalog
    return catalog


def in_thread[T](work: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(None, copy_context().run, work)


async def run[T](request: Request, work: Callable[[Call], T], *, only: Only = None) -> T:
    """Authenticate the request, then do `work` off the event loop.

    `only` promises that `work` touches the catalog only within a revision, or only through
    `scopes.open_tree`. Those check the token and the grants themselves, which spares a round trip.
    """

    def checked() -> T:
        if only == "looks" and bearer_of(request):
            with suppress(AccessError):  # The rights of now have the last word.
                return work(_authenticate(request, authentication.authenticate_reader))
        return work(
            _authenticate(
                request,
                authentication.authenticate_writer
                if only == "commits"
                else authentication.authenticate,
            )
        )

    return await in_thread(checked)


async def run_with_body[T](
    request: Request, what: str, limit: int, work: Callable[[Call, bytes], T], *, only: Only = None
) -> T:
    """As `run`, with the whole body, which may have `limit` bytes."""
    limits.check(what, announced_length(request), limit)
    pieces, more = await receive(request, _FIRST_BYTES)
    if more:
        await run(request, lambda _: None)  # A stranger's body is not held.
        large_documents.check(announced_length(request))
    size = sum(map(len, pieces))
    while more:
        rest, more = await receive(request, limits.MIB)
        pieces += rest
        size += sum(map(len, rest))
        limits.check(what, size, limit)
        large_documents.check(size)
    return await run(request, lambda call: work(call, b"".join(pieces)), only=only)


async def stream_into(request: Request, upload: Upload) -> Published:
    """Feed the body to `upload` in bounded rounds, and publish it."""
    if "content-range" in request.headers:
        raise InvalidError("a value is written whole, so the request cannot have a Content-Range")
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise MediaTypeError("bytes are stored as they are, so they take no Content-Encoding")
    call: Call | None = None

    def take() -> Published | None:
        nonlocal call
        call = call or _authenticate(request, authentication.authenticate_writer)
        upload.feed(pieces)
        return None if more else upload.publish(call.origin)

    try:
        while True:
            pieces, more = await receive(request, _ROUND_BYTES if call else _FIRST_BYTES)
            if published := await in_thread(take):
                return published
    except Exception:
        await in_thread(upload.abandon)
        raise


def announced_length(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def bearer_of(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def _authenticate(
    request: Request, look_up: Callable[[Database, str], authentication.User]
) -> Call:
    catalog = catalog_of(request)
    user = look_up(catalog.database, bearer_of(request))
    request.scope[telemetry.USER] = user.name
    tree = request.scope.get(TREE, {})
    origin = Origin(user, request.headers.get("idempotency-key"), None, tree.get("transaction"))
    return Call(catalog, origin, tree.get("as_of"))


async def receive(request: Request, enough: int) -> tuple[list[bytes], bool]:
    """The next pieces of the body, and whether more follow."""
    pieces, total = [], 0
    while True:
        try:
            async with asyncio.timeout(limits.SILENT_SECONDS):
                message = await request.receive()
        except TimeoutError:
            limit = f"{limits.SILENT_SECONDS} seconds"
            raise LimitError(f"the silence within the body is over the limit of {limit}") from None
        if message["type"] == "http.disconnect":
            raise InvalidError("the client left before it had sent the whole body")
        if isinstance(passage := large_documents.lane.get(), Passage):
            passage.keep(message)
        pieces.append(message["body"])
        total += len(message["body"])
        if total >= enough or not message["more_body"]:
            return pieces, message["more_body"]
