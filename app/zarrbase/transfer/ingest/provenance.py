"""Linking again: what the source was the last time, and what each side has changed since."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec

from zarrbase.errors import ExistsError
from zarrbase.formats import checksums, keys
from zarrbase.formats.metadata import merges, nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.merges import AttributeHashes, fingerprint
from zarrbase.transfer.report import Report
from zarrbase.transfer.sources.catalog_folder import Remote
from zarrbase.transfer.trees import Owners, Tree, Value


@dataclass(frozen=True, slots=True)
class Provenance:
    """Where a linked document is from, and the prints of its attributes there.

    An array had this `shape` and so many `files`, none of which had changed after `newest`.
    """

    link: str
    attributes: AttributeHashes = field(default_factory=dict)
    shape: list[int] | None = None
    files: int = 0
    newest: int = 0

    @property
    def text(self) -> str:
        return json.dumps(asdict(self))

    def had(self, value: Value) -> bool:
        return value.source.is_stored and checksums.change_time(value.stamp) <= self.newest


def provenances_of(tree: Tree, link: str) -> dict[str, Provenance]:
    arrays = {keys.parent_of(k): d for k, d in tree.documents.items() if d.kind == "array"}
    files, newest, owners = dict.fromkeys(arrays, 0), dict.fromkeys(arrays, 0), Owners(arrays)
    for value in tree.values():
        if value.source.is_stored and (path := owners.of(value.key)) is not None:
            files[path] += 1
            newest[path] = max(newest[path], checksums.change_time(value.stamp))
    found = {}
    for key, document in tree.documents.items():
        found[key] = Provenance(link, merges.prints_of(document.attributes.plain))
        if (path := keys.parent_of(key)) in arrays:
            shape = arrays[path].content.get("shape")
            found[key] = replace(found[key], shape=shape, files=files[path], newest=newest[path])
    return found


def earlier(there: Remote, names: list[str], link: str) -> dict[str, Provenance]:
    """Those of the documents that this source gave. A store that has moved is the same one."""
    found = {
        key: msgspec.json.decode(text, type=Provenance)
        for key, text in there.provenances(names).items()
    }
    return {key: p for key, p in found.items() if p.link == link or not Path(p.link).exists()}


def cleared(
    pairs: Iterable[tuple[Value, bool]], before: dict[str, Provenance], report: Report
) -> set[str]:
    """The chunks that were linked, and then deleted in the catalog, as all-fill chunks are.

    `pairs` are the source's files, each with whether the catalog has its key.
    """
    arrays = {keys.parent_of(key): p for key, p in before.items() if p.files}
    owners, old, missing = Owners(arrays), dict.fromkeys(arrays, 0), list[tuple[str, str]]()
    for value, is_there in pairs:
        if (path := owners.of(value.key)) is not None and arrays[path].had(value):
            old[path] += 1
            missing += [] if is_there else [(path, value.key)]
    # With more old files than there were, some have been moved in.
    found = [key for path, key in missing if old[path] <= arrays[path].files]
    for key in found:
        report.note(key, "kept as it was cleared in the catalog, and not linked again")
    return set(found)


def merged(
    new: Document, old: dict[str, Document], before: dict[str, Provenance], report: Report
) -> Document:
    """`new`, with what people have done to its node in the catalog. Raises ExistsError."""
    path = keys.parent_of(new.key)
    v3, zarray, _, zattrs = own = nodes.document_keys(path)
    holder = zattrs if new.key == v3 and v3 not in old else new.key
    if holder in old:
        base = before[holder].attributes if holder in before else {}
        new = _with_attributes(base, old[holder], new, report)
    was = next(before[key] for key in own if key in before).shape
    present = old.get(new.key) or old.get(zarray)
    if new.kind != "array" or present is None or (shape := present.content.get("shape")) == was:
        return new
    if new.content.get("shape") not in (was, shape):
        raise refusal(path, "has been resized both in the catalog and in the source")
    return Document(new.key, "", new.structure | {"shape": shape}).replacing(new.attributes)


def check_unedited(document: Document, was: Provenance | None) -> None:
    """For a document whose node has gone from the source. Raises ExistsError."""
    if merges.prints_of(document.attributes.plain) != (was.attributes if was else {}):
        raise refusal(
            keys.parent_of(document.key),
            "has gone from the source, but its attributes were edited in the catalog",
        )


def refusal(path: str, reason: str, remedy: str = "Move or delete it there first") -> ExistsError:
    return ExistsError(f"{path or 'the store'} {reason}. Nothing was stored. {remedy}")


def _with_attributes(
    base: AttributeHashes, present: Document, new: Document, report: Report
) -> Document:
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
