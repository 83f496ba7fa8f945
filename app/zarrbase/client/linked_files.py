"""The methods of `Catalog` that manage linked files. See docs/linking.md."""

import os

import msgspec

from zarrbase.client.notebooks import progress
from zarrbase.client.requests import Requests
from zarrbase.client.transport import http
from zarrbase.client.transport.event_loops import run
from zarrbase.errors import CorruptionError
from zarrbase.formats import keys, labels
from zarrbase.formats.wire.accounts import LinkGrant
from zarrbase.formats.wire.reports import Linked, Materialized, Repointed

type Place = str | os.PathLike[str]


class LinkedFiles(Requests):
    """The base class of `Catalog` that manages the files which `import_data` has linked."""

    def linked(self, path: str = "", *, branch: str | None = None) -> list[Linked]:
        """Say how much of `path` is linked, and from where. There is an item for each link root."""
        found = run(http.get(self._on(path, branch), "/linked", path=keys.clean_path(path)))
        return msgspec.convert(found["items"], list[Linked])

    def materialize(self, path: str) -> Materialized:
        """Copy the linked data under `path` to the catalog's storage, so that the files can go.

        This covers the history, tags and branches of `path` too. No value changes, so no revision
        is made, and an interrupted call can be repeated. Needs `write` on `path`.

        If a file has changed or is missing, all else is copied. Then `CorruptionError` is raised,
        unless only past versions are affected; those are listed in the result's `problems`.
        """
        total = Materialized(next="")
        with progress.of_bytes("Materializing") as shown:
            size = sum(item.bytes for item in self.linked(path)) if shown else 0
            while total.next is not None:
                done = self._post("/materialize", Materialized, path=path, after=total.next)
                sums = total.values + done.values, total.bytes + done.bytes
                total = Materialized(*sums, total.problems + done.problems, done.next)
                if shown:
                    shown(total.bytes, max(size, total.bytes))
        if lost := [problem for problem in total.problems if problem.state != "past"]:
            raise CorruptionError(
                f"{labels.counted(len(lost), 'key')} could not be copied, and the rest were. "
                f"{lost[0].message}"
            )
        return total

    def repoint(self, old: Place, new: Place) -> Repointed:
        """Follow the linked files that have moved from the folder `old` to the folder `new`.

        Either may be a bucket's prefix, and `new` must be under a link root. Every version is
        repointed. A file that is not found under `new` stays as it was, and is named in the result.
        Needs `admin` on the root. Raises `InvalidError` if no linked file is under `old`.
        """
        return self._post("/repoint", Repointed, old=os.fspath(old), new=os.fspath(new))

    def link_grants(self) -> list[LinkGrant]:
        """List your link grants and those of your teams, or all if you are `admin` on the root."""
        return self._items("/link-grants", list[LinkGrant])

    def allow_linking(self, holder: str, root: Place, path: str) -> None:
        """Let a user or a team link the files under `root` into `path`. Needs `admin` on the root.

        `root` is a link root of the server, or a folder in one. The holder can then read every file
        under it that the server can. They need `write` on `path` as well.
        """
        self._post("/link-grants", LinkGrant, holder=holder, root=os.fspath(root), path=path)

    def deny_linking(self, holder: str, root: Place, path: str) -> None:
        """Undo `allow_linking`. What has been linked stays. Raises `NotFoundError`."""
        given = {"holder": holder, "root": os.fspath(root), "path": keys.clean_path(path)}
        self._ask("DELETE", "/link-grants", **given)
