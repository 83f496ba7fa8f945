"""The error tree, grouped by what the caller does next. Each class has a stable code."""

import json
from typing import Any, ClassVar

_BY_CODE: dict[str, type[ZarrbaseError]] = {}


class ZarrbaseError(Exception):
    """The base of every error that zarrbase raises."""

    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500

    def __init_subclass__(cls) -> None:
        _BY_CODE.setdefault(cls.code, cls)

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)

    def to_json(self) -> bytes:
        """The error as the API sends it."""
        return json.dumps(
            {"error": {"code": self.code, "message": str(self), **vars(self)}}
        ).encode()

    @staticmethod
    def from_json(body: bytes) -> ZarrbaseError:
        """The inverse of `to_json`. A code from a newer server gives the base class."""
        error = dict(json.loads(body)["error"])
        made = _BY_CODE.get(error.pop("code"), ZarrbaseError)(error.pop("message"))
        vars(made).update(error)
        return made


class InvalidError(ZarrbaseError, ValueError):
    """The request is wrong. Nothing was stored; correct it."""

    code = "invalid"
    status = 400


class InvalidKeyError(InvalidError):
    """A key or path cannot be stored."""

    code = "invalid_key"


class InvalidValueError(InvalidError, TypeError):
    """A value cannot be an attribute, or does not fit its declared type."""

    code = "invalid_value"


class QueryError(InvalidError):
    """A query or a field is wrong at the character `position`, counted from 0."""

    code = "query"
    position = 0

    @staticmethod
    def at(text: str, position: int, reason: str) -> QueryError:
        start = max(position - 50, 0)
        shown = "".join(c if c.isprintable() else " " for c in text[start : position + 30])
        error = QueryError(
            f"{reason}, at position {position}\n  {shown}\n  {'^':>{position - start + 1}}"
        )
        error.position = position
        return error


class MediaTypeError(InvalidError):
    """The body's Content-Type or Content-Encoding is not one that the URL takes."""

    code = "unsupported_media_type"
    status = 415


class NotAcceptableError(InvalidError):
    """The Accept header allows no form that the URL can give."""

    code = "not_acceptable"
    status = 406


class RouteError(InvalidError):
    """The API has no such URL. It is no NotFoundError, which zarr would take for an absent key."""

    code = "no_route"
    status = 404


class MethodError(InvalidError):
    """The URL does not take this HTTP method."""

    code = "method_not_allowed"
    status = 405


class LimitError(InvalidError):
    """The request is past a stated limit."""

    code = "limit"
    status = 413


class UploadError(InvalidError):
    """What was sent straight to the bucket is missing or damaged. Send the bytes themselves."""

    code = "bad_upload"


class RangeError(InvalidError):
    """An HTTP range lies outside the value."""

    code = "range"
    status = 416


class NotFoundError(ZarrbaseError, KeyError):
    """The key or attribute does not exist."""

    code = "not_found"
    status = 404


class NoNodeError(NotFoundError):
    """There is no array or group at the path."""

    code = "no_node"


class ExpiredError(ZarrbaseError):
    """The history or the transaction is past what is kept.

    It is no KeyError, which zarr would take for an absent node.
    """

    code = "expired"
    status = 410


class NoVersionError(InvalidError):
    """There is no such tag or revision."""

    code = "no_moment"


class AccessError(ZarrbaseError):
    """The caller may not do this."""

    code = "forbidden"
    status = 403


class AuthenticationError(AccessError):
    """The token is missing, unknown, revoked or expired."""

    code = "unauthenticated"
    status = 401


class ConflictError(ZarrbaseError):
    """Someone else changed the data first. Nothing was stored; read again.

    Where they are known, it has the node's `path`, the attribute or "shape" as its `field`, and the
    other `author`. It has a `chunk` if that was rewritten, so that reading it again is enough.
    """

    code = "conflict"
    status = 409
    path: str | None = None
    field: str | None = None
    author: str | None = None
    chunk: str | None = None


class ExistsError(ConflictError):
    """The path or the tag's name is taken."""

    code = "exists"


class BusyError(ConflictError):
    """A gc, a purge, a check or a backup is running, and only one runs at a time."""

    code = "busy"


class PreconditionError(ConflictError):
    """An `If-Match` or `If-None-Match` condition failed."""

    code = "precondition_failed"
    status = 412


class IncompleteError(ZarrbaseError):
    """An import, an export or a migration left something out. Its `report` says what and why."""

    code = "incomplete"
    report: Any = None


class UnavailableError(ZarrbaseError):
    """The server, its database or its chunk storage did not answer. Try again later."""

    code = "unavailable"
    status = 503


class StorageFullError(ZarrbaseError):
    """The server has no room. Nothing was stored; tell its operator."""

    code = "storage_full"
    status = 507


class CorruptionError(ZarrbaseError):
    """Stored bytes are missing or do not match their checksum. Tell the server's operator."""

    code = "corrupt"


class SetupError(ZarrbaseError):
    """The server cannot start, or the client cannot connect, with these settings."""

    code = "setup"
