"""Records the state of a linked source, so that linking it again can merge both sides' changes."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgspec

from zarrbase.errors import ExistsError
from zarrbase.formats import checksums, keys, locations
from zarrbase.formats.metadata import merges, nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.merges import AttributeHashes, fingerprint
from zarrbase.transfer.report import Report
from zarrbase.transfer.sources.catalog_folder import Remote
from zarrbase.transfer.sources.files import exists
from zarrbase.transfer.trees import Owners, Tree, Value


@dataclass(frozen=True, slots=True)
class Provenance:
    """The state of a document's source at the time when it was last linked.

    `link` is the source's location, and `attributes` has the attribute hashes. For an array,
    `shape` is its shape, `files` counts its linked chunks, and `newest` is their latest change
    time.

    If some of its chunks had to be copied, `source` is the fingerprint of what they were copied
    from. `copies` is a digest of them as they were stored, or None until they have been.
    """

    link: str
    attributes: AttributeHashes = field(default_factory=dict)
    shape: list[int] | None = None
    files: int = 0
    newest: int = 0
    source: str | None = None
    copies: int | None = None

    def had(self, value: Value) -> bool:
        """Return whether the file is old enough to have been in the source when it was linked."""
        return value.link is not None and locations.change_time(value.stamp) <= self.newest


def provenances_of(tree: Tree, link: str) -> dict[str, Provenance]:
    arrays = {keys.parent_of(k): d for k, d in tree.documents.items() if d.kind == "array"}
    files, newest, owners = dict.fromkeys(arrays, 0), dict.fromkeys(arrays, 0), Owners(arrays)
    sources: dict[str, str] = {}
    for value in tree.values():
        if (path := owners.of(value.key)) is not None and value.link:
            files[path] += 1
            newest[path] = max(newest[path], locations.change_time(value.stamp))
        elif path is not None:
            sources[path] = tree.fingerprint
    found = {}
    for key, document in tree.documents.items():
        hashes, array = merges.attribute_hashes(document.attributes.plain), list[Any]()
        if (path := keys.parent_of(key)) in arrays:
            array = [
                arrays[path].content.get("shape"),
                files[path],
                newest[path],
                sources.get(path),
            ]
        found[key] = Provenance(link, hashes, *array)
    return found


def copies_in(remote: Remote, arrays: Collection[str]) -> dict[str, int]:
    """Return a digest of the chunks that are not linked, for each of these arrays."""
    found, owners = dict.fromkeys(arrays, 0), Owners(arrays)
    for item in remote.listed() if arrays else ():
        if not (item.linked or item.is_document) and (path := owners.of(item.key)) is not None:
            found[path] ^= checksums.digest(f"{item.key[len(path) :]} {item.etag}".encode())
    return found


def texts(provenances: dict[str, Provenance], remote: Remote) -> dict[str, str]:
    """Return the provenances as text, once `remote` has the chunks that were copied."""
    waiting = {k for k, p in provenances.items() if p.source is not None and p.copies is None}
    copies = copies_in(remote, set(map(keys.parent_of, waiting)))
    filled = {key: replace(provenances[key], copies=copies[keys.parent_of(key)]) for key in waiting}
    return {key: json.dumps(asdict(p)) for key, p in (provenances | filled).items()}


def earlier(remote: Remote, names: list[str], link: str) -> dict[str, Provenance]:
    """Return the stored provenances of the documents that were linked from this source.

    A recorded location that no longer exists counts as this source, which may have been moved.
    """
    found = {
        key: msgspec.json.decode(text, type=Provenance)
        for key, text in remote.provenances(names).items()
    }
    others = {p.link for p in found.values()} - {link}
    existing = {location for location in others if exists(location)}
    return {key: p for key, p in found.items() if p.link not in existing}


def cleared(
    pairs: Iterable[tuple[Value, bool]], before: dict[str, Provenance], report: Report
) -> set[str]:
    """Return the chunks that were linked and then deleted in the catalog, as all-fill chunks are.

    `pairs` has each of the source's files, with whether the catalog has its key.
    """
    arrays = {keys.parent_of(key): p for key, p in before.items() if p.files}
    owners, old, missing = Owners(arrays), dict.fromkeys(arrays, 0), list[tuple[str, str]]()
    for value, is_there in pairs:
        if (path := owners.of(value.key)) is not None and arrays[path].had(value):
            old[path] += 1
            missing += [] if is_there else [(path, value.key)]
    # If an array has more old files than it had, some were moved in, so none counts as cleared.
    found = [key for path, key in missing if old[path] <= arrays[path].files]
    for key in found:
        report.note(key, "kept as it was cleared in the catalog, and not linked again")
    return set(found)


def merged(
    new: Document, old: dict[str, Document], before: dict[str, Provenance], report: Report
) -> Document:
    """Return the source's document `new`, merged with the edits made to its node in the catalog.

    Raises ExistsError if both sides have resized the array to different shapes.
    """
    path = keys.parent_of(new.key)
    v3, zarray, _, zattrs = own = nodes.document_keys(path)
    attrs_key = zattrs if new.key == v3 and v3 not in old else new.key
    if attrs_key in old:
        base = before[attrs_key].attributes if attrs_key in before else {}
        new = _with_attributes(base, old[attrs_key], new, report)
    was = next(before[key] for key in own if key in before).shape
    present = old.get(new.key) or old.get(zarray)
    if new.kind != "array" or present is None or (shape := present.content.get("shape")) == was:
        return new
    if new.content.get("shape") not in (was, shape):
        raise refusal(path, "has been resized both in the catalog and in the source")
    return Document(new.key, "", new.structure | {"shape": shape}).replacing(new.attributes)


def check_unedited(document: Document, was: Provenance | None) -> None:
    """Raise ExistsError if a document that has gone from the source was edited in the catalog."""
    if merges.attribute_hashes(document.attributes.plain) != (was.attributes if was else {}):
        raise refusal(
            keys.parent_of(document.key),
            "has gone from the source, but its attributes were edited in the catalog",
        )


def refusal(path: str, reason: str, remedy: str = "Move or delete it there first") -> ExistsError:
    return ExistsError(f"{path or 'the store'} {reason}. Nothing was stored. {remedy}")


def _with_attributes(
    base: AttributeHashes, present: Document, new: Document, report: Report
) -> Document:
    """Merge attributes three ways. Where both sides changed one, the catalog's value stays."""
    ours, theirs, taken = present.attributes, new.attributes, []
    for name in {**theirs.plain, **ours.plain}:
        was = base.get(fingerprint(name))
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
    both = ours.patched(theirs.only(taken), removed)
    return new if both == theirs else new.replacing(both)
