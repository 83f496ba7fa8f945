"""`connect`, and the `Catalog` that it returns: the entry point to one server."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from zarrbase.client.accounts import Accounts
from zarrbase.client.attributes import Attributes
from zarrbase.client.branches import Branches
from zarrbase.client.curation import Curation
from zarrbase.client.events import Event, History
from zarrbase.client.finding import Finding
from zarrbase.client.linked_files import LinkedFiles
from zarrbase.client.nodes import table_of
from zarrbase.client.notebooks import tables
from zarrbase.client.requests import version_text
from zarrbase.client.store import write_order
from zarrbase.client.transport import folders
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
    """The result of `Catalog.restore`: the new revision's number as an `int`, or 0 for a dry run.

    `displaced` lists the newer folders that the restore put in the trash, or would put there. Each
    has a `path`, the `authors` who wrote in it, and its numbers of `keys` and `bytes`.
    """

    displaced: list[Displaced]


class Catalog(Accounts, Branches, Curation, Finding, LinkedFiles):
    """One server's tree of arrays and groups, with its search, history and access control.

    Get one from `zarrbase.connect`. It holds no connection, so it needs no closing.

    A `path` names a folder from the root, such as `"xrd/run1"`, and `""` is the root itself.
    `as_of` selects a version: a revision's number, a tag's name, or a time (local if it has no
    zone, except that numpy's is UTC). An unknown tag or revision raises `InvalidError`, and a
    version that is no longer kept raises `ExpiredError`. A `message` is recorded in the history.
    `branch` names a branch to use instead of the main line, and an unknown one raises
    `InvalidError`.

    Any request raises `AccessError` if your token lacks the role for it, and `UnavailableError` if
    the server does not answer.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def __repr__(self) -> str:
        return f"zarrbase.connect({self.url!r})"

    def _table(self) -> tables.Table:
        found = list(islice(self.ls(), tables.ROWS + 1))
        return table_of(f"The catalog at {self.url}{'' if found else ' is empty'}", found, False)

    _repr_html_, _repr_pretty_ = tables.methods(_table)

    @property
    def url(self) -> str:
        """The server's URL, with no trailing slash."""
        return self.endpoint.url

    def store(
        self,
        path: str = "",
        *,
        read_only: bool = False,
        as_of: Version | None = None,
        branch: str | None = None,
    ) -> Store:
        """Return a zarr `Store` for the keys under `path`, to pass to zarr or xarray.

        The folder need not exist yet. With `as_of`, the Store is read-only and always shows that
        version.
        """
        from zarrbase.client.store.store import Store  # zarr takes half a second to import.

        return Store.at(self._on(path, branch), path, read_only=read_only, as_of=as_of)

    def transaction(
        self, path: str = "", *, message: str | None = None, branch: str | None = None
    ) -> Transaction:
        """Return a context manager whose writes under `path` are committed together or not at all.

        Use it as `with lab.transaction(path) as store:`, or with `async with`. Leaving the block
        commits the writes as one revision, and an exception discards them. The commit raises
        `ConflictError` if someone else has changed the same things meanwhile.
        """
        from zarrbase.client.transaction.context import Transaction

        return Transaction(self._on(path, branch), path, message)

    def transactions(self, path: str = "") -> list[OpenTransaction]:
        """List the open transactions on `path`, above it and under it.

        You see your own, and everyone's on folders where you have `admin`. Each has an `id`,
        `path`, `author` and `message`, the revision `base` that it reads, the times when it `began`
        and was last `active`, and the numbers of `keys` and `bytes` that it has written.
        """
        return self._items("/transactions", list[OpenTransaction], path=keys.clean_path(path))

    def abort_transaction(self, id: str) -> None:
        """Abort an open transaction and discard its writes, as after its process was killed.

        `id` comes from `transactions`. Raises `NotFoundError` if it is not listed there.
        """
        if id not in {one.id for one in self.transactions()}:
            raise NotFoundError(f"there is no open transaction {id!r} that you may abort")
        self._ask("DELETE", f"/transactions/{id}")

    def attrs(
        self, path: str, *, as_of: Version | None = None, branch: str | None = None
    ) -> Attributes:
        """Return the attributes of the array or group at `path`, as a mapping that keeps types.

        With `as_of`, the mapping is read-only and shows that version. If there is no array or group
        at `path`, using the mapping raises `NotFoundError`.
        """
        endpoint = self._on(path, branch)
        if as_of is None:
            return Attributes(Channel(endpoint), path)
        past = endpoint.within("as_of", self.revision(path, as_of=as_of, branch=endpoint.branch))
        return Attributes(Channel(past), path, read_only=True)

    def usage(self, path: str = "", *, branch: str | None = None) -> folders.Usage:
        """Return the `Usage` of `path`: its number of keys, their size, and its history's size."""
        return run(folders.usages(self._on(path, branch), [keys.clean_path(path)]))[0]

    def extensions(self) -> Table:
        """Return the table of which data types go with which codecs, as `store_meta` checks it.

        The table has the lists `data_types` and `codecs`. Each entry has a `name`, a `standing`,
        its `specification`, and the names that it `goes_with`.
        """
        return msgspec.convert(self._ask("GET", "/extensions"), Table)

    def move(self, source: str, target: str, *, message: str | None = None) -> int:
        """Move an array, a group or a folder atomically, and return the new revision's number.

        `target` is the whole new path, and no groups are created above it. No chunk's bytes are
        copied. Raises `NotFoundError` if nothing is at `source`, and `ConflictError` if `target`
        exists.
        """
        return self._change("/move", source=source, target=target, message=message)

    def copy(
        self, source: str, target: str, *, as_of: Version | None = None, message: str | None = None
    ) -> int:
        """Copy an array, a group or a folder atomically, and return the new revision's number.

        `target` is the whole new path. With `as_of`, that version of `source` is copied. The copy
        shares the original's stored bytes, but a later write to one leaves the other alone. Raises
        `NotFoundError` if nothing is at `source`, and `ConflictError` if `target` exists.
        """
        version = version_text(as_of)
        return self._change("/copy", source=source, target=target, as_of=version, message=message)

    def delete(self, path: str, *, recursive: bool = False, message: str | None = None) -> int:
        """Put an array, a group or a folder in the trash, and return the new revision's number.

        `restore` undoes this for as long as the history is kept. Raises `NotFoundError` if nothing
        is at `path`, and `InvalidError` if it has children and `recursive` is false.
        """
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
        """Undo the latest deletion of `path`, or with `as_of` return `path` to that version.

        Newer data that is in the way goes to the trash. With `to`, the old data comes back at that
        free path instead, and `path` is left alone. `dry_run=True` changes nothing.

        Returns the new revision's number as a `Restored`, whose `displaced` lists that newer data.
        Raises `NotFoundError` if there is nothing to restore, and `ConflictError` if `to` exists or
        a variable's dimensions no longer fit its dataset.
        """
        write_order.wait_under(self.endpoint.url, keys.clean_path(path))
        options = {"as_of": version_text(as_of), "to": None if to is None else keys.clean_path(to)}
        done = self._post(
            "/restore", dict[str, Any], path=path, dry_run=dry_run, message=message, **options
        )
        restored = Restored(done["revision"] or 0)
        restored.displaced = msgspec.convert(done["displaced"], list[Displaced])
        return restored

    def trash(self, path: str = "") -> list[Deletion]:
        """List the deletions at, under or above `path` that `restore` can undo, the latest first.

        Each has a `path`, `revision`, `time` and `author`, its numbers of `keys` and `bytes`, and
        as `as_of` the last revision in which the data was there.
        """
        return self._list("/trash", path, list[Deletion])

    def history(
        self, path: str = "", *, limit: int | None = None, branch: str | None = None
    ) -> list[Event]:
        """List who changed what at and under `path`, as `Event` objects, the latest first.

        `limit` is the most events to return. History belongs to a path, so after a move the earlier
        events are listed at the old path.
        """
        return History(map(Event.of, self.history_json(path, limit, branch)))

    def history_json(
        self, path: str, limit: int | None, branch: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """Iterate over the events of `history` as the HTTP API's JSON items, a page at a time.

        `limit` is the most items to yield, or None for all.
        """
        if limit is not None and not 0 <= limit < 1 << 60:
            raise InvalidError(f"limit must be None or a count from 0, not {limit}")
        size = min(max(limit or 500, 1), 500)
        pages = folders.pages(self._on(path, branch), "/history", size, path=keys.clean_path(path))
        return islice(each_blocking(pages), limit)

    def revision(
        self, path: str = "", *, as_of: Version | None = None, branch: str | None = None
    ) -> int:
        """Return the number of the latest revision, or of the one that `as_of` selects for `path`.

        Pass the number as `as_of` to read one consistent state while others go on writing.
        """
        return run(folders.pin(self._on(path, branch), keys.clean_path(path), as_of))

    def tag(
        self, path: str, name: str, *, as_of: Version | None = None, message: str | None = None
    ) -> Tag:
        """Give a name to the present version of `path`, or to that at `as_of`, and return the tag.

        The version is then kept until `untag`, whatever the retention, and can be read with
        `as_of=name`. A tag never moves. Raises `ConflictError` if the name is in use for other
        contents on `path` or above it, and `NotFoundError` if there is nothing to tag.
        """
        version = version_text(as_of)
        return self._post("/tags", Tag, path=path, name=name, as_of=version, message=message)

    def tags(self, path: str = "") -> list[Tag]:
        """List the tags on `path`, above it and under it.

        Each has a `path`, `name` and `revision`, and the `time`, `author` and `message` with which
        it was made.
        """
        return self._list("/tags", path, list[Tag])

    def untag(self, path: str, name: str) -> None:
        """Remove a tag, so that data which only this tag kept can expire.

        Removing someone else's tag needs `admin` on `path`. Raises `NotFoundError` if `path` has no
        such tag, and `ConflictError` while a share link shows it.
        """
        self._ask("DELETE", "/tags", path=keys.clean_path(path), name=name)

    def purge(
        self, path: str, *, tags: bool = False, dry_run: bool = False, message: str | None = None
    ) -> Purged:
        """Erase `path` permanently, with its history and stored bytes. Needs `admin` on the root.

        This cannot be undone; `dry_run=True` only reports. If a tag keeps any of the data, it
        raises `ConflictError` unless `tags=True`, which also removes the tags within `path`. Raises
        `NotFoundError` if nothing is at `path`, now or in the history.

        Returns a report of the `versions` and `bytes` erased, the `tags` affected, the
        `former_paths` whose history of this data goes too, and the `copies` elsewhere, which stay.
        """
        return self._post("/purge", Purged, path=path, tags=tags, dry_run=dry_run, message=message)

    def gc(self, *, retention: str | timedelta | None = None, dry_run: bool = False) -> Collected:
        """Run garbage collection now, to free the space of expired history.

        `retention`, a `timedelta` or text such as `"7d"`, replaces the catalog's own for this run.
        `dry_run=True` only reports. Returns a report with `freed_bytes`, any `problems`, and the
        `holds` that tags, branches and open transactions have on old data.

        Needs `admin` on the root. Raises `ConflictError` if other maintenance is still running
        after a minute.
        """
        text = versions.spell_span(retention)
        return self._post("/gc", Collected, retention=text, dry_run=dry_run)

    def check(self) -> Checked:
        """Have the server read every version of every key and verify its checksum.

        Returns a report of the `versions` and `bytes` read, the number `damaged`, and the first of
        those as `problems`. Needs `admin` on the root. Raises `ConflictError` if other maintenance
        is still running after a minute.
        """
        return self._post("/check", Checked)


def connect(
    url: str | None = None,
    token: str | None = None,
    *,
    retry_seconds: float = DEFAULT_RETRY_SECONDS,
) -> Catalog:
    """Return the `Catalog` of a server. No request is made until something is read or written.

    `url` and `token` default to the environment variables `ZARRBASE_URL` and `ZARRBASE_TOKEN`, and
    then to the saved login. A saved token is sent only to the URL that it was saved for. After a
    transient failure, such as a lost connection, a request is retried for `retry_seconds` and then
    raises `UnavailableError`.

    Raises `ZarrbaseError` with the code `setup` if no server is known, or if the URL or the token
    is malformed.
    """
    return Catalog(resolve(url, token, retry_seconds))
