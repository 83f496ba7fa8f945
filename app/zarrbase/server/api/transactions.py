"""Beginning and ending transactions. Other routes work within one if given its id."""

from dataclasses import replace

import msgspec
from fastapi import Request, Response

from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.versions import open_transactions, transactions
from zarrbase.catalog.versions.transactions import NewTransaction
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import InvalidError
from zarrbase.formats.wire.reports import OpenTransaction
from zarrbase.server.api.folders import Folder
from zarrbase.server.http import routes
from zarrbase.server.http.context import Call
from zarrbase.server.http.envelopes import answer, answer_body, openapi
from zarrbase.server.http.responses import Committed

router = routes.router("Transactions")


class Begin(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The transaction reads and writes under `path`. An open one with this `resume` is reused."""

    path: str
    message: str | None = None
    resume: str | None = None


@router.get("/transactions", response_model=Page[OpenTransaction])
async def list_transactions(request: Request, path: Folder = "") -> Response:
    """List your open transactions, and those in the folders that you administer."""
    return await answer(
        request, lambda c: Page(open_transactions.list_open(c.database, c.rights, path), None)
    )


@router.post("/transactions", response_model=NewTransaction, openapi_extra=openapi(Begin))
async def begin_transaction(request: Request) -> Response:
    """Begin a transaction. Pass its id as `transaction` to read and write within it."""
    return await answer_body(
        request,
        Begin,
        lambda c, b: transactions.begin(c.database, c.saying(b.message), b.path, b.resume),
    )


@router.post("/transactions/{transaction}/commit", response_model=Committed)
async def commit_transaction(request: Request, transaction: str) -> Response:
    """Publish all its writes as one revision. It is safe to repeat."""
    return await answer(
        request, lambda c: Committed(transactions.commit(c.database, _within(c, transaction)))
    )


@router.delete("/transactions/{transaction}", response_model=Committed)
async def abort_transaction(request: Request, transaction: str) -> Response:
    """Drop its writes. The reply has a revision only if it had been committed before."""
    return await answer(
        request, lambda c: Committed(transactions.abort(c.database, _within(c, transaction)))
    )


def _within(call: Call, transaction: str) -> Origin:
    if not transaction.isalnum():
        raise InvalidError(f"{transaction!r} is no transaction's id")
    return replace(call.origin, transaction=transaction)
