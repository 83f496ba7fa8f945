"""Whether the server is up and ready, and its metrics."""

from dataclasses import dataclass
from typing import Literal

import prometheus_client as prometheus
from fastapi import Request, Response

from zarrbase.catalog import lifecycle
from zarrbase.errors import UnavailableError, ZarrbaseError
from zarrbase.server.http import context, routes, telemetry
from zarrbase.server.http.responses import json_reply

router = routes.router("Status", "")


@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok"] = "ok"


@router.get("/healthz", response_model=Health, openapi_extra={"security": []})
async def check_health(request: Request) -> Response:
    """Answers while the process is alive. It needs no token."""
    return json_reply(Health())


@router.get("/readyz", response_model=Health, openapi_extra={"security": []})
async def check_readiness(request: Request) -> Response:
    """Answers 200 if the database and its chunk storage both do, and else 503. No token."""
    try:
        await context.in_thread(lambda: lifecycle.check_ownership(context.catalog_of(request)))
    except ZarrbaseError as error:
        telemetry.log.error("not ready: %s", error)
        raise UnavailableError("the server is not ready; its log has the cause") from None
    return json_reply(Health())


@router.get("/metrics", responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(request: Request) -> Response:
    """Metrics for Prometheus. Any user's token will do."""

    def work(call: context.Call) -> Response:
        call.rights.require_member("reading the metrics")
        return Response(telemetry.exposition(), media_type=prometheus.CONTENT_TYPE_LATEST)

    return await context.run(request, work)
