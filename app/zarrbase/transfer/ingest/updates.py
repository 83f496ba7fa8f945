"""Plans an import into a path that already has data, without overwriting anyone's work."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from zarrbase.errors import ExistsError
from zarrbase.formats import keys, labels
from zarrbase.formats.checksums import Checksummer, etag_of
from zarrbase.formats.metadata import merges
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.rewrites import spelling
from zarrbase.transfer.ingest import provenance
from zarrbase.transfer.ingest.provenance import Provenance
from zarrbase.transfer.ingest.uploader import in_parallel
from zarrbase.transfer.report import Report
from zarrbase.transfer.sources.catalog_folder import Listed, Remote
from zarrbase.transfer.trees import Owners, Tree, Value, batches_of, contents_of
from zarrbase.values.typed import Attributes


@dataclass(slots=True)
class Update:
    """The changes that an import makes: the `documents` to write and the keys to be `deleted`.

    The other fields matter for `--link`. `provenances` covers every document of the source, and
    `linked` has the paths of nodes that an earlier run linked. Chunks in `cleared` stay absent, and
    nothing is deleted under the paths in `spared`. The arrays in `renewed` have chunks that an
    earlier run had to copy, and that are copied again.
    """

    documents: dict[str, Document]
    provenances: dict[str, Provenance] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)
    cleared: set[str] = field(default_factory=set)
    spared: set[str] = field(default_factory=set)
    renewed: set[str] = field(default_factory=set)

    def is_renewed(self, key: str) -> bool:
        return bool(self.renewed) and not self.renewed.isdisjoint(keys.lineage_of(key))

    def may_delete(self, key: str) -> bool:
        above = keys.lineage_of(key)
        return not self.linked.isdisjoint(above) and self.spared.isdisjoint(above)


def whole(tree: Tree, link: str | None) -> Update:
    """Return the update that writes the whole tree, for a path that is empty or is overwritten."""
    return Update(tree.documents, provenance.provenances_of(tree, link) if link else {})


def paired(
    values: Iterable[Value], listed: Iterable[Listed]
) -> Iterator[tuple[str, Value | None, Listed | None]]:
    """Yield each non-document key with its value in the source and its entry in the catalog.

    Either may be None. Both inputs must be sorted by key.
    """
    ours, theirs = iter(values), (item for item in listed if not item.is_document)
    value, item = next(ours, None), next(theirs, None)
    while value or item:
        key = min(each.key for each in (value, item) if each)
        mine = value if value and value.key == key else None
        other = item if item and item.key == key else None
        yield key, mine, other
        value, item = next(ours, None) if mine else value, next(theirs, None) if other else item


def reconcile(tree: Tree, remote: Remote, link: str | None, report: Report) -> Update:
    """Return the update that adds new nodes and brings linked ones up to date.

    Raises ExistsError if anything else in the catalog differs from the source.
    """
    names = [item.key for item in remote.listed() if item.is_document]
    old = remote.documents(names)
    before = provenance.earlier(remote, names, link) if link else {}
    update = replace(whole(tree, link), documents={}, linked=set(map(keys.parent_of, before)))
    # A file that could not be read this time must not be treated as deleted from the source.
    left_out = (note.name.strip("/") for note in report.left_out)
    update.spared = {keys.parent_of(n) if keys.is_metadata_key(n) else n for n in left_out}
    _renew(update, remote, before, tree.fingerprint)
    taken = set(map(keys.parent_of, names))
    changed = set()  # Linked arrays whose old chunks would be misread now.
    for key, new in tree.documents.items():
        path, present = keys.parent_of(key), old.get(key)
        if path in update.linked:
            merged = provenance.merged(new, old, before, report)
            is_current = present and _is_same(present, merged)
            if not is_current or before.get(key) != update.provenances[key]:
                update.documents[key] = merged
            if present and not merges.has_same_layout(present, new):
                changed.add(path)
        elif path not in taken:
            update.documents[key] = new
        elif not _is_same(present, new):
            raise _differs(remote, key)
    update.deleted = list(_outdated(tree, remote, update, names, old, before))
    changed.update(map(keys.parent_of, update.deleted))
    if before:
        pairs = paired(tree.values(), remote.listed())
        found = ((value, item is not None) for _, value, item in pairs if value)
        update.cleared = provenance.cleared(found, before, report)
    arrays = {keys.parent_of(k) for k, d in (old | tree.documents).items() if d.kind == "array"}
    kept = _compare(tree, remote, Owners(arrays), taken, update if link else None, changed)
    for path, count in kept.items():
        chunks = labels.counted(count, "chunk")
        report.note(path, f"{chunks} kept as written in the catalog, and not linked again")
    return update


def _renew(update: Update, remote: Remote, before: dict[str, Provenance], source: str) -> None:
    """Decide which arrays have copied chunks that are out of date.

    Raises ExistsError if someone has written to such an array, as their chunks look like the
    copies.
    """
    had, has = (
        {keys.parent_of(key): p for key, p in some.items() if p.source is not None}
        for some in (before, update.provenances)
    )
    outdated = {
        path
        for path in update.linked & (had.keys() | has.keys())
        if update.may_delete(path) and (path not in had or had[path].source != source)
    }
    for path, copies in provenance.copies_in(remote, outdated).items():
        if copies == (had[path].copies if path in had else 0):
            update.renewed.add(path)
        elif path in had:
            raise provenance.refusal(path, "has been written both in the catalog and in the source")
    for key, new in update.provenances.items():
        if (path := keys.parent_of(key)) in has and path in update.linked - update.renewed:
            update.provenances[key] = replace(new, copies=had[path].copies if path in had else 0)


def _outdated(
    tree: Tree,
    remote: Remote,
    update: Update,
    names: list[str],
    old: dict[str, Document],
    before: dict[str, Provenance],
) -> Iterator[str]:
    """Yield the keys of linked nodes' documents that the source no longer has."""
    wanted = set(map(keys.parent_of, tree.documents))
    for key in (key for key in names if key not in tree.documents):
        path, name = keys.parent_of(key), keys.name_of(key)
        if path not in update.linked:
            if path in wanted and not _is_same(old.get(key), None):
                raise _differs(remote, key)
        elif path not in wanted:
            if update.may_delete(key):
                if key in old:
                    provenance.check_unedited(old[key], before.get(key))
                yield key
        elif name == keys.ZARR_JSON:
            raise provenance.refusal(path, "is v3 in the catalog", "Link it with --to-v3")
        elif name == keys.ZATTRS and keys.join(path, keys.ZARR_JSON) not in tree.documents:
            if key in before and update.may_delete(key):
                provenance.check_unedited(old[key], before[key])
                yield key
        elif key in before or name == keys.ZATTRS:
            yield key
        else:
            raise _differs(remote, key)


