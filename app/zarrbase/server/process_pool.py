"""A pool of worker processes for the event loop. It starts on demand, and again after a crash."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from multiprocessing.context import SpawnContext, SpawnProcess

from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.settings import Settings


class _Worker(SpawnProcess):
    terminate = SpawnProcess.kill  # It ignores SIGTERM, with which a broken pool would end it.


class _Spawn(SpawnContext):
    Process = _Worker


class ProcessPool:
    """Each process first runs `prepare`. They stop after `idle_seconds` without work, if given."""

    def __init__(self, size: int, prepare: Callable[[], None], idle_seconds: int | None = None):
        self._size, self._prepare, self._idle_seconds = size, prepare, idle_seconds
        self._executor: ProcessPoolExecutor | None = None
        self._running = 0
        self._idle_timer: asyncio.TimerHandle | None = None

    async def run[*A, T](self, function: Callable[[*A], T], *arguments: *A) -> T:
        """Call `function` in a worker process. Raises BrokenProcessPool if a process has died."""
        loop = asyncio.get_running_loop()
        executor = self._executor = self._executor or ProcessPoolExecutor(
            self._size, _Spawn(), _start, (self._prepare,)
        )
        if self._idle_timer:
            self._idle_timer.cancel()
        self._running += 1
        try:
            return await loop.run_in_executor(executor, function, *arguments)
        except BrokenProcessPool:
            if self._executor is executor:
                self._executor = None
            raise
        finally:
            self._running -= 1
            if self._idle_seconds and not self._running:
                self._idle_timer = loop.call_later(self._idle_seconds, self.close, False)

    def kill(self) -> None:
        """End the processes at once, whatever they are doing."""
        if self._executor is not None:
            self._executor.kill_workers()
            self._executor = None

    def close(self, wait: bool = True) -> None:
        if self._executor is not None:
            self._executor.shutdown(wait, cancel_futures=True)
            self._executor = None


@cache
def catalog_for(settings: Settings) -> Catalog:
    """Return a worker process's own connection to the catalog."""
    return settings.open()


def _start(prepare: Callable[[], None]) -> None:
    # Ctrl-C and systemd signal every process, and the server then finishes its requests.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    prepare()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
