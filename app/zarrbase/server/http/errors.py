"""Turns any exception into the API's one shape of error."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from zarrbase import errors
from zarrbase.errors import ZarrbaseError
from zarrbase.formats.wire.reports import Conflict
from zarrbase.server.http.telemetry import log, request_id

_BY_STATUS = {
    401: errors.AuthenticationError,
    403: errors.AccessError,
    404: errors.RouteError,
    405: errors.MethodError,
}


@dataclass(frozen=True, slots=True)
class Problem:
    code: str
    message: str
    position: int | None = None  # Where a query is wrong.
    # What a conflict is about, and with whom.
    path: str | None = None
    field: str | None = None
    author: str | None = None
    chunk: str | None = None
    conflicts: list[Conflict] | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    """The body of every error. `code` is stable; `message` is for people."""

    error: Problem


RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request is refused"},
    "5XX": {"model": Failure, "description": "The server, its database or its storage failed"},
}


def error_of(request: Request, error: Exception) -> ZarrbaseError:
    """Return the error that tells the caller about an exception."""
    if isinstance(error, ZarrbaseError):
        return error
    if isinstance(error, MemoryError):
        return errors.LimitError("the request is over the limit of the server's memory")
    if isinstance(error, RequestValidationError):
        return _validation_error(error.errors()[0])
    if isinstance(error, HTTPException):
        kind = _BY_STATUS.get(error.status_code, errors.InvalidError)
        return kind(f"{request.method} {request.url.path}: {error.detail}")
    return ZarrbaseError(_failed("the request"))


def reported(error: ZarrbaseError) -> ZarrbaseError:
    """Log a failure of the server, and return it without what a driver said about its hosts."""
    if error.status >= 500:
        log.error("%s: %s", error.code, error)
    what, has_cause, _ = str(error).partition(" failed: ")
    if has_cause and isinstance(error, errors.UnavailableError):
        return errors.UnavailableError(_failed(what))
    return error


def response_for(error: ZarrbaseError, headers: Mapping[str, str] | None = None) -> Response:
    if isinstance(error, errors.AuthenticationError):
        headers = {"www-authenticate": "Bearer"}
    return Response(error.to_json(), error.status, headers, "application/json")


def _validation_error(problem: Mapping[str, Any]) -> ZarrbaseError:
    if isinstance(cause := problem.get("ctx", {}).get("error"), ZarrbaseError):
        return cause
    place, *names = problem["loc"]
    name = ".".join(map(str, names)) or "JSON"
    if place == "body":
        return errors.InvalidError(f"the body is invalid: {name}: {problem['msg']}")
    if problem["type"] == "missing":
        return errors.InvalidError(f"the URL needs the parameter {name}")
    return errors.InvalidError(f"{name}: {problem['msg']}")


def _failed(what: str) -> str:
    return f"{what} failed; the server's log has the cause, at request {request_id.get()}"
