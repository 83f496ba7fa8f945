"""netCDF's Zarr keeps attribute types and dimension names in attributes of its own."""

import json
from typing import Any

import numpy as np

from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.report import Report
from zarrbase.values import jsontext
from zarrbase.values.typed import Attributes


def is_own(name: str) -> bool:
    return name.lower().startswith("_nczarr_")


def with_types(holder: Document, structure: Document, report: Report) -> Document:
    """A `.zattrs` with the types and dimension names that NCZarr gives it."""
    own = _own_members(holder, structure)
    if not own:
        return holder
    values = dict(holder.attributes.values())
    for name, dtype in _member(own, "_nczarr_attr", "types", dict).items():
        if name in values and name not in holder.types.keys() - _bare_floats(holder):
            try:
                values[name] = _typed(values[name], dtype)
            except TypeError, ValueError, OverflowError:
                report.note(holder.key, f"{name!r} does not fit its type {dtype}, and stays plain")
    references = _member(own, "_nczarr_array", "dimension_references", list)
    references = references or _member(own, "_nczarr_array", "dimrefs", list)
    if references and nodes.V2_DIMENSIONS not in values:
        values[nodes.V2_DIMENSIONS] = [str(path).rpartition("/")[2] for path in references]
    return holder.replacing(Attributes.of(values))


def as_scalar(holder: Document, structure: Document) -> tuple[Document, Document]:
    """NCZarr stores a scalar as an array of one. In v2, both have their chunk at the same key."""
    own = _own_members(holder, structure)
    is_scalar = (
        _member(own, "_nczarr_array", "scalar", int)
        or _member(own, "_nczarr_array", "storage", str) == "scalar"
        or holder.content.get(nodes.V2_DIMENSIONS) == ["_scalar_"]
    )
    if not is_scalar or structure.content.get("shape") != [1]:
        return holder, structure
    content: dict[str, Any] = structure.content | {"shape": [], "chunks": []}
    attributes = holder.attributes.patched(Attributes({nodes.V2_DIMENSIONS: []}), [])
    return holder.replacing(attributes), Document(structure.key, jsontext.dumps(content), content)


def _own_members(holder: Document, structure: Document) -> dict[str, Any]:
    """NCZarr's own members of both documents, by their names in lower case."""
    return {n.lower(): v for d in (structure, holder) for n, v in d.content.items() if is_own(n)}


def _bare_floats(holder: Document) -> set[str]:
    """Attributes that have a type only because they hold a bare NaN."""
    return {name for name, described in holder.types.items() if "python.float" in str(described)}


def _member[T](own: dict[str, Any], name: str, member: str, kind: type[T]) -> T:
    found = own[name].get(member) if isinstance(own.get(name), dict) else None
    return found if isinstance(found, kind) else kind()


def _typed(value: Any, name: Any) -> Any:
    if not isinstance(name, str) or name == "|J0":
        return value
    dtype = np.dtype(name).newbyteorder("=")
    if dtype.kind in "SU":
        # Text that reads as JSON is stored as that JSON, so "12" is found as 12.
        is_texts = (
            isinstance(value, list) and name[2:] != "1" and all(type(v) is str for v in value)
        )
        return (
            value
            if isinstance(value, str) or is_texts
            else json.dumps(value, separators=(",", ":"))
        )
    if dtype.kind not in "iuf":
        raise TypeError(name)
    with np.errstate(all="ignore"):
        typed = np.array(value, dtype)
    if dtype.kind != "f" and typed.tolist() != value:
        raise ValueError(value)
    return typed[()]
