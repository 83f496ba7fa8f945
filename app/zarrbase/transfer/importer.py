"""Imports Zarr stores, HDF5 files and netCDF files into the catalog, as one atomic revision."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass
from pathlib import Path

from zarrbase.client.store.store import Store
from zarrbase.client.transport import folders, typed_requests
from zarrbase.client.transport.event_loops import run
from zarrbase.client.transport.server_transaction import ServerTransaction
from zarrbase.errors import AccessError, ConflictError, InvalidError
from zarrbase.formats import checksums, keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.merges import fingerprint
from zarrbase.transfer.ingest import array_checks, updates
from zarrbase.transfer.ingest.updates import Update
from zarrbase.transfer.ingest.uploader import Uploader
from zarrbase.transfer.report import Progress, Report, meter
from zarrbase.transfer.sources import file_tree, zarr_scan
from zarrbase.transfer.sources.catalog_folder import Remote, endpoint_of
from zarrbase.transfer.sources.files import Directory, open_files
from zarrbase.transfer.trees import Listing, Tree, Value
from zarrbase.transfer.v2_to_v3 import conversion
from zarrbase.transfer.v2_to_v3.array_plans import Options


def import_data(
    source: str | os.PathLike[str],
    store: Store,
    *,
    link: bool = False,
    to_v3: bool = False,
    rewrite: bool = False,
    variable_strings: bool = False,
    check_all: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    message: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Import Zarr stores, an HDF5 file or a netCDF file at a Store's path, and return a `Report`.

    `source` is a Zarr v2 or v3 folder, a folder of several stores, a zip file, an `s3://`, `gs://`
    or `az://` URL, or an HDF5 or netCDF file. Those last two become Zarr v3, and need
    `zarrbase[hdf5]`. `store` must be writable, and not part of a transaction.

    The import is one revision, so nothing is visible until all of it is. If it is interrupted, the
    same call resumes it, within 7 days and if the source has not changed. Where the path already
    has data, new nodes are added and identical ones are skipped. `overwrite=True` instead moves
    everything at the path to the trash first.

    `link=True` stores only the metadata of a folder, and the server reads the chunks from the
    linked files. It needs the `admin` role on `/`, and the folder must be under one of the server's
    `--link-root` folders. Repeat the call to pick up changes to the files.

    `to_v3=True` converts Zarr v2 nodes to v3. `rewrite`, `variable_strings` and `check_all` require
    it, and have the same meaning as in `migrate`. `dry_run=True` checks and reports, but stores
    nothing. `message` is recorded in the history. `progress` is called with the bytes done so far
    and the total.

    Raises `InvalidError` if the source cannot be read or has no array or group, and `ConflictError`
    if the path holds different data. In both cases nothing is stored. If only some of the data
    cannot be imported, the rest is stored, and then `IncompleteError` is raised, whose `report`
    lists what was left out.
    """
    options, report = Options(rewrite, variable_strings, check_all), Report()
    if any(astuple(options)) and not to_v3:
        raise InvalidError("--rewrite, --variable-strings and --check-all require --to-v3")
    endpoint, path = endpoint_of(store), store.path
    _check_not_in_array(store)
    with ExitStack() as exits:
        tree, location = _read(os.fspath(source), link, report, exits)
        array_checks.mend(tree, report)
        if to_v3:
            tree = conversion.convert(tree, options, report).applied_to(tree)
        tree = array_checks.checked(tree, report)
        report.nodes, report.keys = len(tree.kinds()), len(tree.documents)
        for value in tree.values():
            report.keys, report.bytes = report.keys + 1, report.bytes + value.size
        advance = meter(progress, report.bytes)
        job = _Import(tree, path, location if link else None, overwrite, report, advance)
        if dry_run:
            job.plan(Remote(endpoint.within("as_of", run(folders.pin(endpoint, path, None))), path))
            return report.whole("the import would leave data out")
        name = fingerprint([tree.fingerprint, location, link, to_v3, overwrite, astuple(options)])
        summary = message or f"{'Linked' if link else 'Imported'} from {location}"
        summary = summary.encode(errors="replace").decode()
        job.run(run(ServerTransaction.begin(endpoint, path, summary, f"import {name}")))
    return report.whole("the import left data out, and stored the rest")


