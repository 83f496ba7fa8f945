"""The methods of `Catalog` for branches, differences, reverts and the change feed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import msgspec

from zarrbase.client.events import Change, Changes, Event, slices_of
from zarrbase.client.requests import Requests, version_text
from zarrbase.client.store import write_order
from zarrbase.client.watch import Watch
from zarrbase.errors import ConflictError, InvalidError
from zarrbase.formats import keys
from zarrbase.formats.versions import Version
from zarrbase.formats.wire.reports import Branch, Conflict

type Prefer = Literal["branch", "main"]


class Branches(Requests):
    """The base class of `Catalog` for working on the side, comparing, undoing and watching."""

    def branch(
        self, path: str, name: str, *, as_of: Version | None = None, message: str | None = None
    ) -> Branch:
        """Start a branch of `path`, from the present or from `as_of`, and return its description.

        Nothing is copied. Pass `branch=name` to `store`, `transaction`, `attrs` and the other
        methods that take it. Raises `ConflictError` if a branch on, above or under `path` has the
        name, and `NotFoundError` if nothing is at `path`.
        """
        version = version_text(as_of)
        return self._post("/branches", Branch, path=path, name=name, as_of=version, message=message)

    def branches(self, path: str = "") -> list[Branch]:
        """List the branches on `path`, above it and under it, the oldest first."""
        return self._list("/branches", path, list[Branch])

    def delete_branch(self, path: str, name: str) -> None:
        """Delete a branch for good, with its history and any changes that were not merged.

        Deleting someone else's branch needs `admin` on `path`. Raises `InvalidError` if `path` has
        no such branch.
        """
        self._ask("DELETE", "/branches", path=keys.clean_path(path), name=name)

    def merge(
        self, path: str, name: str, *, prefer: Prefer | None = None, message: str | None = None
    ) -> int:
        """Publish a branch's changes as one revision of the main line, and return its number.

        What was done on the main line meanwhile is kept, even in the same chunk. Afterwards the
        branch equals the main line, and can be used again or deleted.

        If both sides changed the same attribute, shape or cells, nothing is changed, and it raises
        `ConflictError`, whose `conflicts` lists them all. `prefer="branch"` or `"main"` settles
        each in favour of that side.
        """
        return self._merge("/merge", path=path, name=name, prefer=prefer, message=message)

    def update_branch(
        self, path: str, name: str, *, prefer: Prefer | None = None, message: str | None = None
    ) -> int:
        """Bring the main line's changes into a branch, and return the new revision's number.

        The main line is not changed. Conflicts and `prefer` are as in `merge`.
        """
        return self._merge("/branches/update", path=path, name=name, prefer=prefer, message=message)

    def diff(
        self,
        path: str,
        old: Version | None = None,
        new: Version | None = None,
        *,
        branch: str | None = None,
    ) -> list[Change]:
        """List what differs under `path` between two versions, as `Change` objects, by path.

        `new` is by default the present. With `branch`, it is a version of that branch, and `old` is
        by default the branch's base, so the result is what a merge would publish. No chunk is read,
        so `regions` cover whole chunks or shards.
        """
        return Changes(map(Change.of, self.diff_json(path, old, new, branch)))

    def diff_json(
        self, path: str, old: Version | None, new: Version | None, branch: str | None
    ) -> list[dict[str, Any]]:
        """Return the changes of `diff` as the HTTP API's JSON items."""
        named = {"old": version_text(old), "new": version_text(new), "branch": branch}
        query = {name: value for name, value in named.items() if value is not None}
        return list(self._ask("GET", "/diff", path=keys.clean_path(path), **query)["items"])

    def revert(self, event: Event, *, message: str | None = None) -> int:
        """Undo one `Event` from `history`, keep everything done since, and return the new revision.

        If a later change stands in the way, nothing is changed, and it raises `ConflictError`,
        whose `conflicts` says what and by whom.
        """
        if not isinstance(event, Event):
            raise InvalidError(f"revert takes an event from `history`, not {event!r}")
        return self.revert_revisions(
            event.under, event.before, event.revision, event.branch, message
        )

    def revert_revisions(
        self,
        path: str,
        before: int | None,
        revision: int,
        branch: str | None = None,
        message: str | None = None,
    ) -> int:
        """Undo what was done under `path` after `before` and up to `revision`, as `revert` does.

        If `before` is None, it is that of the event which ends at `revision`.
        """
        span = {"revision": revision, "before": before, "branch": branch}
        return self._merge("/revert", path=path, message=message, **span)

    def watch(
        self,
        path: str = "",
        *,
        after: int | str | None = None,
        branch: str | None = None,
        timeout: float | None = None,
    ) -> Watch:
        """Return an iterator over the changes under `path`, which waits for each new one.

        Use it with `for` or `async for`. Each `Change` comes once, in the order of the revisions.
        `after` is a revision's number or a change's `cursor`; by default the feed starts now. The
        iteration ends once there has been no change for `timeout` seconds, and by default never.

        It reconnects for as long as the server is away. It raises `AccessError` if you lose access,
        and `ExpiredError` if the changes after the cursor are no longer in the history.
        """
        endpoint = self._on(path := keys.clean_path(path), branch)
        if after is None:
            return Watch.from_now(endpoint, path, timeout)
        return Watch(endpoint, path, str(after), timeout)

    def _merge(self, route: str, *, path: str, **members: object) -> int:
        write_order.wait_under(self.endpoint.url, keys.clean_path(path))
        with _typed_conflicts():
            return self._change(route, path=path, **members)


@contextmanager
def _typed_conflicts() -> Iterator[None]:
    try:
        yield
    except ConflictError as error:
        found = msgspec.convert(error.conflicts, list[Conflict])
        error.conflicts = [replace(one, regions=slices_of(one.regions)) for one in found]
        raise
