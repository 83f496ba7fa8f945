"""Keeps the thumbnails of datasets in memory, for as long as the datasets do not change."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from zarrbase import limits
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.read import scopes
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.versions import feed
from zarrbase.server.http.context import in_thread
from zarrbase.server.previews.workers import PreviewWorkers

_RETRY_SECONDS = 300  # What could not be drawn may have failed for a passing reason.
_ENTRY_BYTES = 2000  # About what an entry takes beside its image, with the longest path.


@dataclass(slots=True)
class _Entry:
    """`image` is WebP, or empty if there is nothing to draw. It is right up to `revision`."""

    image: bytes
    revision: int
    expires: float


class Thumbnails:
    def __init__(self, workers: PreviewWorkers) -> None:
        self._workers, self._lock = workers, threading.Lock()
        self._entries = LRUCache[str, _Entry](
            limits.THUMBNAILS_BYTES, lambda entry: len(entry.image) + _ENTRY_BYTES
        )

    def ready(self, database: Database, scope: Scope, paths: Sequence[str]) -> dict[str, bytes]:
        """Return the thumbnails of those paths that have a current one which the user may see."""
        allowed = [path for path in paths if scope.user.rights.can(READ, path)]
        with self._lock:
            found = {path: entry for path in allowed if (entry := self._entries.get(path))}
        now = time.monotonic()
        since = {path: one.revision for path, one in found.items() if one.expires > now}
        current = feed.unchanged(database, since)
        for path, revision in current.items():
            found[path].revision = revision
        return {path: found[path].image for path in current}

    async def image_of(self, database: Database, scope: Scope, path: str) -> bytes:
        """Return a dataset's thumbnail, and draw it if it is not ready. Raises AccessError."""
        for image in (await in_thread(self.ready, database, scope, [path])).values():
            return image
        revision = await in_thread(scopes.pin, database, scope, path)
        image = await self._workers.thumbnail_of(scope, path)
        expires = math.inf if image else time.monotonic() + _RETRY_SECONDS
        with self._lock:
            self._entries[path] = _Entry(image, revision, expires)
        return image
