"""Imports Zarr stores and data files into the catalog, by copying or linking them."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import astuple, replace

from zarrbase.client.notebooks import progress as bars
from zarrbase.client.store.store import Store, from_url
from zarrbase.errors import AccessError, ConflictError, InvalidError
from zarrbase.formats import keys
from zarrbase.transfer.data_files import tree as file_tree
from zarrbase.transfer.data_files.access import DataFile, FileRanges
from zarrbase.transfer.ingest import array_checks
from zarrbase.transfer.ingest.job import Job, store_tree
from zarrbase.transfer.report import Progress, Report, meter
from zarrbase.transfer.sources import collections, kerchunk, zarr_scan
from zarrbase.transfer.sources.files import Files, Zip, open_files
from zarrbase.transfer.trees import Listing, Tree
from zarrbase.transfer.v2_to_v3 import conversion
from zarrbase.transfer.v2_to_v3.array_plans import Options

type Place = str | os.PathLike[str]
type Sources = Mapping[str, str | DataFile]  # Locations or files, by their relative names.


def import_data(
    source: Place | Iterable[Place],
    store: Store | str,
    *,
    link: bool = False,
    concat: str | None = None,
    checksums: bool = True,
    to_v3: bool = False,
    rewrite: bool = False,
    variable_strings: bool = False,
    check_all: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    message: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Import Zarr stores or data files at a Store's path, and return a `Report`.

    `source` is a path or an `s3://`, `gs://` or `az://` URL. It names a Zarr v2 or v3 folder, a
    folder of several stores, a zip file, kerchunk's references, or an HDF5, netCDF or TIFF file.
    Those last three become Zarr v3, and need `zarrbase[hdf5]` or `zarrbase[tiff]`. `store` must be
    writable, and not part of a transaction.

    The import is one revision, so nothing is visible until all of it is. If it is interrupted, the
    same call resumes it, within 7 days and if the source has not changed. Where the path already
    has data, new nodes are added and identical ones are skipped. `overwrite=True` instead moves
    everything at the path to the trash first.

    `source` may also be a folder of data files, a glob pattern or a list. Each file is then
    imported by itself, under its own name, and one that fails does not stop the rest. With
    `concat`, which names a dimension, the files are instead joined along it into one dataset.
    Repeating that call adds the files that are new.

    `link=True` stores the metadata, and the server reads the chunks from the files, which must be
    under one of its link roots. It needs `admin` on the root, or a grant from `allow_linking`.
    Repeat the call to pick up changes to the files. The server reads each local file once, for
    checksums. `checksums=False` saves that, but then even a `chmod` counts as a change.

    `to_v3=True` converts Zarr v2 nodes to v3. `rewrite`, `variable_strings` and `check_all` require
    it, and have the same meaning as in `migrate`. `dry_run=True` checks and reports, but stores
    nothing. `message` is recorded in the history. `progress` is called with the bytes done so far
    and the total, in place of the progress bar.

    Raises `InvalidError` if the source cannot be read or joined, or has no array or group, and
    `ConflictError` if the path holds different data. In both cases nothing is stored. If only some
    of the data cannot be imported, the rest is stored, and then `IncompleteError` is raised, whose
    `report` lists what was left out.
    """
    options, report = Options(rewrite, variable_strings, check_all), Report()
    if any(astuple(options)) and not to_v3:
        raise InvalidError("--rewrite, --variable-strings and --check-all require --to-v3")
    if not checksums and not link:
        raise InvalidError("--no-checksums requires --link")
    path = getattr(target := from_url(store), "path", "")
    with bars.of_bytes("Linking" if link else "Importing", progress) as shown:
        job = Job(target, path, link, checksums, overwrite, dry_run, message, shown)
        job.check_place()
        importer = _Importer(options if to_v3 else None, concat)
        if not isinstance(source, str | os.PathLike):
            importer.several(
                job, collections.by_name([*map(collections.location_of, source)]), report
            )
        elif collections.is_pattern(location := collections.location_of(source)):
            importer.several(job, collections.matches(location, report), report)
        else:
            importer.one(job, location, report)
    if dry_run:
        return report.whole("the import would leave data out")
    return report.whole("the import left data out, and stored the rest")


