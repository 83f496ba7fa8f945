"""Compares two versions of documents, and describes the changes as the history shows them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from zarrbase import limits
from zarrbase.formats import keys
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.rewrites import changed_names
from zarrbase.values import jsontext
from zarrbase.values.to_plain import Flat
from zarrbase.values.typed import Attributes

_NONE = Attributes({})


@dataclass(frozen=True, slots=True)
class DocumentVersion:
    document: Document
    identity: int | None


def between(
    pairs: Mapping[str, tuple[DocumentVersion | None, DocumentVersion | None]],
    with_attributes: bool,
) -> Iterator[dict[str, Any]]:
    """Yield the changes between the old and the new version of each key."""
    deleted = {
        keys.parent_of(key) for key, (old, new) in pairs.items() if _kind(old) and not _kind(new)
    }
    # A v2 node's own change is listed before the changes to its attributes.
    for key in sorted(pairs, key=lambda key: (keys.parent_of(key), key.endswith(keys.ZATTRS))):
        (old, new), path = pairs[key], keys.parent_of(key)
        was_node, is_node = _kind(old), _kind(new)
        if old and new and was_node and old.identity == new.identity:
            before, after = ({"value": v.document.structure.get("shape")} for v in (old, new))
            yield from [change(path, "resized", None, before, after)] if before != after else []
        elif was_node or is_node:
            kind = "replaced" if was_node and is_node else "deleted" if was_node else "created"
            yield change(path, kind, None, None, None)
        if with_attributes and (new or path not in deleted):
            yield from _attributes(
                path, *(v.document.attributes if v else _NONE for v in (old, new))
            )


def of_attribute(path: str, name: str, old: Flat | None, new: Flat | None) -> dict[str, Any]:
    kind = "changed" if old and new else "removed" if old else "added"
    return change(path, kind, name, old and _shown(old), new and _shown(new))


def _attributes(path: str, old: Attributes, new: Attributes) -> Iterator[dict[str, Any]]:
    for name in changed_names(old, new):
        yield of_attribute(path, name, old.flat(name), new.flat(name))


def _kind(version: DocumentVersion | None) -> str | None:
    return version.document.kind if version else None


def _shown(value: Flat) -> dict[str, Any]:
    shown = {"value": (plain := value[0]), "type": value[1]}
    # Python spells no integer of more than 4,300 digits.
    is_short = type(plain) in (float, int, bool) or (type(plain) is str and len(plain) < 1000)
    size = 0 if is_short else len(jsontext.dumps(shown))
    return shown if size <= limits.HISTORY_VALUE_BYTES else {"omitted": size}


def change(path: str, kind: str, attribute: str | None, old: Any, new: Any) -> dict[str, Any]:
    return {"path": path, "kind": kind, "attribute": attribute, "old": old, "new": new}
