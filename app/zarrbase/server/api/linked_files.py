"""Routes for linked files, which stay where they lie outside the chunk storage."""

from typing import Annotated

from fastapi import Response
from pydantic import Field

from zarrbase.catalog.accounts import link_grants
from zarrbase.catalog.maintenance import linked_files as maintenance
from zarrbase.catalog.read.linked_files import summarize
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.write import linked_files
from zarrbase.catalog.write.linked_files import LinkResult, Ranges
from zarrbase.formats.wire.accounts import LinkGrant
from zarrbase.formats.wire.reports import Linked, Materialized, Repointed
from zarrbase.server.api.maintenance import WAIT_SECONDS
from zarrbase.server.http import routes
from zarrbase.server.http.context import Caller, Reader, Writer
from zarrbase.server.http.parameters import Body, Folder
from zarrbase.server.http.responses import ApiResponse

router = routes.router("Linked files")

Range = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=2, max_length=2)]


class FileRanges(Body):
    """The offset and size in `file` of each key's value.

    `version` is the file's size, a space, and its modification time in nanoseconds or its ETag. If
    the server sees another, nothing is linked.
    """

    file: str
    keys: dict[str, Range]
    version: str | None = None


class Links(Body):
    """`files` has a whole file for each key, and `ranges` has parts of files.

    A file is an absolute path on the server's machine, or a bucket's URL. Without `checksums`, the
    server does not read the files, and any later change of their times makes them unreadable.
    """

    files: dict[str, str] = Field(default_factory=dict)
    ranges: list[FileRanges] = Field(default_factory=list)
    checksums: bool = True


class KeyCopies(Body):
    """The source of each key."""

    keys: dict[str, str]


class Repoint(Body):
    """The folder or bucket prefix where the files were, and where they are now."""

    old: str
    new: str


class Materialize(Body):
    """`after` is the `next` of the previous response."""

    path: str
    after: str = ""


class NewLinkGrant(Body):
    """`holder` is a user or a team, and `root` is a link root or a folder in one."""

    holder: str
    root: str
    path: str


@router.post("/links", response_model=LinkResult)
def link_files(caller: Writer, body: Links) -> Response:
    """Point keys at files under the server's link roots, or at parts of them: all keys, or none."""
    wanted = [Ranges(file, {key: None}) for key, file in body.files.items()]
    wanted += [Ranges(item.file, item.keys, item.version) for item in body.ranges]
    return ApiResponse(linked_files.link(caller.catalog, caller.origin, wanted, body.checksums))


@router.post("/keys/copy")
def copy_keys(caller: Writer, body: KeyCopies) -> Response:
    """In a transaction, give each key the value that its source had at the start, or none."""
    linked_files.copy_keys(caller.database, caller.origin, body.keys)
    return ApiResponse({})


@router.get("/linked", response_model=Page[Linked])
def list_linked(caller: Reader, path: Folder = "") -> Response:
    """Say how much of a folder is linked, and from where."""
    return ApiResponse(Page(summarize(caller.catalog, caller.scope, path), None))


@router.post("/repoint", response_model=Repointed)
def repoint(caller: Caller, body: Repoint) -> Response:
    """Follow linked files that have moved, in every version."""
    return ApiResponse(maintenance.repoint(caller.catalog, caller.rights, body.old, body.new))


@router.post("/materialize", response_model=Materialized)
def materialize(caller: Caller, body: Materialize) -> Response:
    """Copy up to about 1 GiB of a folder's linked values to the chunk storage."""
    done = maintenance.materialize(
        caller.catalog, caller.rights, body.path, body.after, WAIT_SECONDS
    )
    return ApiResponse(done)


@router.get("/link-grants", response_model=Page[LinkGrant])
def list_link_grants(caller: Caller) -> Response:
    """List who may link files from where, and into which folders."""
    return ApiResponse(Page(link_grants.list_grants(caller.database, caller.user), None))


@router.post("/link-grants", response_model=LinkGrant)
def allow_linking(caller: Caller, body: NewLinkGrant) -> Response:
    """Let a user or a team link files into a folder that they may write."""
    made = link_grants.allow(caller.catalog, caller.origin, body.holder, body.root, body.path)
    return ApiResponse(made)


@router.delete("/link-grants", response_model=LinkGrant)
def deny_linking(caller: Caller, holder: str, root: str, path: Folder) -> Response:
    """Take a link grant back."""
    return ApiResponse(link_grants.deny(caller.database, caller.origin, holder, root, path))
