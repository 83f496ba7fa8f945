"""A second process, for requests with large documents, so that they hold up no others.

It starts when one comes and ends when idle, which gives its memory back. It is forked from a keeper
that has the libraries loaded and no threads or connections, so it starts at once.
"""

import asyncio
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from zarrbase.server.forwarding import Pipe
from zarrbase.server.http import telemetry

_IDLE_SECONDS = 60


@contextmanager
def standing_by(make_app: Callable[[], FastAPI]) -> Iterator[socket.socket]:
    """The door through which requests are handed in. The annex ends when it is closed.

    Call it before any thread is started, or any database or bucket is opened.
    """
    door, inside = socket.socketpair()

    def keep() -> None:
        door.close()
        # The server finishes its requests after these, and may need the annex for that.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        while inside.recv(1, socket.MSG_PEEK):
            os.waitpid(_forked(lambda: asyncio.run(_serve(make_app(), inside))), 0)
            time.sleep(0.05)

    with door:
        with inside:
            _forked(keep)
        door.setblocking(False)
        yield door


def _forked(work: Callable[[], None]) -> int:
    if child := os.fork():
        return child
    try:
        work()
    except Exception:
        telemetry.log.exception("the annex failed")
    finally:
        os._exit(0)


async def _serve(app: FastAPI, inside: socket.socket) -> None:
    with suppress(OSError):  # If Linux must end a process for memory, let it be this one.
        Path("/proc/self/oom_score_adj").write_text("1000")  # noqa: ASYNC240
    running: set[asyncio.Task[None]] = set()
    async with app.router.lifespan_context(app) as state:
        while True:
            if (await asyncio.to_thread(select.select, [inside], [], [], _IDLE_SECONDS))[0]:
                if not (handed := socket.recv_fds(inside, 1, 1)[1]):
                    os._exit(0)  # The server has gone, and no one waits for a reply.
                end = socket.socket(fileno=handed[0])
                running.add(task := asyncio.create_task(_answer(app, state, end)))
                task.add_done_callback(running.discard)
            elif not running:
                return


async def _answer(app: FastAPI, state: Any, end: socket.socket) -> None:
    with closing(await Pipe.on(end)) as pipe:
        if (scope := await pipe.receive())["type"] == "http":
            telemetry.request_id.set(scope["request_id"])
            try:
                await app({**scope, "state": dict(state)}, pipe.receive, pipe.send)
            except Exception:
                telemetry.log.exception("the request failed")
            await pipe.finish()
