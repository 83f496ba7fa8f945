"""Routes that annotate nodes from a table, and that set and report on schemas, quotas and space."""

from dataclasses import asdict, fields
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from pydantic import Field

from zarrbase import limits
from zarrbase.catalog.curation import annotation, schemas, space, validation
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.search.branch_index import searchable
from zarrbase.errors import SchemaFinding
from zarrbase.formats.checksums import digest
from zarrbase.formats.wire.curation import FolderSchema, Quota, UserUsage
from zarrbase.server.http import bodies, routes, typed_messages
from zarrbase.server.http.context import Caller, OnBranch, in_thread
from zarrbase.server.http.parameters import After, Body, Folder, Limit
from zarrbase.server.http.responses import ApiResponse, Committed
from zarrbase.sheets import files, table
from zarrbase.sheets.table import DateOrder, Decimal, Options
from zarrbase.values import media_types

router = routes.router("Curation")

_TABLE = {"type": "object", "properties": {n: {"type": "array"} for n in ("columns", "rows")}}
_CONTENT = {name: {"schema": _TABLE} for name in media_types.ALL}
_CONTENT["application/octet-stream"] = {"schema": {"type": "string", "format": "binary"}}


class NewSchema(Body):
    """A JSON Schema for the datasets at or below `path` that match `query`."""

    path: str
    json_schema: dict[str, Any] = Field(alias="schema")
    query: str = ""
    enforce: bool = False
    message: str | None = None


class NewQuota(Body):
    path: str
    bytes: Annotated[int, Field(ge=0, lt=1 << 62)]


def _options(
    key: Annotated[str, Query(description="The column that finds nodes.")] = "path",
    type: Annotated[list[str], Query(description="COLUMN=TYPE, for any number.")] = [],  # noqa: B006
    decimal: Decimal | None = None,
    dates: DateOrder | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Options:
    return Options(key, table.types_in(type), decimal, dates, sheet, encoding)


@router.post(
    "/annotate",
    response_model=annotation.Annotated,
    openapi_extra={"requestBody": {"required": True, "content": _CONTENT}},
)
async def annotate(
    request: Request,
    caller: OnBranch,
    options: Annotated[Options, Depends(_options)],
    under: Folder = "",
    dry_run: bool = False,
    message: str | None = None,
) -> Response:
    """Set attributes from a CSV, TSV or Excel file, or from `columns` and `rows`, at once."""
    caller.rights.require_writer()
    data = await bodies.read(request, limits.SHEET_BYTES, "the table")

    def work() -> Response:
        if typed_messages.is_typed(request):
            body = typed_messages.Message(request, data, {"columns", "rows"}, set())
            found = table.of_values(body.get("columns", list), body.get("rows", list), options.key)
        else:
            found = files.read(bodies.decompressed(request, data), options)
        asked = annotation.Request(found, options, under, dry_run, digest(data))
        done = annotation.annotate(caller.database, caller.with_message(message), asked)
        return _as_json({each.name: getattr(done, each.name) for each in fields(done)})

    return await in_thread(work)


@router.put("/schema", response_model=Committed)
def set_schema(caller: Caller, body: NewSchema) -> Response:
    """Give a folder a schema, in place of any that it has."""
    asked = body.path, body.json_schema, body.query, body.enforce
    origin = caller.with_message(body.message)
    return ApiResponse(Committed(schemas.set_schema(caller.database, origin, *asked)))


@router.delete("/schema", response_model=Committed)
def remove_schema(caller: Caller, path: Folder, message: str | None = None) -> Response:
    """Remove a folder's schema."""
    origin = caller.with_message(message)
    return ApiResponse(Committed(schemas.remove_schema(caller.database, origin, path)))


@router.get("/schemas", response_model=Page[FolderSchema])
def list_schemas(caller: Caller, path: Folder = "") -> Response:
    """List the schemas on a folder, above it and under it."""
    return _as_json(asdict(Page(schemas.list_schemas(caller.database, caller.rights, path), None)))


@router.get("/validation", response_model=Page[SchemaFinding])
def validate(
    caller: OnBranch, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """Say what is wrong with the next `limit` invalid datasets at or below a path."""
    with searchable(caller.database, caller.scope, path) as index:
        found = validation.validate(caller.database, index, caller.scope, path, after, limit)
    return _as_json(asdict(found))


@router.put("/quota", response_model=Page[Quota])
def set_quota(caller: Caller, body: NewQuota) -> Response:
    """Limit the size of a folder, and list the quotas around it."""
    space.set_quota(caller.database, caller.origin, body.path, body.bytes)
    return list_quotas(caller, body.path)


@router.delete("/quota", response_model=Page[Quota])
def remove_quota(caller: Caller, path: Folder) -> Response:
    """Remove a folder's quota, and list those that are left around it."""
    space.set_quota(caller.database, caller.origin, path, None)
    return list_quotas(caller, path)


@router.get("/quotas", response_model=Page[Quota])
def list_quotas(caller: Caller, path: Folder = "") -> Response:
    """List the quotas on a folder, above it and under it."""
    return ApiResponse(Page(space.list_quotas(caller.database, caller.rights, path), None))


@router.get("/usage/users", response_model=Page[UserUsage])
def get_usage_by_user(caller: Caller, path: Folder = "") -> Response:
    """Add up the bytes under a folder by who wrote them."""
    return ApiResponse(Page(space.usage_by_user(caller.database, caller.rights, path), None))


def _as_json(message: dict[str, Any]) -> Response:
    """Respond with a message that holds users' values, which orjson could refuse."""
    return ApiResponse(media_types.dumps(message, media_types.JSON))
