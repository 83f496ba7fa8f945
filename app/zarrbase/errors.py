"""zarrbase's exceptions, grouped by what the caller should do next. Each has a stable code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

_BY_CODE: dict[str, type[ZarrbaseError]] = {}


class ZarrbaseError(Exception):
    """The base class of every error that zarrbase raises.

    `code` is a stable name for the kind of error, the same as in the HTTP API, and `status` is its
    HTTP status. An error with the code `internal` is an unexpected fault; look in the server's log.
    """

    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500

    def __init_subclass__(cls) -> None:
        _BY_CODE.setdefault(cls.code, cls)

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)

    def to_json(self) -> bytes:
        """Return the error as the JSON body that the HTTP API sends."""
        return json.dumps(
            {"error": {"code": self.code, "message": str(self), **vars(self)}}
        ).encode()

    @staticmethod
    def from_json(body: bytes) -> ZarrbaseError:
        """Rebuild an error from the JSON of `to_json`. An unknown code gives the base class."""
        error = dict(json.loads(body)["error"])
        made = _BY_CODE.get(error.pop("code"), ZarrbaseError)(error.pop("message"))
        vars(made).update(error)
        return made


class InvalidError(ZarrbaseError, ValueError):
    """The request is wrong, and nothing was stored. Correct it. This is also a `ValueError`."""

    code = "invalid"
    status = 400


class InvalidKeyError(InvalidError):
    """A key or a path is malformed, so it cannot be stored."""

    code = "invalid_key"


class InvalidValueError(InvalidError, TypeError):
    """A value cannot be stored, or does not fit its declared type. This is also a `TypeError`."""

    code = "invalid_value"


class QueryError(InvalidError):
    """A search query or a field name is wrong.

    `position` is the index of the character at fault, counted from 0.
    """

    code = "query"
    position = 0
    text = reason = ""  # The parts of the message, which only the server knows.

    @staticmethod
    def at(text: str, position: int, reason: str) -> QueryError:
        """Build an error whose message quotes `text` and points at `position` with a caret."""
        start = max(position - 50, 0)
        shown = "".join(c if c.isprintable() else " " for c in text[start : position + 30])
        error = QueryError(
            f"{reason}, at position {position}\n  {shown}\n  {'^':>{position - start + 1}}"
        )
        error.text, error.position, error.reason = text, position, reason
        return error


class MediaTypeError(InvalidError):
    """The URL does not accept the request's `Content-Type` or `Content-Encoding`."""

    code = "unsupported_media_type"
    status = 415


class NotAcceptableError(InvalidError):
    """The request's `Accept` header allows none of the encodings that the URL can return."""

    code = "not_acceptable"
    status = 406


class RouteError(InvalidError):
    """The HTTP API has no such URL.

    This is not a `NotFoundError`, because zarr would take that for an absent key.
    """

    code = "no_route"
    status = 404


class MethodError(InvalidError):
    """The URL does not accept this HTTP method."""

    code = "method_not_allowed"
    status = 405


class LimitError(InvalidError):
    """The request exceeds a limit, such as the length of a key or the size of a document.

    The message names the limit, and the manual lists them all. Nothing was stored.
    """

    code = "limit"
    status = 413


class QuotaError(LimitError):
    """The write would take the folder at `path` past its quota, so nothing was stored.

    Delete something there, or ask for a larger quota.
    """

    code = "quota"
    path = ""


@dataclass(frozen=True, slots=True)
class SchemaFinding:
    """One way in which the dataset at `path` fails the schema of the folder `schema`.

    `field` names the attribute as a query would, and is empty if they are at fault together.
    """

    path: str
    field: str
    cause: str
    schema: str

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.path or "/", self.field, self.cause]))


class SchemaError(InvalidError):
    """The change would leave a dataset invalid under an enforced schema, so nothing was stored."""

    code = "schema"

    @property
    def findings(self) -> list[SchemaFinding]:
        """What would be wrong, up to 1,000 faults."""
        return [SchemaFinding(**one) for one in vars(self).get("findings", ())]


class UploadError(InvalidError):
    """A value that was uploaded straight to the bucket is missing or damaged.

    Send its bytes through the server instead. The Python client does that by itself.
    """

    code = "bad_upload"


class RangeError(InvalidError):
    """The byte range of an HTTP request lies outside the value."""

    code = "range"
    status = 416


class NotFoundError(ZarrbaseError, KeyError):
    """The key, attribute, node, tag, user or other named thing does not exist.

    This is also a `KeyError`.
    """

    code = "not_found"
    status = 404


class NoNodeError(NotFoundError):
    """There is no array or group at the path."""

    code = "no_node"


class ExpiredError(ZarrbaseError):
    """The version that was asked for is no longer kept, or the transaction has ended.

    A version is gone once it is older than the retention cutoff, has been purged, or lies within a
    thinned run of partial writes. Tag a version to keep it. This is not a `KeyError`, because zarr
    would take that for an absent node.
    """

    code = "expired"
    status = 410


class NoVersionError(InvalidError):
    """The tag, revision or branch that was named does not exist."""

    code = "no_moment"


class AccessError(ZarrbaseError):
    """The caller is not allowed to do this.

    The code is `forbidden` if they lack the role, and `unauthenticated` if the token is missing,
    unknown, revoked or expired. A path that they may not read raises this whether or not it exists.
    """

    code = "forbidden"
    status = 403


class AuthenticationError(AccessError):
    """The token is missing, unknown, revoked or expired."""

    code = "unauthenticated"
    status = 401


class ConflictError(ZarrbaseError):
    """Someone else changed the data first, so nothing was stored. Open it again and retry.

    `path` is the node, `field` is the attribute's name or `"shape"`, and `author` is the other
    writer. `chunk` is set if a chunk was rewritten, in which case reading that chunk again is
    enough. Each is None where it is not known. After a merge or a revert, `conflicts` lists every
    `Conflict`, and the other fields describe the first.

    A name that is taken (code `exists`) and maintenance that is already running (code `busy`) raise
    this too.
    """

    code = "conflict"
    status = 409
    path: str | None = None
    field: str | None = None
    author: str | None = None
    chunk: str | None = None
    conflicts: Sequence[Any] = ()


class ExistsError(ConflictError):
    """The path, or the name of a tag, a branch, a user or a team, is already taken."""

    code = "exists"


class BusyError(ConflictError):
    """Other maintenance is running. Only one gc, purge, check or backup runs at a time."""

    code = "busy"


class PreconditionError(ConflictError):
    """An `If-Match` or `If-None-Match` condition failed."""

    code = "precondition_failed"
    status = 412


class IncompleteError(ZarrbaseError):
    """An import, an export or a migration left something out. `report` says what and why."""

    code = "incomplete"
    report: Any = None


class UnavailableError(ZarrbaseError):
    """The server, its database or its chunk storage did not answer. Try again later."""

    code = "unavailable"
    status = 503


class StorageFullError(ZarrbaseError):
    """The server has run out of space, and nothing was stored. Tell its operator."""

    code = "storage_full"
    status = 507


class CorruptionError(ZarrbaseError):
    """Stored bytes are missing or do not match their checksum. Tell the server's operator."""

    code = "corrupt"


class SetupError(ZarrbaseError):
    """The server cannot start, or the client cannot connect, with these settings."""

    code = "setup"
