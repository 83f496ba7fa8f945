"""Joins files into one dataset in the catalog, or adds the new ones to it, as one revision."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import reduce

from zarrbase.client.store.store import Store
from zarrbase.client.transport import folders
from zarrbase.client.transport.event_loops import each_blocking, run
from zarrbase.client.transport.server_transaction import ServerTransaction
from zarrbase.errors import ExistsError, InvalidError
from zarrbase.formats import keys, locations
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.merges import fingerprint
from zarrbase.formats.wire import batch
from zarrbase.transfer.concat import manifest, pieces
from zarrbase.transfer.concat.dataset import Plan, Planner
from zarrbase.transfer.concat.manifest import Manifest
from zarrbase.transfer.concat.pieces import Piece, Scanner
from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.ingest.job import Job
from zarrbase.transfer.report import Report, meter
from zarrbase.transfer.sources.catalog_folder import Remote
from zarrbase.transfer.trees import Value


def concatenate(job: Job, files: Sequence[DataFile], dimension: str, report: Report) -> None:
    """Join the files along a dimension at the job's path, and fill in the report."""
    files = list({file.location: file for file in files}.values())
    if job.dry_run:
        _Concatenation(job, job.present(), dimension, report).run(files, None)
        return
    location = reduce(locations.common_folder, (file.location for file in files))
    source = fingerprint([dimension, [(file.location, file.stamp) for file in files]])
    with job.transaction(location, source) as staging:
        try:
            _Concatenation(job, Remote(staging.base, job.path), dimension, report).run(
                files, staging
            )
        except InvalidError:
            run(staging.abort())  # These files will never do, so there is nothing to resume.
            raise
        if report.revision is None:
            run(staging.abort())


class _Concatenation:
    def __init__(self, job: Job, remote: Remote, dimension: str, report: Report) -> None:
        self._job, self._remote, self._report = job, remote, report
        job.note_overwrite(remote, report)
        self._documents = {} if job.overwrite else self._read_documents()
        self._key, self._manifest = self._read_manifest(dimension)

    def run(self, files: Sequence[DataFile], staging: ServerTransaction | None) -> None:
        job, report, before = self._job, self._report, self._manifest
        known = {(entry.place, entry.version) for entry in before.files}
        known.update(part for entry in before.files for part in entry.parts.items())
        places = {manifest.place_of(file): file for file in files}
        named = {place: file.location for place, file in places.items()}
        new = [
            f for place, f in places.items() if (place, locations.version_in(f.stamp)) not in known
        ]
        if len(new) < len(files):
            count = f"{len(files) - len(new):,} of the {len(files):,} files"
            report.note("", f"{count} had been joined before")
        if not new:
            return
        with closing(Scanner(before.dimension, job.link)) as scanner:
            found = list(self._scanned(scanner, new))
            planner = Planner(self._stored(), self._documents, before, job.link, report)
            plan = planner.plan(found, named)
            report.nodes, sizes = len(plan.documents), plan.sizes()
            report.keys, report.bytes = report.nodes + len(sizes), sum(sizes)
            if staging:
                self._send(plan, staging)
                report.revision = run(staging.commit())

    def _scanned(self, scanner: Scanner, files: list[DataFile]) -> Iterator[Piece]:
        """Yield the files' pieces. An image that spans several files has only one."""
        stored, taken = {entry.place for entry in self._manifest.files}, set[str]()
        for file in (file for file in files if file.location not in taken):
            piece = scanner.scan(file)
            others = piece.other_files
            taken.update(other.location for other in others)
            first = next((other for other in others if manifest.place_of(other) in stored), None)
            yield scanner.scan(first) if first else piece

    def _send(self, plan: Plan, staging: ServerTransaction) -> None:
        job, uploader = self._job, self._job.uploader(staging)
        job.clear(staging)
        for array in plan.joined:
            if (old := self._documents.get(array.path)) and not array.keeps_chunks_of(old):
                run(folders.delete(staging.within, keys.join(job.path, array.path)))
            uploader.delete(array.stale())
            uploader.copy(array.copies())
        advance = meter(job.progress, self._report.bytes)
        # A new dataset resumes after what an interrupted run has stored.
        staged = () if self._manifest.files else Remote(staging.within, job.path).listed()
        done = {item.key for item in staged if not item.revision}

        def wanted() -> Iterator[Value]:
            for value in plan.values():
                if value.key in done:
                    advance(value.size)
                else:
                    yield value

        uploader.values(wanted(), advance)
        home = min(plan.joined, key=lambda a: keys.name_of(a.path) != plan.manifest.dimension)
        uploader.data(self._key or keys.join(home.path, manifest.NAME), plan.manifest.encode())
        uploader.documents(plan.documents, {})

    def _stored(self) -> Piece:
        before, endpoint = self._manifest, self._remote.endpoint
        store = Store.at(
            self._job.store.endpoint, self._job.path, as_of=int(dict(endpoint.scope)["as_of"])
        )
        piece = pieces.stored_piece(store, self._documents, before.dimension)
        if piece.length != (length := sum(entry.length for entry in before.files)):
            raise self._refusal(
                f"has been resized: {before.dimension} has the length {piece.length:,}, and its "
                f"files have {length:,}"
            )
        return piece

    def _read_documents(self) -> dict[str, Document]:
        """Return the v3 documents at the job's path by their paths, without listing any chunks."""
        found, waiting, remote = dict[str, Document](), [""], self._remote
        while waiting:
            level = remote.documents([keys.join(path, keys.ZARR_JSON) for path in waiting])
            found |= {keys.parent_of(key): document for key, document in level.items()}
            groups = [keys.parent_of(key) for key, d in level.items() if d.kind == "group"]
            waiting = [keys.join(path, name) for path in groups for name in self._folders_in(path)]
        if not found and not run(folders.is_empty(remote.endpoint, remote.path)):
            raise self._refusal("holds other data")
        return found

    def _folders_in(self, path: str) -> list[str]:
        remote = self._remote
        pages = folders.pages(remote.endpoint, "/children", path=keys.join(remote.path, path))
        return [item["name"] for item in each_blocking(pages) if item["type"] == "folder"]

    def _read_manifest(self, dimension: str) -> tuple[str | None, Manifest]:
        arrays = [path for path, document in self._documents.items() if document.kind == "array"]
        if not arrays:
            return None, Manifest(dimension)
        names = [keys.join(path, manifest.NAME) for path in arrays]
        fetched = self._remote.fetch([batch.Read(keys.join(self._job.path, n)) for n in names])
        for name, got in zip(names, fetched, strict=True):
            if got:
                if (found := Manifest.parse(name, got.data.tobytes())).dimension != dimension:
                    raise self._refusal(f"is joined along {found.dimension}")
                return name, found
        raise self._refusal("holds data that was not imported with --concat")

    def _refusal(self, reason: str) -> ExistsError:
        return ExistsError(
            f"{self._job.path or '/'} {reason}. Nothing was stored. Choose another path, or "
            "replace all of it with --overwrite"
        )