def _compare(
    tree: Tree,
    remote: Remote,
    arrays: Owners,
    taken: set[str],
    update: Update | None,
    changed: set[str],
) -> Counter[str]:
    """Raise ExistsError unless the values already in the catalog match the source.

    An existing array must match in every chunk, present or missing, since a missing chunk reads as
    fill values. With the `update` of a link, this counts instead the chunks of each linked array
    that were written in the catalog.
    """
    wanted, kept = tree.kinds(), Counter[str]()

    def alike() -> Iterator[Value]:
        for key, value, item in paired(tree.values(), remote.listed()):
            array = arrays.of(key)
            if update and (array in update.linked or (array is None and item and item.linked)):
                if item and not item.linked and array not in update.renewed:
                    if array in changed:
                        raise _differs(remote, key)
                    kept.update([array or ""] if value and value.link else [])
            elif value and item:
                if item.linked or (value.source.is_stored and value.size != item.size):
                    raise _differs(remote, key)
                etags[key] = item.etag
                yield value
            elif (value and array in taken) or (item and array in wanted):
                raise _differs(remote, key)

    etags: dict[str, str] = {}
    for some, found in in_parallel(_etags, batches_of(alike())):
        for value, etag in zip(some, found, strict=True):
            if etags.pop(value.key) != etag:
                raise _differs(remote, value.key)
    return kept


def _etags(some: list[Value]) -> list[str]:
    found = []
    for pieces in contents_of(some):
        summer = Checksummer()
        for piece in pieces:
            summer.update(memoryview(piece))
        found.append(etag_of(summer.finish()[0]))
    return found


def _is_same(first: Document | None, second: Document | None) -> bool:
    """Return whether two documents mean the same. A missing `.zattrs` equals an empty one."""

    def meaning(document: Document | None) -> tuple[str, str, str]:
        attributes = document.attributes if document else Attributes({})
        structure = document.structure if document else {}
        return spelling(structure), spelling(attributes.plain), spelling(attributes.types)

    return meaning(first) == meaning(second)


def _differs(remote: Remote, key: str) -> ExistsError:
    return ExistsError(
        f"{remote.path or '/'} holds other data: {key} differs. Nothing was stored. Choose another "
        "path, or replace all of it with --overwrite"
    )
