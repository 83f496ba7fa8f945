"""Merges a writer's document into one that others may have changed since the writer read it."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any

import msgspec
from xxhash import xxh3_64_intdigest

from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.rewrites import spelling

_BITS = 53  # Any JSON parser holds an integer of this many bits exactly.
# A resize may change both, since a rectilinear grid grows with its array.
_EXTENT: tuple[str, ...] = ("shape", "chunk_grid")
_GRID = ("chunk_grid", "chunks")

Identity = Annotated[int, msgspec.Meta(ge=0, lt=1 << _BITS)]
# Maps the fingerprint of each attribute's name to the fingerprint of its value.
type AttributeHashes = dict[int, int]


class Edit(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Says which parts of a written document the writer changed, and what it saw there before.

    `attributes` maps the fingerprint of each changed name to that of its old value, or to None if
    the attribute was absent. For a resize, `shape` is the old shape. Edits with the same `call` are
    shown as one event in the history.
    """

    identity: Identity
    creates: bool = False
    attributes: dict[int, int | None] = {}
    shape: list[int] | None = None
    call: Identity | None = None


class MergeConflict(Exception):
    """Both sides changed the same attribute, the shape, or the node as a whole."""

    def __init__(self, verb: str, attribute: str | None = None) -> None:
        self.verb, self.attribute = verb, attribute

    def error(self, path: str, author: str | None = None, when: str = "") -> ConflictError:
        field = "shape" if self.verb == "resized" else self.attribute
        what = path or "/"
        if self.attribute is not None:
            what = f"the attribute {self.attribute!r} of {what}"
        elif field:
            what = f"the shape of {what}"
        error = ConflictError(
            f"{author or 'another writer'} {'changed' if field else self.verb} {what}{when}, after "
            "you read it. Your change was not stored; open it again to see how it is now."
        )
        error.path, error.field, error.author = path, field, author
        return error


def new_identity() -> int:
    """Return a random number that identifies a node until it is deleted or replaced."""
    return secrets.randbits(_BITS)


def fingerprint(value: Any) -> int:
    return xxh3_64_intdigest(spelling(value).encode()) >> (64 - _BITS)


def attribute_hashes(attributes: Mapping[str, Any]) -> AttributeHashes:
    """Return the attribute hashes: each value's fingerprint, by the fingerprint of its name."""
    return {fingerprint(name): fingerprint(value) for name, value in attributes.items()}


def differing(before: AttributeHashes, after: AttributeHashes) -> set[int]:
    return {name for name, _ in before.items() ^ after.items()}


def has_same_layout(old: Document, new: Document) -> bool:
    """Return whether two documents differ at most in their attributes and their shape."""
    if old.structure_text == new.structure_text:
        return True
    first, second = (documents.without(d.structure, "shape") for d in (old, new))
    return spelling(first) == spelling(second)


def merge(
    present: Document | None, written: Document, edit: Edit, typed: Collection[str] = ()
) -> Document:
    """Apply `edit` to the present document and return the result. Raises MergeConflict.

    The caller must have checked the node's identity. `typed` names the attributes whose types the
    writer knows.
    """
    if present is None and edit.creates:
        return written
    present = present or Document(written.key, "{}", {})
    if edit.creates and spelling(present.structure) != spelling(written.structure):
        raise MergeConflict("created")
    ours, theirs = written.attributes, present.attributes
    changed = _changed(theirs.plain, ours.plain, edit)
    changed |= {
        name
        for name in typed
        if name in theirs.plain and _hash_of(theirs.plain, name) == _hash_of(ours.plain, name)
    }
    merged = theirs.patched(
        ours.only([name for name in ours.plain if name in changed]),
        [name for name in changed if name not in ours.plain],
    )
    if edit.shape is not None and written.kind and present.structure.get("shape") != edit.shape:
        # The same new shape conflicts too: two appends of one length would fill the same cells.
        raise MergeConflict("resized")
    content = _edited_content(present, written, edit)
    if content is written.content and spelling(merged.plain) == spelling(ours.plain):
        return replace(written, types=merged.types, source=None)
    rebased = replace(written, content=content).replacing(merged)
    return replace(rebased, consolidated=written.consolidated)


def _edited_content(present: Document, written: Document, edit: Edit) -> dict[str, Any]:
    """Return the content to store, which keeps the present structure wherever possible.

    zarr reformats the structure and drops members that it does not know. So the written structure
    is used only for a resize, or for zarr's repair of an invalid chunk grid.
    """
    old, new = present.structure, written.structure
    editable = _EXTENT if edit.shape is not None else ()
    editable += _GRID if _has_invalid_grid(old) else ()
    taken = {name: new[name] for name in editable if name in new and new[name] != old.get(name)}
    is_as_written = not present.kind or spelling(old | taken) == spelling(new)
    return written.content if is_as_written else present.content | taken


def _has_invalid_grid(structure: dict[str, Any]) -> bool:
    sizes = structure.get("chunks") or nodes.setting_of(structure.get("chunk_grid"), "chunk_shape")
    return isinstance(sizes, list) and any(not size or isinstance(size, list) for size in sizes)


def rebase(base: Document | None, ours: Document, theirs: Document | None) -> Document:
    """Merge a transaction's document with others' changes since `base`. Raises MergeConflict."""
    if base is None and (ours.kind or keys.name_of(ours.key) != keys.ZATTRS):
        return merge(theirs, ours, Edit(0, creates=True))
    base = base or Document(ours.key, "{}", {})
    old, new = base.attributes, ours.attributes
    now = theirs.attributes.plain if theirs else {}
    seen: dict[int, int | None] = {}
    for name in old.plain | new.plain:
        before = _hash_of(old.plain, name)
        if before != _hash_of(new.plain, name) or old.types.get(name) != new.types.get(name):
            # The same new value conflicts too: both sides may have incremented a counter.
            if _hash_of(now, name) != before:
                raise MergeConflict("changed", name)
            seen[fingerprint(name)] = before
    shape = base.structure.get("shape")
    edit = Edit(0, False, seen, None if ours.structure.get("shape") == shape else shape)
    return merge(theirs, ours, edit, [n for n in new.plain if old.types.get(n) != new.types.get(n)])


def _changed(theirs: Mapping[str, Any], ours: Mapping[str, Any], edit: Edit) -> set[str]:
    """Return the names of the attributes that the edit changes or removes. Raises MergeConflict."""
    changed = set()
    for name in ours if edit.creates else {**ours, **theirs}:
        if edit.creates or fingerprint(name) in edit.attributes:
            present = _hash_of(theirs, name)
            if present != _hash_of(ours, name):
                if present != edit.attributes.get(fingerprint(name)):
                    raise MergeConflict("changed", name)
                changed.add(name)
    return changed


def _hash_of(attributes: Mapping[str, Any], name: str) -> int | None:
    return fingerprint(attributes[name]) if name in attributes else None
