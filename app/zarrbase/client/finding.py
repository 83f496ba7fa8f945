"""The methods of `Catalog` that search and browse. See docs/search.md."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

from zarrbase.client.nodes import Node
from zarrbase.client.requests import Requests
from zarrbase.client.search import Results
from zarrbase.client.transport import folders, http
from zarrbase.client.transport.event_loops import each_blocking, run
from zarrbase.formats import keys

_WAIT_SECONDS = 20  # Of one request, which a proxy must not take for dead.


class Finding(Requests):
    """The base class of `Catalog` that finds nodes and datasets."""

    def search(
        self,
        query: str = "",
        *,
        under: str = "",
        sort: str = "",
        attrs: Iterable[str] | None = None,
        limit: int | None = None,
        branch: str | None = None,
    ) -> Results:
        """Find the arrays and groups at or below `under` that match `query`.

        A query looks like `"sample.element = 'Ni' and T < 4.2"`, and the empty one matches every
        node; docs/search.md has the language. `sort` is a field, with `-` in front for descending
        order; the default is the path. `attrs` names the attributes to return; the default is all.
        `limit` is the most nodes that iterating yields. To search a `branch`, give its folder, or
        one inside it, as `under`.

        Returns a `Results`, which makes no request until it is used. A bad query raises
        `QueryError` at that point.
        """
        return self._results({"query": query}, under, sort, attrs, limit, branch)

    def datasets(
        self,
        query: str = "",
        *,
        under: str = "",
        sort: str = "",
        attrs: Iterable[str] | None = None,
        limit: int | None = None,
        branch: str | None = None,
    ) -> Results:
        """Find the datasets at or below `under` in which some node meets each condition of `query`.

        A dataset is an xarray group, an OME-Zarr image or plate, an AnnData, NWB or NeXus root, or
        an array that stands alone; docs/datasets.md has the rule. Each match is a dataset's root.
        The arguments and the result are as for `search`.
        """
        return self._results({"query": query, "datasets": True}, under, sort, attrs, limit, branch)

    def wait_for_index(self, timeout: float | None = None) -> None:
        """Wait until `@coords`, `@values` and `@ome` show everything that has been written.

        That usually takes under a second, and longer just after an upgrade. Raises `TimeoutError`
        after `timeout` seconds, and `UnavailableError` if some data's storage does not answer.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (left := deadline - time.monotonic()) > 0:
            if self._post("/search/wait", dict[str, bool], seconds=min(left, _WAIT_SECONDS))[
                "current"
            ]:
                return
        raise TimeoutError(f"the search index is still behind after {timeout:g} seconds")

    def fields(self, under: str = "") -> dict[str, list[str]]:
        """Return the searchable fields of the nodes at or below `under`.

        The result maps each field's name to the types of its values, as in `{"T": ["number"]}`.
        """
        found = each_blocking(folders.pages(self.endpoint, "/search/fields", under=under))
        return {field["name"]: field["types"] for field in found}

    def ls(self, path: str = "", *, branch: str | None = None) -> Iterator[Node]:
        """Iterate over the arrays, groups and plain folders directly in `path`.

        Each is a `Node` whose attributes have not been fetched.
        """
        endpoint = self._on(path, branch)
        found = each_blocking(folders.pages(endpoint, "/nodes", path=path))
        return (Node(item, endpoint) for item in found)

    def node(self, path: str, *, attrs: bool = True, branch: str | None = None) -> Node:
        """Return the array, group or plain folder at `path`, as a `Node`.

        `attrs=False` skips fetching its attributes. Raises `NotFoundError` if nothing is there.
        """
        query = {} if attrs else {"attributes": "false"}
        endpoint = self._on(path, branch)
        found = run(http.get(endpoint, f"/node/{keys.clean_path(path)}", **query))
        return Node(found["node"], endpoint)

    def _results(
        self,
        matching: dict[str, Any],
        under: str,
        sort: str,
        attrs: Iterable[str] | None,
        limit: int | None,
        branch: str | None,
    ) -> Results:
        names = None if attrs is None else [attrs] if isinstance(attrs, str) else list(attrs)
        options = {"sort": sort, "attributes": names}
        matching |= {"under": keys.clean_path(under)}
        return Results(self._on(under, branch), matching, options, limit)
