"""The query parameters and the base class of bodies that several routes share."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import BaseModel, ConfigDict, model_validator

from zarrbase import limits
from zarrbase.errors import InvalidError
from zarrbase.values import media_types

Folder = Annotated[str, Query(description="A folder. The empty text is the root.")]
After = Annotated[str, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)]


async def _refuse_first_client(request: Request) -> None:
    # The client of 0.1.0 does not name itself. Unlike other users of aiohttp, it takes no
    # encodings.
    if (
        "aiohttp" in request.headers.get("user-agent", "")
        and "accept-encoding" not in request.headers
    ):
        raise InvalidError("zarrbase 0.1.0 cannot read this server's reply; upgrade zarrbase")


# For a route whose reply that client would fail on, even after the route has made its change.
NEWER_CLIENT = Depends(_refuse_first_client)


class Body(BaseModel):
    """A JSON body. It refuses unknown members, and converts no value to another type."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, given: Any) -> Any:
        """Parse a body that has not been, such as JSON that `curl -d` labels as a form."""
        return media_types.loads(given, media_types.JSON) if isinstance(given, bytes) else given


def text_of(as_of: int | str | None) -> str | None:
    return None if as_of is None else str(as_of)
