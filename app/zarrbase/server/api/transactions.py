"""Routes that begin and end transactions. Other routes work within one if given its id."""

from dataclasses import replace

from fastapi import Response

from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.versions import open_transactions, transactions
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import InvalidError
from zarrbase.formats.wire.reports import OpenTransaction
from zarrbase.server.http import routes
from zarrbase.server.http.context import Caller, Context, OnBranch
from zarrbase.server.http.parameters import Body, Folder
from zarrbase.server.http.responses import ApiResponse, Committed

router = routes.router("Transactions")


class Begin(Body):
    """The transaction reads and writes under `path`. An open one with this `resume` is reused."""

    path: str
    message: str | None = None
    resume: str | None = None


@router.get("/transactions", response_model=Page[OpenTransaction])
def list_transactions(caller: Caller, path: Folder = "") -> Response:
    """List your open transactions, and those in the folders that you administer."""
    found = open_transactions.list_open(caller.database, caller.rights, path)
    return ApiResponse(Page(found, None))


@router.post("/transactions", response_model=transactions.NewTransaction)
def begin_transaction(caller: OnBranch, body: Begin) -> Response:
    """Begin a transaction. Pass its id as `transaction` to read and write within it."""
    origin = caller.with_message(body.message)
    return ApiResponse(transactions.begin(caller.database, origin, body.path, body.resume))


@router.post("/transactions/{transaction}/commit", response_model=Committed)
def commit_transaction(caller: OnBranch, transaction: str) -> Response:
    """Publish all of a transaction's writes as one revision. It is safe to repeat."""
    revision = transactions.commit(caller.database, _within(caller, transaction))
    return ApiResponse(Committed(revision))


@router.delete("/transactions/{transaction}", response_model=Committed)
def abort_transaction(caller: OnBranch, transaction: str) -> Response:
    """Drop a transaction's writes. The response has a revision only if it had been committed."""
    return ApiResponse(Committed(transactions.abort(caller.database, _within(caller, transaction))))


def _within(caller: Context, transaction: str) -> Origin:
    if not transaction.isalnum():
        raise InvalidError(f"{transaction!r} is not the id of a transaction")
    return replace(caller.origin, transaction=transaction)