def _read(source: str, link: bool, report: Report, exits: ExitStack) -> tuple[Tree, str]:
    if (files := open_files(source)) is not None:
        exits.enter_context(closing(files))
    if link and not isinstance(files, Directory):
        raise InvalidError(f"only a folder can be linked, and {source} is not a folder")
    if files is None:
        file = Path(source.removeprefix("file://")).expanduser().absolute()
        return file_tree.read_file(file, report, exits), str(file)
    listing = exits.enter_context(closing(Listing(files, files.walk(report))))
    return zarr_scan.scan(files, listing, report), files.location


def _check_not_in_array(store: Store) -> None:
    """Raise InvalidError if the Store's path is inside an array."""
    for path in reversed(keys.ancestors_of(store.path)):
        try:
            found = run(typed_requests.load_many(store.endpoint, nodes.document_keys(path)[:2]))
        except AccessError:
            return  # The remaining ancestors are above the folder shared with this user.
        if any("shape" in document for document in found.values()):
            raise InvalidError(f"{store.path} lies inside the array {path or '/'}")


def _linked_etag(value: Value) -> str:
    return checksums.etag_of(checksums.of_link(os.path.realpath(value.name), value.stamp))


@dataclass(frozen=True, slots=True)
class _Import:
    tree: Tree
    path: str
    link: str | None
    overwrite: bool
    report: Report
    advance: Callable[[int], None]

    def plan(self, remote: Remote) -> Update:
        if self.overwrite and (old := run(folders.usage(remote.endpoint, self.path))).keys:
            undo = f"`zarrbase restore --as-of {dict(remote.endpoint.scope)['as_of']}` undoes that"
            self.report.note(self.path, f"replaced, with all its {old.keys:,} keys; {undo}")
        if self.overwrite or next(remote.listed(), None) is None:
            return updates.whole(self.tree, self.link)
        return updates.reconcile(self.tree, remote, self.link, self.report)

    def run(self, staging: ServerTransaction) -> None:
        """Upload the changes and commit them, or abort if there are none.

        Any failure other than a conflict leaves the transaction open, for the next run to resume.
        """
        try:
            update = self.plan(Remote(staging.base, self.path))
            if self._send(staging, update):
                self.report.revision = run(staging.commit())
        except ConflictError:
            run(staging.abort())
            raise
        if self.report.revision is None:
            run(staging.abort())

    def _send(self, staging: ServerTransaction, update: Update) -> bool:
        """Upload what the transaction still lacks, and return whether the catalog would change."""
        remote, report = Remote(staging.within, self.path), self.report
        uploader = Uploader(staging.within, self.path, link=self.link is not None)
        if self.overwrite and any(item.revision for item in remote.listed()):
            run(folders.delete(staging.within, self.path))
        gone, expected = list(update.deleted), len(self.tree.documents)

        def wanted() -> Iterator[Value]:
            nonlocal expected
            for key, value, item in updates.paired(self.tree.values(), remote.listed()):
                expected += value is not None
                is_link = item is not None and item.linked and self.link is not None
                if key in update.cleared and value:
                    report.unchanged += 1
                    self.advance(value.size)
                elif value and (item is None or (is_link and item.etag != _linked_etag(value))):
                    yield value
                elif value:
                    report.unchanged += bool(item and item.revision)
                    self.advance(value.size)
                elif is_link and update.may_delete(key):
                    gone.append(key)

        uploader.values(wanted(), self.advance)
        uploader.delete(gone)
        uploader.documents(update.documents, {k: p.text for k, p in update.provenances.items()})
        report.unchanged += len(self.tree.documents) - len(update.documents)
        if self.overwrite and run(folders.usage(staging.within, self.path)).keys != expected:
            raise ConflictError("another run of this import ran at the same time; run it again")
        return bool(gone) or report.unchanged < report.keys
