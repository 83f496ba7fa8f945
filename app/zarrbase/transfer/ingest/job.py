"""Stores a tree at a path of the catalog, as one revision that can be resumed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from zarrbase.client.store.store import Store
from zarrbase.client.transport import folders, typed_requests
from zarrbase.client.transport.event_loops import run
from zarrbase.client.transport.server_transaction import ServerTransaction
from zarrbase.errors import AccessError, ConflictError, InvalidError, SchemaError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.merges import fingerprint
from zarrbase.transfer.ingest import provenance, updates
from zarrbase.transfer.ingest.updates import Update
from zarrbase.transfer.ingest.uploader import Uploader
from zarrbase.transfer.report import Progress, Report, meter
from zarrbase.transfer.sources.catalog_folder import Remote, endpoint_of
from zarrbase.transfer.trees import Tree, Value


@dataclass(frozen=True, slots=True)
class Job:
    """Where an import goes, and how. The fields are as the arguments of `import_data`.

    `path` is the Store's, or lies under it.
    """

    store: Store
    path: str
    link: bool = False
    checksums: bool = True
    overwrite: bool = False
    dry_run: bool = False
    message: str | None = None
    progress: Progress | None = None

    def check_place(self) -> None:
        """Raise InvalidError if the Store cannot be used, or the path is inside an array."""
        endpoint = endpoint_of(self.store)
        for path in reversed(keys.ancestors_of(self.path)):
            try:
                found = run(typed_requests.load_many(endpoint, nodes.document_keys(path)[:2]))
            except AccessError, InvalidError:
                return  # The rest are above the folder that this user, or the Store's branch, has.
            if any("shape" in document for document in found.values()):
                raise InvalidError(f"{self.path} lies inside the array {path or '/'}")

    def present(self) -> Remote:
        """Return the folder as it is now."""
        endpoint = self.store.endpoint
        revision = run(folders.pin(endpoint, self.path, None))
        return Remote(endpoint.within("as_of", revision), self.path)

    @contextmanager
    def transaction(self, location: str, source: object) -> Iterator[ServerTransaction]:
        """Begin a transaction, or resume the one that an import of the same `source` left.

        It is aborted after a conflict, or if a schema refuses it. Any other failure leaves it open,
        for the next run.
        """
        name = fingerprint([source, location, self.link, self.checksums, self.overwrite])
        summary = self.message or f"{'Linked' if self.link else 'Imported'} from {location}"
        summary = summary.encode(errors="replace").decode()
        begun = ServerTransaction.begin(self.store.endpoint, self.path, summary, f"import {name}")
        staging = run(begun)
        try:
            yield staging
        except ConflictError, SchemaError:
            run(staging.abort())
            raise

    def uploader(self, staging: ServerTransaction) -> Uploader:
        return Uploader(staging.within, self.path, self.link, self.checksums)

    def note_overwrite(self, remote: Remote, report: Report) -> None:
        if self.overwrite and (old := run(folders.usage(remote.endpoint, self.path))).keys:
            undo = f"`zarrbase restore --as-of {dict(remote.endpoint.scope)['as_of']}` undoes that"
            report.note(self.path, f"replaced, with all its {old.keys:,} keys; {undo}")

    def clear(self, staging: ServerTransaction) -> None:
        """With `overwrite`, delete what the path holds, unless an earlier run has."""
        listed = Remote(staging.within, self.path).listed()
        if self.overwrite and any(item.revision for item in listed):
            run(folders.delete(staging.within, self.path))


def store_tree(job: Job, tree: Tree, location: str, report: Report) -> None:
    """Store a tree that was read from `location`, and fill in the report."""
    report.nodes, report.keys = len(tree.kinds()), len(tree.documents)
    for value in tree.values():
        report.keys, report.bytes = report.keys + 1, report.bytes + value.size
    if job.dry_run:
        _plan(job, tree, location, job.present(), report)
        return
    with job.transaction(location, tree.fingerprint) as staging:
        update = _plan(job, tree, location, Remote(staging.base, job.path), report)
        job.clear(staging)
        if _send(job, tree, staging, update, report, meter(job.progress, report.bytes)):
            report.revision = run(staging.commit())
        else:
            run(staging.abort())


def _plan(job: Job, tree: Tree, location: str, remote: Remote, report: Report) -> Update:
    job.note_overwrite(remote, report)
    link = location if job.link else None
    if job.overwrite or next(remote.listed(), None) is None:
        return updates.whole(tree, link)
    return updates.reconcile(tree, remote, link, report)


def _send(
    job: Job,
    tree: Tree,
    staging: ServerTransaction,
    update: Update,
    report: Report,
    advance: Callable[[int], None],
) -> bool:
    """Upload what the transaction still lacks, and return whether the catalog would change."""
    remote, uploader = Remote(staging.within, job.path), job.uploader(staging)
    gone, expected = list(update.deleted), len(tree.documents)

    def wanted() -> Iterator[Value]:
        nonlocal expected
        for key, value, item in updates.paired(tree.values(), remote.listed()):
            expected += value is not None
            # The server knows which links are up to date.
            is_open = item is not None and job.link and (item.linked or update.is_renewed(key))
            if key in update.cleared and value:
                report.unchanged += 1
                advance(value.size)
            elif value and (item is None or is_open):
                yield value
            elif value:
                report.unchanged += bool(item and item.revision)
                advance(value.size)
            elif is_open and update.may_delete(key):
                gone.append(key)

    same = uploader.values(wanted(), advance)
    uploader.delete(gone)
    texts = provenance.texts(update.provenances, remote)
    uploader.documents(update.documents, texts)
    report.unchanged += same + len(tree.documents) - len(update.documents)
    if job.overwrite and run(folders.usage(staging.within, job.path)).keys != expected:
        raise ConflictError("another run of this import ran at the same time; run it again")
    return bool(gone) or report.unchanged < report.keys
