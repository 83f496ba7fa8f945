"""What the URL of a search asks for, and the links that change it."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from fastapi import Depends

from zarrbase.catalog.search import aggregates
from zarrbase.catalog.search.matching import Matching
from zarrbase.errors import QueryError
from zarrbase.formats import keys
from zarrbase.query import query_text, search_box
from zarrbase.server.web.visits import Visit, Visitor

_COLUMNS = 20


@dataclass(frozen=True, slots=True)
class Parameters:
    """`q` is the text as it was typed. Without `columns`, they are the fields that it names.

    Without `show`, the results are datasets, or nodes if no dataset matches.
    """

    q: str = ""
    under: str = ""
    sort: str = ""
    columns: str | None = None
    show: Literal["", "datasets", "nodes"] = ""
    layout: Literal["", "gallery"] = ""


@dataclass(frozen=True)
class View:
    visit: Visit
    given: Parameters

    def link(self, page: str = "search", **changes: Any) -> str:
        return self.visit.url(page, **asdict(self.given) | changes)

    def changed(self, **changes: Any) -> View:
        return View(self.visit, replace(self.given, **changes))

    def hidden(self, *names: str) -> dict[str, str]:
        """Return those of some parameters that are set, for a form to carry."""
        return {name: value for name in names if (value := getattr(self.given, name))}

    def meaning_of(self, typed: str) -> str:
        return search_box.meaning_of(typed, self.is_field)

    def is_field(self, name: str) -> bool:
        with suppress(QueryError):
            return not self.absent([query_text.field_named(name)])
        return False

    def absent(self, names: list[str]) -> list[str]:
        visit = self.visit
        return aggregates.absent_fields(visit.database, visit.rights, self.given.under, names)

    @cached_property
    def query(self) -> str:
        return self.meaning_of(self.given.q)

    @cached_property
    def matching(self) -> Matching:
        asked = self.query, self.given.under, self.given.show != "nodes"
        return Matching.of(self.visit.database, self.visit.rights, *asked)

    @cached_property
    def order(self) -> str:
        name = self.given.sort.removeprefix("-")
        return "-" * (name != self.given.sort) + query_text.field_named(name) if name else ""

    @cached_property
    def named(self) -> list[str]:
        """The attributes and derived fields in the query and the order."""
        sorted_by = [name for name in [self.order.removeprefix("-")] if name[:1] not in "@"]
        return list(dict.fromkeys([*query_text.named_in(self.query), *sorted_by]))

    @cached_property
    def columns(self) -> list[str]:
        given = self.given.columns
        names = self.named if given is None else query_text.names_in(given)
        return list(dict.fromkeys(map(query_text.field_named, names[:_COLUMNS])))


async def _view(visit: Visitor, given: Annotated[Parameters, Depends()]) -> View:
    return View(visit, replace(given, q=given.q.strip(), under=keys.clean_path(given.under)))


Searched = Annotated[View, Depends(_view)]
