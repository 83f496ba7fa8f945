"""A handle on a whole server."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from zarrbase.client.accounts import People
from zarrbase.client.attributes import Attributes
from zarrbase.client.events import Event
from zarrbase.client.nodes import Node
from zarrbase.client.search import Results
from zarrbase.client.store import write_order
from zarrbase.client.transport import folders, http
from zarrbase.client.transport.channels import Channel
from zarrbase.client.transport.endpoint import DEFAULT_RETRY_SECONDS, Endpoint, resolve
from zarrbase.client.transport.event_loops import each_blocking, run
from zarrbase.errors import InvalidError, NotFoundError
from zarrbase.formats import keys, versions
from zarrbase.formats.metadata.codec_pairs import Table
from zarrbase.formats.versions import Version
from zarrbase.formats.wire.reports import (
    Checked,
    Collected,
    Deletion,
    Displaced,
    OpenTransaction,
    Purged,
    Tag,
)

if TYPE_CHECKING:
    from zarrbase.client.store.store import Store
    from zarrbase.client.transaction.context import Transaction


class Restored(int):
    """The revision of a restore, or 0 for a dry run. `displaced` is what it puts in the trash."""

    displaced: list[Displaced]


class Catalog(People):
    """A server's tree of keys. It holds no connection, so it needs no closing."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def __repr__(self) -> str:
        return f"zarrbase.connect({self.url!r})"

    @property
    def url(self) -> str:
        return self.endpoint.url

    def store(
        self, path: str = "", *, read_only: bool = False, as_of: Version | None = None
    ) -> Store:
        """A zarr Store for the keys under `path`, as they are or as they were at `as_of`."""
        from zarrbase.client.store.store import Store  # zarr takes half a second to import.

        return Store.at(self.endpoint, path, read_only=read_only, as_of=as_of)

    def transaction(self, path: str = "", *, message: str | None = None) -> Transaction:
        """A context with a Store at `path`, whose writes are published at its end, or never."""
        from zarrbase.client.transaction.context import Transaction

        return Transaction(self.endpoint, path, message)

    def transactions(self, path: str = "") -> list[OpenTransaction]:
        """The open transactions around `path`: your own, and for its admins everyone's."""
        found = self._ask("GET", "/transactions", path=keys.clean_path(path))
        return msgspec.convert(found["items"], list[OpenTransaction])

    def abort_transaction(self, id: str) -> None:
        """End one of `transactions`, and drop its writes. Raises KeyError if it is not open."""
        if id not in {one.id for one in self.transactions()}:
            raise NotFoundError(f"there is no open transaction {id!r} that you may abort")
        self._ask("DELETE", f"/transactions/{id}")

    def attrs(self, path: str, *, as_of: Version | None = None) -> Attributes:
        """The typed attributes of the array or group at `path`, as they are or were."""
        if as_of is None:
            return Attributes(Channel(self.endpoint), path)
        then = self.endpoint.within("as_of", self.revision(path, as_of=as_of))
        return Attributes(Channel(then), path, read_only=True)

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
        return Node(self._ask("GET", f"/node/{keys.clean_path(path)}", **query)["node"])

    def usage(self, path: str = "") -> folders.Usage:
        """How many keys lie under `path`, the sum of their sizes, and that of their history."""
        return run(folders.usages(self.endpoint, [keys.clean_path(path)]))[0]

    def extensions(self) -> Table:
        """Which data type goes with which codec, as the server checks it in `store_meta`."""
        return msgspec.convert(self._ask("GET", "/extensions"), Table)

    def move(self, source: str, target: str, *, message: str | None = None) -> int:
        """Give a folder a new path, which must be free. Like each change, returns its revision."""
        return self._change("/move", source=source, target=target, message=message)

    def copy(
        self, source: str, target: str, *, as_of: Version | None = None, message: str | None = None
    ) -> int:
        """Copy a folder, as it is or was, to a free path. The copy shares the chunks' bytes."""
        moment = _spelled(as_of)
        return self._change("/copy", source=source, target=target, as_of=moment, message=message)

    def delete(self, path: str, *, recursive: bool = False, message: str | None = None) -> int:
        """Put an array, a group or a folder in the trash. One with children needs `recursive`."""
        query = {"recursive": str(bool(recursive))} | ({"message": message} if message else {})
        return int(self._ask("DELETE", f"/node/{keys.clean_path(path)}", **query)["revision"])

    def restore(
        self,
        path: str,
        *,
        as_of: Version | None = None,
        to: str | None = None,
        dry_run: bool = False,
        message: str | None = None,
    ) -> Restored:
        """Undo the latest deletion of `path`, or return it to how it was at `as_of`.

        What stands in the way goes to the trash, and is in the result's `displaced`. With `to`, the
        old data comes back at that free path instead, and `path` stays as it is.
        """
        write_order.wait_under(self.endpoint.url, keys.clean_path(path))
        asked = {"as_of": _spelled(as_of), "to": None if to is None else keys.clean_path(to)}
        done = self._post(
            "/restore", dict[str, Any], path=path, dry_run=dry_run, message=message, **asked
        )
        restored = Restored(done["revision"] or 0)
        restored.displaced = msgspec.convert(done["displaced"], list[Displaced])
        return restored

    def trash(self, path: str = "") -> list[Deletion]:
        """The deletions at, under or above `path` that can be undone, the latest first."""
        return self._list("/trash", path, list[Deletion])

    def history(self, path: str = "", *, limit: int | None = None) -> list[Event]:
        """Who changed what at and under `path`, the latest first."""
        return [Event.of(item) for item in self.history_json(path, limit)]

    def history_json(self, path: str, limit: int | None) -> Iterator[dict[str, Any]]:
        """As `history`, but the API's own items, fetched a page at a time."""
        if limit is not None and not 0 <= limit < 1 << 60:
            raise InvalidError(f"the limit must be a count, not {limit}")
        size = min(max(limit or 500, 1), 500)
        pages = folders.pages(self.endpoint, "/history", size, path=keys.clean_path(path))
        return islice(each_blocking(pages), limit)

    def revision(self, path: str = "", *, as_of: Version | None = None) -> int:
        """The latest revision, or the one for a moment. Pass it as `as_of` to pin a reader."""
        return run(folders.pin(self.endpoint, keys.clean_path(path), as_of))

    def tag(
        self, path: str, name: str, *, as_of: Version | None = None, message: str | None = None
    ) -> Tag:
        """Name `path` as it is or was, and keep that for good. A tag never moves."""
        moment = _spelled(as_of)
        return self._post("/tags", Tag, path=path, name=name, as_of=moment, message=message)

    def tags(self, path: str = "") -> list[Tag]:
        """The tags on `path`, above it and under it."""
        return self._list("/tags", path, list[Tag])

    def untag(self, path: str, name: str) -> None:
        """Remove a tag, and let what only it kept expire. Raises KeyError."""
        self._ask("DELETE", "/tags", path=keys.clean_path(path), name=name)

    def purge(
        self, path: str, *, tags: bool = False, dry_run: bool = False, message: str | None = None
    ) -> Purged:
        """Erase a folder for good, with its history and bytes. What a tag keeps needs `tags`."""
        return self._post("/purge", Purged, path=path, tags=tags, dry_run=dry_run, message=message)

    def gc(self, *, retention: str | timedelta | None = None, dry_run: bool = False) -> Collected:
        """Reclaim space now. `retention`, such as "7d", stands in for the catalog's own."""
        text = versions.spell_span(retention)
        return self._post("/gc", Collected, retention=text, dry_run=dry_run)

    def check(self) -> Checked:
        """Have the server read every version of every key, and verify its checksum."""
        return self._post("/check", Checked)

    def _change(self, route: str, **members: object) -> int:
        return self._post(route, dict[str, int], **members)["revision"]

    def _post[T](self, route: str, shape: type[T], /, **members: object) -> T:
        for name in members.keys() & {"path", "source", "target"}:
            members[name] = keys.clean_path(members[name])  # type: ignore[arg-type]
        return msgspec.convert(run(http.post(self.endpoint, route, **members)), shape)

    def _list[T](self, route: str, path: str, shape: type[T]) -> T:
        pages = folders.pages(self.endpoint, route, path=keys.clean_path(path))
        return msgspec.convert(list(each_blocking(pages)), shape)


def _spelled(as_of: Version | None) -> str | None:
    return None if as_of is None else versions.spell(as_of)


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
