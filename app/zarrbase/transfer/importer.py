"""`import`: a source becomes one revision, or none."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import astuple
from pathlib import Path

from zarrbase.client.store.store import Store
from zarrbase.client.transport import folders, typed_requests
from zarrbase.client.transport.event_loops import run
from zarrbase.client.transport.server_transaction import Staging
from zarrbase.errors import AccessError, ConflictError, InvalidError
from zarrbase.formats import checksums, keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.merges import fingerprint
from zarrbase.transfer.ingest import array_checks, updates
from zarrbase.transfer.ingest.updates import Update
from zarrbase.transfer.ingest.uploader import Uploader
from zarrbase.transfer.report import Progress, Report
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
    """Bring Zarr stores, an HDF5 file or a netCDF file in at a Store's path. See docs/transfer.md.

    If it is cut short, nothing is published, and the same call goes on where it stopped. Raises
    ConflictError if the path holds other data, and IncompleteError, after storing the rest, if any
    data was left out.
    """
    options, report = Options(rewrite, variable_strings, check_all), Report()
    if any(astuple(options)) and not to_v3:
        raise InvalidError("--rewrite, --variable-strings and --check-all go with --to-v3")
    endpoint, path = endpoint_of(store), store.path
    _check_place(store)
    with ExitStack() as exits:
        tree, location = _read(os.fspath(source), link, report, exits)
        array_checks.mend(tree, report)
        if to_v3:
            tree = conversion.convert(tree, options, report).applied_to(tree)
        tree = array_checks.checked(tree, report)
        report.nodes, report.keys = len(tree.kinds()), len(tree.documents)
        for value in tree.values():
            report.keys, report.bytes = report.keys + 1, report.bytes + value.size
        job = _Import(tree, path, location if link else None, overwrite, report, progress)
        if dry_run:
            job.plan(Remote(endpoint.within("as_of", run(folders.pin(endpoint, path, None))), path))
            return report.whole("the import would leave data out")
        name = fingerprint([tree.fingerprint, location, link, to_v3, overwrite, astuple(options)])
        said = message or f"{'Linked' if link else 'Imported'} from {location}"
        job.run(
            run(
                Staging.begin(
                    endpoint, path, said.encode(errors="replace").decode(), f"import {name}"
                )
            )
        )
    return report.whole("the import left data out, and stored the rest")


def _read(source: str, link: bool, report: Report, exits: ExitStack) -> tuple[Tree, str]:
    if (files := open_files(source)) is not None:
        exits.enter_context(closing(files))
    if link and not isinstance(files, Directory):
        raise InvalidError(f"only a folder can be linked, and {source} is none")
    if files is None:
        file = Path(source.removeprefix("file://")).expanduser().absolute()
        return file_tree.read_file(file, report, exits), str(file)
    listing = exits.enter_context(closing(Listing(files, files.walk(report))))
    return zarr_scan.survey(files, listing, report), files.location


def _check_place(store: Store) -> None:
    for path in reversed(keys.ancestors_of(store.path)):
        try:
            found = run(typed_requests.load_many(store.endpoint, nodes.document_keys(path)[:2]))
        except AccessError:
            return  # The rest lies above the folder that is shared with this user.
        if any("shape" in document for document in found.values()):
            raise InvalidError(f"{store.path} lies inside the array {path or '/'}")


def _etag_of_link(value: Value) -> str:
    return checksums.etag_of(checksums.of_link(os.path.realpath(value.name), value.stamp))


class _Import:
    def __init__(
        self,
        tree: Tree,
        path: str,
        link: str | None,
        overwrite: bool,
        report: Report,
        progress: Progress | None,
    ) -> None:
        self._tree, self._path, self._link, self._overwrite = tree, path, link, overwrite
        self._report, self._progress, self._done = report, progress, 0

    def plan(self, there: Remote) -> Update:
        if self._overwrite and (old := run(folders.usage(there.endpoint, self._path))).keys:
            undo = f"`zarrbase restore --as-of {dict(there.endpoint.scope)['as_of']}` undoes that"
            self._report.note(self._path, f"replaced, with all its {old.keys:,} keys; {undo}")
        if self._overwrite or next(there.listed(), None) is None:
            return updates.whole(self._tree, self._link)
        return updates.reconcile(self._tree, there, self._link, self._report)

    def run(self, staging: Staging) -> None:
        """Any failure but a conflict leaves the transaction open, for the next run to resume."""
        try:
            update = self.plan(Remote(staging.base, self._path))
            if self._send(staging, update):
                self._report.revision = run(staging.commit())
        except ConflictError:
            run(staging.abort())
            raise
        if self._report.revision is None:
            run(staging.abort())

    def _send(self, staging: Staging, update: Update) -> bool:
        """Returns whether the catalog would change."""
        there, report = Remote(staging.within, self._path), self._report
        uploader = Uploader(staging.within, self._path, link=self._link is not None)
        if self._overwrite and any(item.revision for item in there.listed()):
            run(folders.delete(staging.within, self._path))
        gone, expected = list(update.deleted), len(self._tree.documents)

        def wanted() -> Iterator[Value]:
            nonlocal expected
            for key, value, item in updates.paired(self._tree.values(), there.listed()):
                expected += value is not None
                is_link = item is not None and item.linked and self._link is not None
                if key in update.cleared and value:
                    report.unchanged += 1
                    self._advance(value.size)
                elif value and (item is None or (is_link and item.etag != _etag_of_link(value))):
                    yield value
                elif value:
                    report.unchanged += bool(item and item.revision)
                    self._advance(value.size)
                elif is_link and update.may_delete(key):
                    gone.append(key)

        uploader.values(wanted(), self._advance)
        uploader.delete(gone)
        uploader.documents(update.documents, {k: p.text for k, p in update.provenances.items()})
        report.unchanged += len(self._tree.documents) - len(update.documents)
        if self._overwrite and run(folders.usage(staging.within, self._path)).keys != expected:
            raise ConflictError("another run of this import was at work too; run it again")
        return bool(gone) or report.unchanged < report.keys

    def _advance(self, size: int) -> None:
        self._done += size
        if self._progress:
            self._progress(self._done, self._report.bytes)
