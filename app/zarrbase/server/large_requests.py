"""Middleware that runs a request with a large document in a worker process.

Other requests then do not wait for the GIL. No route needs to know of it. The bodies go through
temporary files, because pickling 50 MB would itself hold the GIL for a tenth of a second.
"""

import asyncio
import logging.config
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zarrbase import limits
from zarrbase.catalog import large_documents
from zarrbase.errors import UnavailableError
from zarrbase.server import allocator
from zarrbase.server.http import bodies, telemetry
from zarrbase.server.http.context import authenticate, in_thread
from zarrbase.server.process_pool import ProcessPool

_PROCESSES, _IDLE_SECONDS = 4, 60
_KEPT_BYTES = 5 * limits.MIB  # A request that has streamed more of its body stays in this process.
_HEAD = ("type", "method", "scheme", "server", "headers", "root_path", "path", "raw_path")
_temporary_file = partial(NamedTemporaryFile, "w+b", prefix="zarrbase-", delete_on_close=False)
_runner = asyncio.Runner()  # A worker process keeps its event loop and its threads.


def pool() -> ProcessPool:
    return ProcessPool(_PROCESSES, _prepare_worker, _IDLE_SECONDS)


class LargeRequests:
    """`worker_app` is pickled, and returns the application that a worker process runs."""

    def __init__(self, app: ASGIApp, pool: ProcessPool, worker_app: Callable[[], ASGIApp]) -> None:
        self._app, self._pool, self._worker_app = app, pool, worker_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_bounded = bodies.announced_length(Request(scope)) <= limits.METADATA_BYTES
        large_documents.handoff.set(handoff := large_documents.Handoff(is_bounded))
        start, size, more = list[bytes](), 0, True

        async def receive_and_keep() -> Message:
            nonlocal size, more
            message = await receive()
            body, more = message.get("body", b""), message.get("more_body", False)
            size += len(body)
            handoff.is_possible &= size <= _KEPT_BYTES
            if handoff.is_possible:
                start.append(body)
            return message

        head = {name: scope[name] for name in (*_HEAD, "query_string")}
        with suppress(large_documents.LargeDocument):
            return await self._app(scope, receive_and_keep, send)
        try:
            with _temporary_file() as body, _temporary_file() as reply:
                await _save(Request(scope, receive), start, more, body)
                given = self._worker_app, head, telemetry.request_id.get(), body.name, reply.name
                started, scope[telemetry.USER] = await self._pool.run(_answer, *given)
                pieces = iter(partial(reply.read, limits.MIB), b"")
                response = StreamingResponse(pieces, started["status"])
                response.raw_headers = started["headers"]
                await response(scope, receive, send)
        except (BrokenProcessPool, OSError) as error:
            raise UnavailableError(f"the process for large documents failed: {error}") from None
        return None


async def _save(request: Request, start: list[bytes], more: bool, file: IO[Any]) -> None:
    """Write the start of the body, and any more of it that follows, to a file."""
    await in_thread(file.writelines, start)
    while more:
        pieces, more = await bodies.next_pieces(request.receive, limits.MIB)
        if more and telemetry.USER not in request.scope:
            await in_thread(authenticate, request)  # A stranger's long body is not kept.
        await in_thread(file.writelines, pieces)
        limits.check("the body", file.tell(), limits.METADATA_BYTES)
    file.flush()


def _prepare_worker() -> None:
    logging.config.dictConfig(telemetry.LOGGING)
    allocator.tune(heaps=1)
    with suppress(OSError):  # If Linux must end a process for memory, let it be this one.
        Path("/proc/self/oom_score_adj").write_text("1000")


def _answer(
    make_app: Callable[[], ASGIApp], scope: Scope, request_id: str, body: str, reply: str
) -> tuple[Message, str | None]:
    """Run one request in a worker process. Returns the response's head, and the caller's name."""
    started: Message = {}

    async def receive() -> Message:
        piece = source.read(limits.MIB)
        return {"type": "http.request", "body": piece, "more_body": bool(piece)}

    async def send(message: Message) -> None:
        started.update(message if "status" in message else {})
        target.write(message.get("body", b""))

    telemetry.request_id.set(request_id)
    scope["asgi"] = {"spec_version": "2.4"}  # So that Starlette does not wait for a disconnect.
    with Path(body).open("rb") as source, Path(reply).open("r+b") as target:
        for name in (body, reply):
            # Both processes have them open, so a crash leaves nothing behind. Windows refuses this.
            with suppress(PermissionError):
                Path(name).unlink()
        try:
            _runner.run(make_app()(scope, receive, send), context=copy_context())
        except OSError:
            raise
        except Exception:
            telemetry.log.exception("the request failed")
    return started, scope.get(telemetry.USER)
