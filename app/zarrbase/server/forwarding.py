"""Handing a heavy request to the annex, as ASGI messages on a socket of its own."""

import asyncio
import marshal
import socket
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from fastapi import Response
from starlette.types import Message, Receive, Scope, Send

from zarrbase import limits
from zarrbase.catalog.large_documents import Lane
from zarrbase.errors import UnavailableError
from zarrbase.server.http import telemetry

_KEPT_BYTES = 5 * limits.MIB
_PASSED = (
    *("type", "http_version", "method", "scheme", "server", "client", "headers"),
    *("root_path", "path", "raw_path", "query_string"),
)


@dataclass(slots=True)
class Passage(Lane):
    """It keeps the start of a body. A request that has read more stays where it is."""

    taken: list[Message] = field(default_factory=list)
    size: int = 0

    def keep(self, message: Message) -> None:
        self.size += len(message["body"])
        self.can_leave &= self.size <= _KEPT_BYTES
        if self.can_leave:
            self.taken.append(message)
        else:
            self.taken.clear()


class Pipe:
    """Both ends are this server's own processes."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @staticmethod
    async def on(end: socket.socket) -> Pipe:
        return Pipe(*await asyncio.open_connection(sock=end, limit=limits.MIB))

    async def send(self, message: Message) -> None:
        body = memoryview(message.get("body", b""))
        while len(body) > limits.MIB:
            await self._write({**message, "body": body[: limits.MIB], "more_body": True})
            body = body[limits.MIB :]
        await self._write({**message, "body": body} if "body" in message else dict(message))

    async def receive(self) -> Message:
        """Once the other end has gone, it is `http.disconnect`."""
        with suppress(asyncio.IncompleteReadError, OSError):
            length = int.from_bytes(await self._reader.readexactly(4))
            return dict(marshal.loads(await self._reader.readexactly(length)))
        return {"type": "http.disconnect"}

    async def finish(self) -> None:
        """Let the other end close first. If a write of its failed, it would drop unread replies."""
        with suppress(OSError):
            self._writer.write_eof()
            while await self._reader.read(limits.MIB):
                pass

    def close(self) -> None:
        self._writer.close()

    async def _write(self, message: dict[str, Any]) -> None:
        if not self._writer.is_closing():
            data = marshal.dumps(message)
            self._writer.writelines([len(data).to_bytes(4), data])
            with suppress(OSError):
                await self._writer.drain()


class Forwarded(Response):
    """The annex's reply. `door` is from `annex.standing_by`."""

    def __init__(self, door: socket.socket, passage: Passage) -> None:
        self._door, self._taken, self.background = door, passage.taken, None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ours, theirs = socket.socketpair()
        with closing(await Pipe.on(ours)) as pipe:
            with theirs:
                self._knock(theirs)
            pumping = asyncio.create_task(self._pump(scope, receive, pipe))
            try:
                while (message := await pipe.receive())["type"] != "http.disconnect":
                    await send(message)
                    if "body" in message and not message.get("more_body"):
                        return
            finally:
                pumping.cancel()
        raise UnavailableError("the process for large documents ended, as when memory runs out")

    def _knock(self, theirs: socket.socket) -> None:
        try:
            socket.send_fds(self._door, [b"."], [theirs.fileno()])
        except OSError as error:
            if isinstance(error, ConnectionError):
                self._door.close()  # Its keeper was killed, so this process does all from now on.
            raise UnavailableError(f"the process for large documents failed: {error}") from None

    async def _pump(self, scope: Scope, receive: Receive, pipe: Pipe) -> None:
        passed = {name: scope[name] for name in _PASSED}
        await pipe.send(passed | {"request_id": telemetry.request_id.get()})
        for message in self._taken:
            await pipe.send(message)
        while (message := await receive())["type"] != "http.disconnect":
            await pipe.send(message)
        await pipe.send(message)
