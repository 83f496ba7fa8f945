"""What an import may do where the catalog has something already. It overwrites nobody's work."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from zarrbase.errors import ExistsError
from zarrbase.formats import keys, merging
from zarrbase.formats.checksums import Checksummer, etag_of
from zarrbase.formats.documents import Document
from zarrbase.formats.merging import fingerprint
from zarrbase.formats.rewriting import spelling
from zarrbase.transfer.remote import Listed, Remote
from zarrbase.transfer.report import Report
from zarrbase.transfer.trees import Owners, Tree, Value, batches_of
from zarrbase.transfer.uploading import in_parallel
from zarrbase.values.typed import Attributes


@dataclass(slots=True)
class Update:
    """The documents to write and to delete. `linked` are the nodes that an earlier link made."""

    documents: dict[str, Document]
    deleted: list[str] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)


def provenance_of(document: Document, source: str) -> str:
    """Where a linked document is from, and what its attributes were there."""
    return json.dumps({"link": source, "attributes": merging.prints_of(document.attributes.plain)})


def paired(
    values: Iterable[Value], listed: Iterable[Listed]
) -> Iterator[tuple[str, Value | None, Listed | None]]:
    """Each key of either, with what both have there. Both must be in order."""
    ours, theirs = iter(values), (item for item in listed if not item.is_document)
    value, item = next(ours, None), next(theirs, None)
    while value or item:
        key = min(each.key for each in (value, item) if each)
        mine, other = (
            value if value and value.key == key else None,
            item if item and item.key == key else None,
        )
        yield key, mine, other
        value, item = next(ours, None) if mine else value, next(theirs, None) if other else item


def reconcile(tree: Tree, there: Remote, link: str | None, report: Report) -> Update:
    """New nodes may be added, and linked ones brought up to date. Raises ExistsError."""
    names = [item.key for item in there.listed() if item.is_document]
    old = there.documents(names)
    earlier = (
        {key: json.loads(text) for key, text in there.provenances(names).items()} if link else {}
    )
    # A store that has moved is still the same one.
    earlier = {
        k: p for k, p in earlier.items() if p["link"] == link or not Path(p["link"]).exists()
    }
    update = Update({}, linked={keys.parent_of(key) for key in earlier})
    taken, wanted = ({keys.parent_of(key) for key in each} for each in (names, tree.documents))
    changed = set()  # Linked arrays whose old chunks would be misread now.
    for key, new in tree.documents.items():
        path, present = keys.parent_of(key), old.get(key)
        if path in update.linked and present:
            base = earlier.get(key, {}).get("attributes", {})
            if (merged := _merged(base, present, new, report)).compact != present.compact or (
                earlier.get(key) != json.loads(provenance_of(new, str(link)))
            ):
                update.documents[key] = merged
            if not merging.has_same_layout(present, new):
                changed.add(path)
        elif path in update.linked or path not in taken:
            update.documents[key] = new
        elif not _is_same(present, new):
            raise _differs(there, key)
    for key in set(names) - tree.documents.keys():
        path = keys.parent_of(key)
        if path in wanted and path not in update.linked and not _is_same(old.get(key), None):
            raise _differs(there, key)
        is_added = key not in earlier and path in wanted and keys.name_of(key) == keys.ZATTRS
        if path in update.linked and not is_added:
            if key not in earlier and path in wanted:
                raise _differs(there, key)
            update.deleted.append(key)
            changed.add(path)
    arrays = {
        keys.parent_of(k): True for k, d in (old | tree.documents).items() if d.kind == "array"
    }
    _compare(tree, there, Owners(arrays), taken, update.linked if link else None, changed, report)
    return update


def _compare(
    tree: Tree,
    there: Remote,
    arrays: Owners[bool],
    taken: set[str],
    linked: set[str] | None,
    changed: set[str],
    report: Report,
) -> None:
    """An array that is there must be the same in every chunk: a missing one is a value too."""
    wanted = tree.kinds()

    def alike() -> Iterator[Value]:
        for key, value, item in paired(tree.values(), there.listed()):
            array = arrays.of(key)
            if linked is not None and (array in linked or (array is None and item and item.linked)):
                if item and not item.linked and array in changed:
                    raise _differs(there, key)
                if item and value and not item.linked and value.source.is_stored:
                    report.note(key, "kept as it was written in the catalog, and not linked again")
            elif value and item:
                if item.linked or (value.source.is_stored and value.size != item.size):
                    raise _differs(there, key)
                etags[key] = item.etag
                yield value
            elif (value and array in taken) or (item and array in wanted):
                raise _differs(there, key)

    etags: dict[str, str] = {}
    for some, found in in_parallel(_etags, batches_of(alike())):
        for value, etag in zip(some, found, strict=True):
            if etags.pop(value.key) != etag:
                raise _differs(there, value.key)


def _etags(some: list[Value]) -> list[str]:
    source, found = some[0].source, []
    contents: Iterable[Iterable[bytes]] = (
        ([data] for data in source.read_many(some)) if some[1:] else [source.pieces(some[0])]
    )
    for pieces in contents:
        summer = Checksummer()
        for piece in pieces:
            summer.update(memoryview(piece))
        found.append(etag_of(summer.finish()[0]))
    return found


def _merged(base: dict[str, int], present: Document, new: Document, report: Report) -> Document:
    """`new`, with what people have done to its attributes in the catalog."""
    ours, theirs, taken = present.attributes, new.attributes, []
    for name in {**theirs.plain, **ours.plain}:
        was = base.get(str(fingerprint(name)))
        mine, other = (
            fingerprint(a.plain[name]) if name in a.plain else None for a in (ours, theirs)
        )
        if other != was and mine == was:
            taken.append(name)
        elif other not in (was, mine):
            report.note(
                new.key, f"{name!r} has changed on both sides, and keeps the catalog's value"
            )
    removed = [name for name in taken if name not in theirs.plain]
    merged = ours.patched(theirs.only(taken), removed)
    return new if merged == theirs else new.replacing(merged)


def _is_same(first: Document | None, second: Document | None) -> bool:
    """A missing `.zattrs` is the same as an empty one."""

    def meaning(document: Document | None) -> tuple[str, str, str]:
        attributes = document.attributes if document else Attributes({})
        structure = document.structure if document else {}
        return spelling(structure), spelling(attributes.plain), spelling(attributes.types)

    return meaning(first) == meaning(second)


def _differs(there: Remote, key: str) -> ExistsError:
    return ExistsError(
        f"{there.path or '/'} holds other data: {key} differs. Nothing was stored. Choose another "
        "path, or replace all of it with --overwrite"
    )
