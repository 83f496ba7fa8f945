"""The authenticated caller of a request, as a dependency and for the plain routes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Depends, Query, Request

from zarrbase.catalog.auth import authentication
from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.auth.authentication import User
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import scopes
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import AccessError, InvalidError
from zarrbase.formats import keys
from zarrbase.server.http import telemetry, versioned_keys

type LookUp = Callable[[Database, str], User]

AS_OF = "Read the past: a revision's number, a time in ISO 8601, or a tag."
TRANSACTION = "Work within this transaction."
BRANCH = "Work on the branch with this name or id."

AsOf = Annotated[str | None, Query(description=AS_OF)]
_Transaction = Annotated[str | None, Query(description=TRANSACTION)]
_Branch = Annotated[str | None, Query(description=BRANCH)]


@dataclass(frozen=True, slots=True)
class Context:
    """The catalog, the user who makes a request, and the version or branch that it names."""

    catalog: Catalog
    origin: Origin
    as_of: str | None = None

    @property
    def database(self) -> Database:
        return self.catalog.database

    @property
    def user(self) -> User:
        return self.origin.author

    @property
    def rights(self) -> Rights:
        return self.user.rights

    @property
    def scope(self) -> Scope:
        return Scope(self.user, self.as_of, self.origin.transaction, self.origin.branch)

    def with_message(self, message: str | None) -> Origin:
        """Return the origin of a write that the history will show with this message."""
        return replace(self.origin, message=message)


def catalog_of(request: Request) -> Catalog:
    catalog: Catalog = request.app.state.catalog
    return catalog


def bearer_of(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def authenticate(request: Request, look_up: LookUp = authentication.authenticate) -> Context:
    """Look up the request's token, which blocks. Raises AuthenticationError."""
    user = look_up(catalog_of(request).database, bearer_of(request))
    request.scope[telemetry.USER] = user.name
    return context_for(request, user)


def context_for(request: Request, user: User, within: str = "") -> Context:
    """Return a user's context for a request whose keys are relative to the folder `within`."""
    # A route that does not declare these parameters has refused them already.
    as_of, transaction, branch = map(request.query_params.get, ("as_of", "transaction", "branch"))
    catalog = catalog_of(request)
    if named := request.scope.get(versioned_keys.IN_PATH):
        branch = named.branch or branch
        if named.as_of:  # A tag is looked up from this folder, and not from each key.
            folder = keys.join(within, named.folder)
            as_of = str(
                scopes.pin(catalog.database, Scope(user, named.as_of, None, branch), folder)
            )
    if as_of is not None and transaction is not None:
        raise InvalidError("a transaction reads its own version, so it takes no as_of")
    origin = Origin(user, request.headers.get("idempotency-key"), None, transaction, branch)
    return Context(catalog, origin, as_of)


def _caller(request: Request) -> Context:
    return authenticate(request)


def _on_branch(request: Request, branch: _Branch = None) -> Context:
    return authenticate(request)


def _writer(request: Request, transaction: _Transaction = None, branch: _Branch = None) -> Context:
    return authenticate(request)


def _reader(
    request: Request, as_of: AsOf = None, transaction: _Transaction = None, branch: _Branch = None
) -> Context:
    return authenticate(request)


Caller = Annotated[Context, Depends(_caller)]
OnBranch = Annotated[Context, Depends(_on_branch)]  # The route also works on a branch.
Writer = Annotated[Context, Depends(_writer)]  # It works within a transaction too.
Reader = Annotated[Context, Depends(_reader)]  # It reads the past too.


def read_as_caller[T](request: Request, read: Callable[[Context], T]) -> T:
    """Run a read with cached rights, which spares a round trip to the database.

    `read` must use only `scopes.open_tree`, which checks the token in the read's own statement.
    """
    if bearer_of(request):
        with suppress(AccessError):  # The cached rights may be out of date, so look again.
            return read(authenticate(request, authentication.authenticate_reader))
    return read(authenticate(request))


def write_as_caller[T](request: Request, write: Callable[[Context], T]) -> T:
    """Run a write with cached rights. It must make a revision, which checks the token again."""
    return write(authenticate(request, authentication.authenticate_writer))


def in_thread[*A, T](function: Callable[[*A], T], *arguments: *A) -> asyncio.Future[T]:
    """Start a blocking call off the event loop."""
    run = copy_context().run
    return asyncio.get_running_loop().run_in_executor(None, run, function, *arguments)
