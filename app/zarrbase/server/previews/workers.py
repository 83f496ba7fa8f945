"""The worker processes that draw previews."""

from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib import import_module
from typing import Any

from zarrbase import limits
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.settings import Settings
from zarrbase.formats import labels
from zarrbase.formats.metadata.regions import Region
from zarrbase.server import confinement
from zarrbase.server.previews.pictures import Picture, View
from zarrbase.server.process_pool import ProcessPool, catalog_for

_PROCESSES = 2
_VIEWER = "zarrbase.server.previews.viewer"  # It loads zarr, so only the workers import it.


class _Failure(Exception):
    """Why there is no preview."""


class PreviewWorkers:
    """A pool of processes that starts with the first preview.

    Each method runs the function of its name in `viewer`. It raises AccessError, and turns any
    other failure into a result that says so.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = ProcessPool(_PROCESSES, partial(confinement.confine, _VIEWER))

    async def picture_of(self, scope: Scope, path: str, view: View) -> Picture:
        return await self._run(_nothing, "picture_of", scope, path, view)

    async def thumbnail_of(self, scope: Scope, path: str) -> bytes:
        return await self._run(lambda _: b"", "thumbnail_of", scope, path)

    async def value_at(self, scope: Scope, path: str, view: View, shares: list[float]) -> str:
        return await self._run(str, "value_at", scope, path, view, shares)

    async def ends_of(self, scope: Scope, path: str) -> str:
        return await self._run(lambda _: "", "ends_of", scope, path)

    async def before_and_after(
        self, scope: Scope, path: str, old: Scope, region: Region, width: int
    ) -> list[Picture]:
        asked = "before_and_after", scope, path, old, region, width
        return await self._run(lambda reason: [_nothing(reason)], *asked)

    def close(self) -> None:
        self._pool.close()

    async def _run[T](
        self, failed: Callable[[str], T], name: str, scope: Scope, path: str, *rest: object
    ) -> T:
        scope.user.rights.require(READ, path)
        try:
            found: T = await self._pool.run(_call, self._settings, name, (scope, path, *rest))
        except BrokenProcessPool:
            return failed(f"reading it crashed, or took over {limits.PREVIEW_SECONDS} seconds")
        except _Failure as failure:
            return failed(str(failure))
        return found


def _call(settings: Settings, name: str, arguments: tuple[object, ...]) -> Any:
    try:
        with confinement.time_limit(limits.PREVIEW_SECONDS):
            return getattr(import_module(_VIEWER), name)(catalog_for(settings), *arguments)
    except MemoryError:
        raise _Failure("its chunks need too much memory") from None
    except Exception as error:
        raise _Failure(labels.cut(str(error) or type(error).__name__, 300)) from None


def _nothing(reason: str) -> Picture:
    return Picture(notes=[f"There is no preview: {reason.rstrip('.')}."])
