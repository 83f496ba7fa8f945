"""A handle on a whole server."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from zarrbase.client import folders, http
from zarrbase.client.attributes import Attributes
from zarrbase.client.endpoint import DEFAULT_RETRY_SECONDS, Endpoint, resolve
from zarrbase.client.loops import blocking, each_blocking
from zarrbase.client.nodes import Node
from zarrbase.client.search import Results

if TYPE_CHECKING:
    from zarrbase.client.store import Store
from zarrbase.formats import keys


class Catalog:
    """A server's tree of keys. It holds no connection, so it needs no closing."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def __repr__(self) -> str:
        return f"zarrbase.connect({self.url!r})"

    @property
    def url(self) -> str:
        return self.endpoint.url

    def store(self, path: str = "", *, read_only: bool = False) -> "Store":
        """A zarr Store for the keys under `path`."""
        from zarrbase.client.store import Store  # zarr takes half a second to import.

        return Store(
            self.url,
            path,
            token=self.endpoint.token or "",
            read_only=read_only,
            retry_seconds=self.endpoint.retry_seconds,
        )

    def attrs(self, path: str) -> Attributes:
        """The typed attributes of the array or group at `path`."""
        return Attributes(self.endpoint, path)

    def search(
        self,
        query: str = "",
        *,
        under: str = "",
        sort: str = "",
        attrs: Iterable[str] | None = None,
        limit: int | None = None,
    ) -> Results:
        """The arrays and groups at or below `under` that match `query`. See docs/search.md.

        `sort` is a field, with "-" in front to descend; the default is the path. `attrs` names the
        attributes to return; the default is all. A bad query raises QueryError on first use.
        """
        names = None if attrs is None else [attrs] if isinstance(attrs, str) else list(attrs)
        matching = {"query": query, "under": keys.clean_path(under)}
        return Results(self.endpoint, matching, {"sort": sort, "attributes": names}, limit)

    def fields(self, under: str = "") -> dict[str, list[str]]:
        """The fields that nodes at or below `under` have, with the types of their values."""
        found = each_blocking(folders.pages(self.endpoint, "/search/fields", under=under))
        return {field["name"]: field["types"] for field in found}

    def ls(self, path: str = "") -> Iterator[Node]:
        """The arrays, groups and other folders directly in `path`, without attributes."""
        return map(Node, each_blocking(folders.pages(self.endpoint, "/nodes", path=path)))

    def node(self, path: str, *, attrs: bool = True) -> Node:
        """The array, group or folder at `path`. Raises KeyError if there is nothing."""
        query = {} if attrs else {"attributes": "false"}
        request = http.Request("GET", f"/node/{keys.clean_path(path)}", query)
        return Node(blocking(http.call_json)(self.endpoint, request)["node"])

    def usage(self, path: str = "") -> folders.Usage:
        """How many keys lie under `path`, and the sum of their sizes."""
        return blocking(folders.usage)(self.endpoint, keys.clean_path(path))


def connect(
    url: str | None = None,
    token: str | None = None,
    *,
    retry_seconds: float = DEFAULT_RETRY_SECONDS,
) -> Catalog:
    """A server's catalog. The first request is made when something is read or written.

    `url` and `token` default to ZARRBASE_URL and ZARRBASE_TOKEN, and then to the saved login.
    A request that fails for a passing reason is retried for `retry_seconds`.
    """
    return Catalog(resolve(url, token, retry_seconds))
