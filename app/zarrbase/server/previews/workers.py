"""The worker processes that draw previews."""

from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import partial

from zarrbase import limits
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.settings import Settings
from zarrbase.formats import labels
from zarrbase.server import confinement
from zarrbase.server.previews.pictures import Picture
from zarrbase.server.process_pool import ProcessPool, catalog_for

_PROCESSES = 2


class PreviewWorkers:
    """A pool of processes that starts with the first preview."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = ProcessPool(
            _PROCESSES, partial(confinement.confine, "zarrbase.server.previews.viewer")
        )

    async def picture_of(self, scope: Scope, path: str, at: Sequence[int]) -> Picture:
        """Draw an array. Raises AccessError; any other failure gives a picture with a note."""
        scope.user.rights.require(READ, path)
        try:
            return await self._pool.run(_draw, self._settings, scope, path, at)
        except BrokenProcessPool:
            return _nothing(f"reading it crashed, or took over {limits.PREVIEW_SECONDS} seconds")

    def close(self) -> None:
        self._pool.close()


def _draw(settings: Settings, scope: Scope, path: str, at: Sequence[int]) -> Picture:
    from zarrbase.server.previews import viewer

    try:
        with confinement.time_limit(limits.PREVIEW_SECONDS):
            return viewer.picture_of(catalog_for(settings), scope, path, at)
    except MemoryError:
        return _nothing("its chunks need too much memory")
    except Exception as error:
        return _nothing(labels.cut(str(error) or type(error).__name__, 300))


def _nothing(reason: str) -> Picture:
    return Picture(note=f"There is no preview: {reason.rstrip('.')}.")
