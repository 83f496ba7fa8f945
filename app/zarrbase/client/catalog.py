"""A handle on a whole server."""

from zarrbase.client.attributes import Attributes
from zarrbase.client.endpoint import DEFAULT_RETRY_SECONDS, Endpoint, resolve
from zarrbase.client.store import Store


class Catalog:
    """A server's tree of keys. It holds no connection, so it needs no closing."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def __repr__(self) -> str:
        return f"zarrbase.connect({self.url!r})"

    @property
    def url(self) -> str:
        return self.endpoint.url

    def store(self, path: str = "", *, read_only: bool = False) -> Store:
        """A zarr Store for the keys under `path`."""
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
