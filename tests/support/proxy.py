"""A TCP relay to a local server that counts requests, and can delay, stall or cut them."""

import asyncio
import re
import threading
from contextlib import suppress

_REQUEST = re.compile(rb"\A([A-Z]+ \S+) HTTP/1\.1\r\n")


class Proxy:
    def __init__(self, port, delay=0.0):
        self.requests = []
        self.sent = self.received = 0
        # The next reply is cut after this many bytes, once `on_cut` has run.
        self.cut_after = None
        self.on_cut = lambda: None
        self.cut_reply_to = None  # The next such request gets no reply.
        # Asked about each piece, either way. It may say "stall" or "reset" of its connection.
        self.mischief = lambda: None
        self._port, self._delay = port, delay
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))
        self._thread.start()
        self._started.wait()

    def reset(self):
        self.requests, self.sent, self.received = [], 0, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._started.set()
        await self._stop.wait()
        server.close()

    async def _relay(self, from_client, to_client):
        writers = [to_client]
        try:
            with suppress(OSError, asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
                writers.append(to_server)
                await asyncio.gather(
                    self._up(from_client, to_server), self._down(from_server, to_client)
                )
        finally:
            for writer in writers:
                writer.transport.abort()

    async def _meddle(self):
        if (fault := self.mischief()) == "stall":
            await self._stop.wait()
        if fault:
            raise ConnectionResetError

    async def _up(self, reader, writer):
        while data := await reader.read(1 << 20):
            self.sent += len(data)
            await self._meddle()
            if found := _REQUEST.match(data):
                self.requests.append(found[1].decode())
                if self.requests[-1] == self.cut_reply_to:
                    self.cut_after, self.cut_reply_to = 0, None
                await asyncio.sleep(self._delay)
            writer.write(data)
            await writer.drain()
        raise ConnectionResetError

    async def _down(self, reader, writer):
        while data := await reader.read(1 << 20):
            self.received += len(data)
            await self._meddle()
            if self.cut_after is not None and len(data) > self.cut_after:
                writer.write(data[: self.cut_after])
                self.cut_after = None
                await writer.drain()
                await asyncio.to_thread(self.on_cut)
                break
            if self.cut_after is not None:
                self.cut_after -= len(data)
            writer.write(data)
            await writer.drain()
        raise ConnectionResetError
