"""The requests that begin, commit and abort a transaction on the server."""

from contextlib import suppress
from dataclasses import dataclass, replace

from zarrbase.client.transport import http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.errors import ZarrbaseError


@dataclass(frozen=True, slots=True)
class ServerTransaction:
    """An open transaction on the server.

    Requests to `within` run in the transaction, and those to `base` read the revision at which it
    began. `keys` lists the keys that its folder had then, or is None if there were too many.
    """

    within: Endpoint
    base: Endpoint
    keys: list[str] | None
    _server: Endpoint
    _route: str

    @staticmethod
    async def begin(
        endpoint: Endpoint, path: str, message: str | None, resume: str | None = None
    ) -> ServerTransaction:
        begun = await http.post(
            endpoint, "/transactions", path=path, message=message, resume=resume
        )
        name, base = begun["transaction"], endpoint.within("as_of", begun["base"])
        within = endpoint.within("transaction", name)
        return ServerTransaction(within, base, begun["keys"], endpoint, f"/transactions/{name}")

    async def commit(self) -> int:
        """Commit, and return the new revision's number.

        Raises ConflictError. After UnavailableError, `abort` tells whether the commit was made.
        """
        return int((await http.post(self._server, f"{self._route}/commit"))["revision"])

    async def abort(self) -> int | None:
        """Abort and return None, or return the revision if the transaction has been committed.

        If the server cannot be reached, the transaction is left to expire.
        """
        once, request = replace(self._server, retry_seconds=0), http.Request("DELETE", self._route)
        with suppress(ZarrbaseError):
            revision: int | None = (await http.call_json(once, request))["revision"]
            return revision
        return None
