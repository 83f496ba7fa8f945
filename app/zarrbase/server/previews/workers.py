"""The worker processes that draw previews.

A preview runs users' bytes through codecs. A codec that runs out of memory, stalls or crashes then
takes down only a process that serves nothing else.
"""

import faulthandler
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path

from zarrbase import limits
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.settings import Settings
from zarrbase.formats import labels
from zarrbase.server.previews.pictures import Picture
from zarrbase.server.process_pool import ProcessPool

_PROCESSES = 2


class PreviewWorkers:
    """A pool of processes that starts with the first preview."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = ProcessPool(_PROCESSES, _confine)

    async def picture_of(self, scope: Scope, path: str, at: Sequence[int]) -> Picture:
        """Draw an array. Raises AccessError; any other failure gives a picture with a note."""
        scope.user.rights.require(READ, path)
        try:
            return await self._pool.run(_draw, self._settings, scope, path, at)
        except BrokenProcessPool:
            return _nothing(f"reading it crashed, or took over {limits.PREVIEW_SECONDS} seconds")

    def close(self) -> None:
        self._pool.close()


def _confine() -> None:
    from numcodecs.registry import codec_registry

    import zarrbase.server.previews.viewer  # noqa: F401  # Its libraries load before the limit.

    del codec_registry["pickle"]  # It would run a user's code.
    warnings.simplefilter("ignore")
    if sys.platform == "linux":
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + limits.PREVIEW_MEMORY_BYTES,) * 2)


def _draw(settings: Settings, scope: Scope, path: str, at: Sequence[int]) -> Picture:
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
