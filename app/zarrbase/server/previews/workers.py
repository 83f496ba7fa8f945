"""Drawing previews in processes of their own.

A preview runs users' bytes through codecs. One that swells, stalls or crashes then costs a process
that serves nothing else.
"""

import asyncio
import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from pathlib import Path

from zarrbase import limits
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.settings import Settings
from zarrbase.formats import labels
from zarrbase.server.previews.pictures import Picture

_PROCESSES = 2


class PreviewWorkers:
    """The processes start with the first preview."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool: ProcessPoolExecutor | None = None

    async def picture_of(self, scope: Scope, path: str, at: Sequence[int]) -> Picture:
        """Raises AccessError. Any other failure is a picture with a note."""
        scope.user.rights.require(READ, path)
        context = multiprocessing.get_context("spawn")
        pool = self._pool = self._pool or ProcessPoolExecutor(_PROCESSES, context, _confine)
        try:
            return await asyncio.wrap_future(pool.submit(_paint, self._settings, scope, path, at))
        except BrokenProcessPool:
            self._pool = None if self._pool is pool else self._pool
            return _nothing(f"reading it crashed, or took over {limits.PREVIEW_SECONDS} seconds")

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


def _confine() -> None:
    from numcodecs.registry import codec_registry

    import zarrbase.server.previews.viewer  # noqa: F401  # Its libraries load before the limit.

    del codec_registry["pickle"]  # It would run a user's code.
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    if sys.platform == "linux":
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + limits.PREVIEW_MEMORY_BYTES,) * 2)


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _paint(settings: Settings, scope: Scope, path: str, at: Sequence[int]) -> Picture:
    from zarrbase.server.previews import viewer

    faulthandler.dump_traceback_later(limits.PREVIEW_SECONDS, exit=True)
    try:
        return viewer.picture_of(_catalog(settings), scope, path, at)
    except MemoryError:
        return _nothing("its chunks need too much memory")
    except Exception as error:
        return _nothing(labels.cut(str(error) or type(error).__name__, 300))
    finally:
        faulthandler.cancel_dump_traceback_later()


@cache
def _catalog(settings: Settings) -> Catalog:
    return settings.open()


def _nothing(reason: str) -> Picture:
    return Picture(note=f"There is no preview: {reason.rstrip('.')}.")
