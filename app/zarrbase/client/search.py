"""The results of `Catalog.search`: matching nodes, pages, counts and facets."""

import json
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from zarrbase import limits
from zarrbase.client.nodes import Node, table_of, value_of
from zarrbase.client.notebooks import tables
from zarrbase.client.transport import http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import blocking, each_blocking
from zarrbase.errors import InvalidError

# The first page is short, so that it comes quickly.
_FIRST_PAGE_SIZE, _MAX_PAGE_SIZE = 100, 3200


@dataclass(frozen=True, slots=True)
class Page:
    """One page of a search's matching `nodes`.

    `next` is the cursor to pass as `after` to get the following page, or None on the last page.
    """

    nodes: list[Node]
    next: str | None


@dataclass(frozen=True, slots=True)
class Facet:
    """A summary of one field's values over all the matches of a search.

    `values` lists the most common values, as pairs of a value and the number of nodes that have it.
    `distinct` is the number of different values. `min` and `max` are the extremes of the field's
    numbers, or of its times if it has no numbers, or None if it has neither. Times are
    `np.datetime64` values in UTC.
    """

    values: list[tuple[Any, int]]
    distinct: int
    min: Any
    max: Any


class Results:
    """The nodes that match a search, as `Catalog.search` and `Catalog.datasets` return them.

    Iterate with `for` or `async for` to get each `Node`; pages are fetched as they are needed. The
    object is false if nothing matches. Nothing is cached, so each use asks the server again, and
    raises `QueryError` if the query is wrong.

    `page`, `count` and `facets` block. Each has an async form whose name ends in `_async`.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        matching: Mapping[str, Any],
        options: Mapping[str, Any],
        limit: int | None,
    ) -> None:
        if limit is not None and limit < 0:
            raise InvalidError(f"limit must be None or a count from 0, not {limit}")
        self._endpoint, self._matching, self._options = endpoint, dict(matching), dict(options)
        self._limit = limit

    def __repr__(self) -> str:
        return f"<search for {self._matching['query']!r}; iterate over it, or call count()>"

    def _table(self) -> tables.Table:
        most = tables.ROWS if self._limit is None else min(self._limit, tables.ROWS)
        page, what = (
            self.page(max(most, 1)),
            "Datasets" if self._matching.get("datasets") else "Nodes",
        )
        where = f" under {self._matching['under']}" * bool(self._matching["under"])
        query = f" with {self._matching['query']}" * bool(self._matching["query"])
        title = f"{what}{where}{query}{'' if page.nodes else ': none'}"
        return table_of(title, page.nodes[:most], page.next is not None and most != self._limit)

    _repr_html_, _repr_pretty_ = tables.methods(_table)

    def __iter__(self) -> Iterator[Node]:
        return each_blocking(self._pages())

    async def __aiter__(self) -> AsyncIterator[Node]:
        async for nodes in self._pages():
            for node in nodes:
                yield node

    def __bool__(self) -> bool:
        return self._limit != 0 and bool(self.page(1).nodes)

    async def page_async(self, size: int = _FIRST_PAGE_SIZE, after: str | None = None) -> Page:
        """Return a `Page` of up to `size` matches, whatever the search's `limit`.

        `after` is the previous page's `next`, or None for the first page. Paging gives each match
        once even while others write, unless that node's own sort value changes.
        """
        found = await self._post("/search", {**self._options, "limit": size, "after": after})
        return Page([Node(item, self._endpoint) for item in found["items"]], found["next"])

    async def count_async(self) -> int:
        """Return the number of matching nodes, whatever the search's `limit`."""
        return int((await self._post("/search/count", {}))["count"])

    async def facets_async(self, *fields: str, limit: int = 20) -> dict[str, Facet]:
        """Summarise each of `fields` over all the matches, as a dict from field to `Facet`.

        `limit` is the most values to list for each field.
        """
        found = await self._post("/search/facets", {"fields": fields, "limit": limit})
        return {name: _facet(facet) for name, facet in found["facets"].items()}

    def to_pandas(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each match.

        It has the columns `path`, `kind`, `dtype`, `shape`, `dims`, `modified` and `author`, and
        one for each field in the search's `attrs`. By default those are all attributes, where a
        member of one is named as in `sample.element`. Values keep their types, so a float32 stays a
        float32.
        """
        from zarrbase.client.conversions.to_pandas import frame_of

        return frame_of(self, self._options["attributes"])

    def to_xarray(self, concat_dim: str | None = None, **options: Any) -> Any:
        """Open the matches as one `xarray.Dataset`, whose data Dask reads when it is needed.

        If the matches have `concat_dim`, they are joined along it in the order of its coordinate.
        Otherwise it is a new dimension, labelled by the attribute of that name or else by the
        paths. With no `concat_dim`, they are combined by their coordinates. An array comes with the
        coordinates of its group. `options` go to `xarray.open_dataset`.

        Raises `InvalidError` if nothing matches, or if the matches differ in another coordinate.
        """
        from zarrbase.client.conversions.to_xarray import open_hits

        options_of_all: dict[str, Any] = self._options | {"attributes": None if concat_dim else []}
        nodes = Results(self._endpoint, self._matching, options_of_all, self._limit)
        return open_hits(self._endpoint, list(nodes), concat_dim, **options)

    page = blocking(page_async)
    count = blocking(count_async)
    facets = blocking(facets_async)

    async def _pages(self) -> AsyncIterator[list[Node]]:
        left = sys.maxsize if self._limit is None else self._limit
        size, after = _FIRST_PAGE_SIZE if self._limit is None else _MAX_PAGE_SIZE, None
        while left:
            page = await self.page_async(min(size, left), after)
            yield page.nodes
            left = left - len(page.nodes) if page.next else 0
            size, after = min(2 * size, _MAX_PAGE_SIZE), page.next

    async def _post(self, route: str, members: Mapping[str, Any]) -> Any:
        body = json.dumps({**self._matching, **members}).encode()
        request = http.Request("POST", route, body=[body], working_seconds=limits.QUERY_SECONDS)
        return await http.call_json(self._endpoint, request)


def _facet(facet: dict[str, Any]) -> Facet:
    kind = "number" if facet["numbers"] else "instant"
    extent = facet["numbers"] or facet["instants"] or {"min": None, "max": None}
    return Facet(
        [
            (value_of(bucket["value"], bucket["type"]), bucket["count"])
            for bucket in facet["values"]
        ],
        facet["distinct"],
        value_of(extent["min"], kind),
        value_of(extent["max"], kind),
    )
