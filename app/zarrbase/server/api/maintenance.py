"""gc, purging and checking: on request, and gc by itself."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from fastapi import Request, Response

from zarrbase.catalog.auth.access import ADMIN
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.maintenance import gc, integrity, purges
from zarrbase.errors import BusyError
from zarrbase.formats.wire.reports import Checked, Collected, Purged
from zarrbase.server.http import routes
from zarrbase.server.http.context import Call
from zarrbase.server.http.envelopes import answer, answer_body, openapi
from zarrbase.server.http.telemetry import log

router = routes.router("Upkeep")

_PATIENCE_SECONDS = 60
# How often a worker looks whether gc is due. Another may have run it, or changed the retention.
_LOOK_SECONDS = 60


class Collect(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`retention`, such as `7d`, stands in for the catalog's own for this run."""

    retention: str | None = None
    dry_run: bool = False


class Purge(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`tags` erases what tags keep too."""

    path: str
    tags: bool = False
    dry_run: bool = False
    message: str | None = None


@router.post("/gc", response_model=Collected, openapi_extra=openapi(Collect))
async def collect(request: Request) -> Response:
    """Reclaim expired history, abandoned uploads and mostly dead blobs."""

    def work(call: Call, asked: Collect) -> Collected:
        call.rights.require(ADMIN, "")
        return gc.collect(call.catalog, asked.retention, asked.dry_run, _PATIENCE_SECONDS)

    return await answer_body(request, Collect, work)


@router.post("/purge", response_model=Purged, openapi_extra=openapi(Purge))
async def purge(request: Request) -> Response:
    """Erase a folder for good, with its history and its bytes."""

    def work(call: Call, asked: Purge) -> Purged:
        origin = call.saying(asked.message)
        return purges.purge(call.catalog, origin, asked.path, asked.tags, asked.dry_run)

    return await answer_body(request, Purge, work)


@router.post("/check", response_model=Checked)
async def check(request: Request) -> Response:
    """Read every version of every key, and verify its checksum."""

    def work(call: Call) -> Checked:
        call.rights.require(ADMIN, "")
        return integrity.check(call.catalog, _PATIENCE_SECONDS)

    return await answer(request, work)


@contextmanager
def collecting_by_itself(catalog: Catalog) -> Iterator[None]:
    stop = threading.Event()
    # gc may be cut short anywhere, so a server that stops does not wait for it.
    threading.Thread(target=_collect_when_due, args=(catalog, stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _collect_when_due(catalog: Catalog, stop: threading.Event) -> None:
    pause = 0.0
    while not stop.wait(pause):
        try:
            if (pause := gc.seconds_until_due(catalog.database)) <= 0:
                with suppress(BusyError):
                    _report(gc.collect(catalog))
            pause = min(max(pause, 1), _LOOK_SECONDS)
        except Exception as error:
            log.error("gc failed: %s", error)
            pause = _LOOK_SECONDS


def _report(done: Collected) -> None:
    if done.versions or done.freed_bytes:
        log.info("gc dropped %d old versions and freed %d bytes", done.versions, done.freed_bytes)
    for problem in done.problems:
        log.error("gc kept a blob: %s", problem)
