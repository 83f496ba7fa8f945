"""Whether the server is up, and who is calling."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Request

from zarrbase.server import calls

router = APIRouter(tags=["Status"])


@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok"] = "ok"


@dataclass(frozen=True, slots=True)
class Identity:
    user: str


@router.get("/healthz", openapi_extra={"security": []})
async def check_health() -> Health:
    """Answers while the process is alive. It needs no token."""
    return Health()


@router.get("/api/v1/whoami")
async def whoami(request: Request) -> Identity:
    """Name the holder of the token."""
    return await calls.run(request, lambda call: Identity(call.origin.author.name))
