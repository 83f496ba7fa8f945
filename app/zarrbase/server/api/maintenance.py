"""Routes for garbage collection, purges and integrity checks."""

from fastapi import Response

from zarrbase.catalog.auth.access import ADMIN
from zarrbase.catalog.maintenance import gc, integrity, purges
from zarrbase.formats.wire.reports import Checked, Collected, Purged
from zarrbase.server.http import routes
from zarrbase.server.http.context import Caller
from zarrbase.server.http.parameters import Body
from zarrbase.server.http.responses import ApiResponse

router = routes.router("Maintenance")

WAIT_SECONDS = 60  # For other maintenance to finish.


class Collect(Body):
    """`retention`, such as `7d`, replaces the catalog's own for this run."""

    retention: str | None = None
    dry_run: bool = False


class Purge(Body):
    """With `tags`, the versions that tags keep are erased too."""

    path: str
    tags: bool = False
    dry_run: bool = False
    message: str | None = None


@router.post("/gc", response_model=Collected)
def collect(caller: Caller, body: Collect = Collect()) -> Response:
    """Reclaim expired history, abandoned uploads and mostly dead blobs."""
    caller.rights.require(ADMIN, "")
    return ApiResponse(gc.collect(caller.catalog, body.retention, body.dry_run, WAIT_SECONDS))


@router.post("/purge", response_model=Purged)
def purge(caller: Caller, body: Purge) -> Response:
    """Erase a folder for good, with its history and its bytes."""
    origin = caller.with_message(body.message)
    return ApiResponse(purges.purge(caller.catalog, origin, body.path, body.tags, body.dry_run))


@router.post("/check", response_model=Checked)
def check(caller: Caller) -> Response:
    """Read every version of every key, and verify its checksum."""
    caller.rights.require(ADMIN, "")
    return ApiResponse(integrity.check(caller.catalog, WAIT_SECONDS))
