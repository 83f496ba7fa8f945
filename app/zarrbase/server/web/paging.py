"""The links between the pages of a list. A URL carries the cursors of the pages before it."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, Query

_TRAIL_CHARACTERS = 4000  # Past this, the earliest pages are reached only from the first.


@dataclass(frozen=True, slots=True)
class Links:
    first: str | None = None
    previous: str | None = None
    next: str | None = None


@dataclass(frozen=True, slots=True)
class Place:
    """A page's cursor, and in `trail` those of the earlier pages. The first page's is empty."""

    after: str = ""
    trail: tuple[str, ...] = ()

    def links(self, first: str, next: str | None) -> Links:
        """`first` is the URL of the first page, and `next` the cursor of the one after this."""
        trail = [*self.trail, self.after]
        while len(_url("", "", trail)) > _TRAIL_CHARACTERS:
            trail.pop(0)
        return Links(
            first if self.after and self.trail != ("",) else None,
            _url(first, self.trail[-1], list(self.trail[:-1])) if self.trail else None,
            next and _url(first, next, trail),
        )


def _place(after: str = "", back: Annotated[list[str] | None, Query()] = None) -> Place:
    return Place(after, tuple(back or ()))


Paged = Annotated[Place, Depends(_place)]


def _url(first: str, after: str, trail: list[str]) -> str:
    query = urlencode({"after": [after] * bool(after), "back": trail}, True, "/")
    return f"{first}{'&' if '?' in first else '?'}{query}" if query else first
