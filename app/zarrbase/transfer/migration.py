"""Migrates Zarr v2 to v3 in place, in a local folder or in the catalog."""

import json
import os
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from zarrbase.client.notebooks import progress as bars
from zarrbase.client.store.store import Store, from_url
from zarrbase.client.transport import folders
from zarrbase.client.transport.event_loops import run
from zarrbase.client.transport.server_transaction import ServerTransaction
from zarrbase.errors import InvalidError, NoNodeError
from zarrbase.formats import keys
from zarrbase.formats.metadata import consolidated
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.folder_writer import Folder
from zarrbase.transfer.ingest.uploader import Uploader
from zarrbase.transfer.report import Progress, Report, meter
from zarrbase.transfer.sources import zarr_scan
from zarrbase.transfer.sources.catalog_folder import Remote, endpoint_of
from zarrbase.transfer.sources.files import Directory
from zarrbase.transfer.trees import Listing, Tree
from zarrbase.transfer.v2_to_v3 import conversion
from zarrbase.transfer.v2_to_v3.array_plans import Options
from zarrbase.transfer.v2_to_v3.conversion import Conversion

_REFUSED = "nothing was migrated; --partial would migrate the rest"


def migrate(
    target: Store | str | os.PathLike[str],
    *,
    rewrite: bool = False,
    variable_strings: bool = False,
    check_all: bool = False,
    partial: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Convert the Zarr v2 arrays and groups under `target` to v3 in place, and return a `Report`.

    If `target` is a local folder, each node gets a `zarr.json` beside its v2 files, which stay, and
    no server is needed. If it is a writable Store, the v2 metadata is replaced in one revision. The
    existing chunks are kept wherever v3 can describe them. Before anything is written, eight chunks
    of each array are decoded both as v2 and as v3, and must be equal bit for bit. `check_all=True`
    compares every chunk. The report's `plans` say what is done with each array.

    `rewrite=True` allows new chunks to be written where v3 cannot describe the old ones; otherwise
    such an array is refused. `variable_strings=True` rewrites fixed-length strings as
    variable-length ones, which more readers support. A node that already has v3 metadata is
    skipped, unless `overwrite=True`. `dry_run=True` plans and checks, but writes nothing.
    `progress` is called with the bytes of rewritten chunks done so far and the total.

    Raises `IncompleteError` if an array is refused; its `report` gives the reasons. Nothing has
    changed then, unless `partial=True`, which migrates the other nodes first. Raises `InvalidError`
    if the folder is missing, has no Zarr nodes or cannot be written. For a Store, raises
    `NoNodeError` if its path has no nodes, and `ConflictError` if another writer made a conflicting
    change during the migration.
    """
    options = Options(rewrite, variable_strings, check_all)
    with bars.of_bytes("Migrating", progress) as shown:
        job = _Migration(options, partial, overwrite, dry_run, shown)
        if isinstance(target := from_url(target), Store):
            job.in_catalog(target)
        else:
            job.in_folder(os.fspath(target))
    return job.report.whole("some nodes stay v2" if partial else _REFUSED)


@dataclass(frozen=True, slots=True)
class _Migration:
    options: Options
    partial: bool
    overwrite: bool
    dry_run: bool
    progress: Progress | None
    report: Report = field(default_factory=Report)

    def in_folder(self, location: str) -> None:
        if not (root := Path(location).expanduser()).is_dir():
            raise InvalidError(
                f"{location} is not a folder; use --in-catalog, or for a zip file `import --to-v3`"
            )
        files = Directory(str(root.absolute()))
        scanned = Report()
        with closing(Listing(files, files.walk(scanned))) as listing:
            tree = zarr_scan.scan(files, listing, scanned)
            self.report.left_out += scanned.left_out
            # Keep only the notes about repairs, which are recognized by their first words.
            kept = ("set", "made") if self.overwrite else ("set", "made", zarr_scan.TWO_SHAPES)
            self.report.notes += [note for note in scanned.notes if note.reason.startswith(kept)]
            if (made := self._plan(tree)) is None:
                return
            stale = made.stale(tree)
        folder, advance = Folder(root), meter(self.progress, self.report.bytes)
        try:
            for _, error in folder.write_values(made.new_values(), advance, replace=True):
                raise error
            for key in stale:
                (root / key).unlink()
            everything = tree.documents | made.documents
            above = {
                keys.join(p, keys.ZARR_JSON) for k in made.documents for p in keys.ancestors_of(k)
            }
            listings = {key for key in above & everything.keys() if everything[key].consolidated}
            # A group is written after its members, so that it never hides one that is still v2.
            for key in sorted(made.documents.keys() | listings, key=keys.parent_of, reverse=True):
                folder.write(key, [_text(everything[key], everything).encode()], replace=True)
        except OSError as error:
            raise InvalidError(f"cannot write {error.filename}: {error.strerror}") from None

    def in_catalog(self, store: Store) -> None:
        staging = run(
            ServerTransaction.begin(endpoint_of(store), store.path, "Migrated to Zarr v3")
        )
        try:
            remote = Remote(staging.base, store.path)
            with closing(Listing(remote, remote.values())) as listing:
                names = [v.key for v in listing if keys.name_of(v.key) in keys.DOCUMENT_NAMES]
                tree = zarr_scan.scan_catalog(remote.documents(names), listing, self.report)
                groups = [key for key in names if keys.name_of(key) == keys.ZGROUP]
                for key in remote.consolidated(groups):
                    tree.documents[key] = replace(tree.documents[key], consolidated=True)
                if not tree.documents:
                    raise NoNodeError(f"there is no array or group at or under {store.path!r}")
                if (made := self._plan(tree)) is not None:
                    self._store(staging, remote, tree, made)
                    self.report.revision = run(staging.commit())
        finally:
            run(staging.abort())

    def _plan(self, tree: Tree) -> Conversion | None:
        """Plan the conversion and fill in the report. Return None if nothing is to be written."""
        report = self.report
        made = conversion.convert(tree, self.options, report, self.overwrite)
        sizes = [value.size for value in made.new_values()]
        report.nodes, report.keys = len(made.documents), len(made.documents) + len(sizes)
        report.bytes = sum(sizes)
        is_refused = report.left_out and not self.partial
        return None if self.dry_run or is_refused or not made.documents else made

    def _store(
        self, staging: ServerTransaction, remote: Remote, tree: Tree, made: Conversion
    ) -> None:
        uploader = Uploader(staging.within, remote.path)
        # Deleting a rewritten array first makes the commit fail if anyone has written to it since.
        for path in made.rewritten:
            run(folders.delete(staging.within, keys.join(remote.path, path)))
        inside = (v for v in tree.values() if made.owners.of(v.key) is not None)
        kept = (v for v in inside if not made.is_replaced(v.key))
        uploader.values(kept if made.rewritten else (), lambda _: None)
        uploader.values(made.new_values(), meter(self.progress, self.report.bytes))
        outdated = sorted(filter(made.is_outdated, tree.documents))
        # Linked nodes keep their provenance. That of `.zattrs` wins, as it covers the attributes.
        found = sorted(
            remote.provenances(outdated).items(), key=lambda item: item[0].endswith(keys.ZATTRS)
        )
        uploader.delete(outdated)
        uploader.documents(
            made.documents, {keys.join(keys.parent_of(k), keys.ZARR_JSON): p for k, p in found}
        )


def _text(document: Document, everything: dict[str, Document]) -> str:
    """Return a document's JSON, with fresh consolidated metadata if the group had any."""
    if not document.consolidated:
        return json.dumps(document.content, indent=2)
    prefix = keys.prefix_of(keys.parent_of(document.key))
    members = [
        consolidated.Member(key[len(prefix) :], member.kind, member.text)
        for key, member in sorted(everything.items())
        if key.startswith(prefix)
    ]
    inline = consolidated.inline(members)
    return consolidated.attach(document.text, inline) if inline else document.text