class _Importer:
    def __init__(self, to_v3: Options | None, concat: str | None) -> None:
        self._to_v3, self._concat, self._ranges = to_v3, concat, FileRanges()
        self._taken: set[str] = set()  # The files that were imported as parts of others.

    def one(self, job: Job, source: str | DataFile, report: Report) -> None:
        """Import a file or a folder."""
        opened = open_files(source, self._ranges) if isinstance(source, str) else source
        with ExitStack() as exits:
            if isinstance(opened, Files):
                exits.enter_context(closing(opened))
                self._folder(job, opened, report, exits)
            elif self._concat is not None:
                self.several(job, {opened.name: opened}, report)
            elif kerchunk.is_json(opened):
                self._folder(job, kerchunk.Json(opened), report, exits)
            else:
                tree = file_tree.read_file(opened, job.link, report, exits)
                self._store(job, tree, opened.location, report)
                self._taken |= tree.parts

    def several(self, job: Job, sources: Sources, report: Report) -> None:
        """Join files into one dataset, or import each at its own path."""
        if self._concat is not None:
            from zarrbase.transfer.concat.job import concatenate

            files = [self._ranges.file(s) if isinstance(s, str) else s for s in sources.values()]
            concatenate(job, files, self._concat, report)
            return
        sizes = {name: self._size(source) for name, source in sources.items()}
        advance, has_begun = meter(job.progress, sum(sizes.values())), False
        for name, source in sources.items():
            own = Report()
            try:
                if (source if isinstance(source, str) else source.location) in self._taken:
                    own.note("", "skipped: it is a part of an image that has been imported")
                else:
                    path = keys.clean_path(keys.join(job.path, name))
                    self.one(replace(job, path=path, progress=None), source, own)
                has_begun = True
            except (InvalidError, ConflictError, AccessError) as error:
                if isinstance(error, AccessError) and not has_begun:
                    raise  # Every other file would be refused too.
                own = Report()
                own.leave_out("", str(error))
            report.add(own, name)
            advance(sizes[name])

    def _folder(self, job: Job, files: Files, report: Report, exits: ExitStack) -> None:
        if isinstance(files, Zip) and (job.link or self._concat is not None):
            raise InvalidError(f"{files.location} is a zip file; unpack it first")
        listing = exits.enter_context(closing(Listing(files, files.walk(report))))
        if not any(keys.name_of(value.key) in keys.DOCUMENT_NAMES for value in listing):
            if kerchunk.is_parquet(listing):
                return self._folder(job, kerchunk.Parquet(files, listing, report), report, exits)
            if not isinstance(files, Zip | kerchunk.References):
                found = collections.data_files_in(files, listing, self._ranges, own := Report())
                if found:
                    report.add(own, "")
                    return self.several(job, found, report)
        if self._concat is not None:
            raise InvalidError(
                f"{files.location} is not a folder of HDF5, netCDF or TIFF files, which --concat "
                "joins; if it has some, name them with a pattern such as '*.nc'"
            )
        return self._store(job, zarr_scan.scan(files, listing, report), files.location, report)

    def _store(self, job: Job, tree: Tree, location: str, report: Report) -> None:
        array_checks.mend(tree, report)
        if self._to_v3:
            tree = conversion.convert(tree, self._to_v3, report).applied_to(tree)
            tree.fingerprint += str(astuple(self._to_v3))
        store_tree(job, array_checks.checked(tree, report), location, report)

    def _size(self, source: str | DataFile) -> int:
        try:
            return (self._ranges.file(source) if isinstance(source, str) else source).size
        except InvalidError:
            return 0
