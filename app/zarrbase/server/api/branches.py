"""Routes that start, list, merge and delete branches. Other routes take one as `branch`."""

from fastapi import Request, Response

from zarrbase.catalog.merging import branch_merges
from zarrbase.catalog.merging.branch_merges import Prefer
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.versions import branches
from zarrbase.formats.wire.reports import Branch
from zarrbase.server.http import routes
from zarrbase.server.http.context import Caller
from zarrbase.server.http.parameters import After, Body, Folder, Limit, text_of
from zarrbase.server.http.responses import ApiResponse, Committed

router = routes.router("Branches")


class NewBranch(Body):
    """A branch to start. Without `as_of`, it starts from the present."""

    path: str
    name: str
    as_of: int | str | None = None
    message: str | None = None


class BranchMerge(Body):
    """The branch `name` on the folder `path`. `prefer` is the side that wins every conflict."""

    path: str
    name: str
    prefer: Prefer | None = None
    message: str | None = None


@router.get("/branches", response_model=Page[Branch])
def list_branches(
    caller: Caller, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the branches on a folder, above it and under it."""
    return ApiResponse(branches.list_branches(caller.database, caller.rights, path, after, limit))


@router.get("/branch", response_model=Branch)
def get_branch(caller: Caller, name: str, path: Folder = "") -> Response:
    """Describe the branch of this name that covers a folder."""
    return ApiResponse(branches.describe(caller.database, caller.rights, path, name))


@router.post("/branches", response_model=Branch)
def start_branch(caller: Caller, body: NewBranch) -> Response:
    """Start a branch of a folder. Pass its name or id as `branch` to read and write on it."""
    origin, as_of = caller.with_message(body.message), text_of(body.as_of)
    return ApiResponse(branches.start(caller.database, origin, body.path, body.name, as_of))


@router.delete("/branches", response_model=Branch)
def delete_branch(caller: Caller, path: Folder, name: str) -> Response:
    """Delete a branch, with any changes that have not been merged."""
    return ApiResponse(branches.delete(caller.database, caller.origin, path, name))


@router.post("/merge", response_model=Committed)
def merge_branch(request: Request, caller: Caller, body: BranchMerge) -> Response:
    """Publish a branch's changes as one revision of the main line."""
    asked = caller.with_message(body.message), body.path, body.name, body.prefer
    revision = branch_merges.merge(caller.catalog, *asked, request.app.state.merge_workers)
    return ApiResponse(Committed(revision))


@router.post("/branches/update", response_model=Committed)
def update_branch(request: Request, caller: Caller, body: BranchMerge) -> Response:
    """Bring the main line's changes into a branch."""
    asked = caller.with_message(body.message), body.path, body.name, body.prefer
    revision = branch_merges.update(caller.catalog, *asked, request.app.state.merge_workers)
    return ApiResponse(Committed(revision))
