"""A transaction as the server has it."""

from contextlib import suppress
from dataclasses import dataclass, replace

from zarrbase.client.transport import http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.errors import ZarrbaseError


@dataclass(frozen=True, slots=True)
class Staging:
    """Requests to `within` work in the transaction, and those to `base` see where it began."""

    within: Endpoint
    base: Endpoint
    keys: list[str] | None
    _server: Endpoint
    _route: str

    @staticmethod
    async def begin(
        endpoint: Endpoint, path: str, message: str | None, resume: str | None = None
    ) -> Staging:
        begun = await http.post(
            endpoint, "/transactions", path=path, message=message, resume=resume
        )
        name, base = begun["transaction"], endpoint.within("as_of", begun["base"])
        within = endpoint.within("transaction", name)
        return Staging(within, base, begun["keys"], endpoint, f"/transactions/{name}")

    async def commit(self) -> int:
        """Raises ConflictError. After UnavailableError, `abort` tells whether it was made."""
        return int((await http.post(self._server, f"{self._route}/commit"))["revision"])

    async def abort(self) -> int | None:
        """The revision, if it is too late. If the server is away, the transaction will expire."""
        once, request = replace(self._server, retry_seconds=0), http.Request("DELETE", self._route)
        with suppress(ZarrbaseError):
            revision: int | None = (await http.call_json(once, request))["revision"]
            return revision
        return None
