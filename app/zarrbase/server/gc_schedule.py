"""Runs garbage collection in the background whenever it is due."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.maintenance import gc
from zarrbase.errors import BusyError
from zarrbase.formats.wire.reports import Collected
from zarrbase.server.http.telemetry import log

# How often a server checks whether gc is due. Another may have run it, or changed the retention.
_CHECK_SECONDS = 60


@contextmanager
def running(catalog: Catalog) -> Iterator[None]:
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
            pause = min(max(pause, 1), _CHECK_SECONDS)
        except Exception as error:
            log.error("gc failed: %s", error)
            pause = _CHECK_SECONDS


def _report(done: Collected) -> None:
    if done.versions or done.freed_bytes:
        log.info("gc dropped %d old versions and freed %d bytes", done.versions, done.freed_bytes)
    for problem in done.problems:
        log.error("gc kept a blob: %s", problem)
