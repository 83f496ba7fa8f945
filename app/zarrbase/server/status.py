"""Whether the server is up."""

from dataclasses import dataclass
from typing import Literal

from fastapi import Request, Response

from zarrbase.server import routing
from zarrbase.server.replies import json_reply

router = routing.router("Status", "")


@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok"] = "ok"


@router.get("/healthz", response_model=Health, openapi_extra={"security": []})
async def check_health(request: Request) -> Response:
    """Answers while the process is alive. It needs no token."""
    return json_reply(Health())
