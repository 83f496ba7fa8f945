"""Whether the server is up, and who is calling."""

from dataclasses import dataclass
from typing import Literal

from fastapi import Request, Response

from zarrbase.server import calls, routing
from zarrbase.server.replies import json_reply

router = routing.router("Status", "")


@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok"] = "ok"


@dataclass(frozen=True, slots=True)
class Identity:
    user: str


@router.get("/healthz", response_model=Health, openapi_extra={"security": []})
async def check_health(request: Request) -> Response:
    """Answers while the process is alive. It needs no token."""
    return json_reply(Health())


@router.get("/api/v1/whoami", response_model=Identity)
async def whoami(request: Request) -> Response:
    """Name the holder of the token."""
    return await calls.run(request, lambda call: json_reply(Identity(call.origin.author.name)))
