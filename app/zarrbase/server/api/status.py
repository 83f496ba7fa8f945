"""Routes for health checks, metrics and the table of extensions."""

from dataclasses import dataclass
from typing import Literal

import prometheus_client as prometheus
from fastapi import Request, Response

from zarrbase.catalog import lifecycle
from zarrbase.errors import UnavailableError, ZarrbaseError
from zarrbase.formats.metadata import codec_pairs
from zarrbase.server.http import routes, telemetry
from zarrbase.server.http.context import Caller, catalog_of
from zarrbase.server.http.responses import ApiResponse

router = routes.router("Status", "")


@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok"] = "ok"


@router.get("/healthz", response_model=Health, openapi_extra={"security": []})
async def check_health() -> Response:
    """Answer while the process is alive. It needs no token."""
    return ApiResponse(Health())


@router.get("/readyz", response_model=Health, openapi_extra={"security": []})
def check_readiness(request: Request) -> Response:
    """Answer 200 if the database and the chunk storage both do, and else 503. It needs no token."""
    try:
        lifecycle.check_ownership(catalog_of(request))
    except ZarrbaseError as error:
        telemetry.log.error("not ready: %s", error)
        raise UnavailableError("the server is not ready; its log has the cause") from None
    return ApiResponse(Health())


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(caller: Caller) -> Response:
    """Give the metrics for Prometheus. Any user's token will do."""
    caller.rights.require_member("reading the metrics")
    return Response(telemetry.exposition(), media_type=prometheus.CONTENT_TYPE_LATEST)


@router.get("/api/v1/extensions", response_model=codec_pairs.Table)
def list_extensions(caller: Caller) -> Response:
    """Say which data type goes with which codec, and where each is specified."""
    return ApiResponse(codec_pairs.table())
