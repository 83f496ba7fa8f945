"""Reads the attribute types and dimension names that NCZarr (netCDF's Zarr format) records."""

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


def with_types(zattrs: Document, structure: Document, report: Report) -> Document:
    """Return the `.zattrs` document with NCZarr's attribute types and dimension names applied."""
    own = _own_members(zattrs, structure)
    if not own:
        return zattrs
    values = dict(zattrs.attributes.values())
    for name, dtype in _member(own, "_nczarr_attr", "types", dict).items():
        if name in values and name not in zattrs.types.keys() - _bare_floats(zattrs):
            try:
                values[name] = _typed(values[name], dtype)
            except TypeError, ValueError, OverflowError:
                report.note(zattrs.key, f"{name!r} does not fit its type {dtype}, and stays plain")
    references = _member(own, "_nczarr_array", "dimension_references", list)
    references = references or _member(own, "_nczarr_array", "dimrefs", list)
    if references and nodes.V2_DIMENSIONS not in values:
        values[nodes.V2_DIMENSIONS] = [str(path).rpartition("/")[2] for path in references]
    return zattrs.replacing(Attributes.of(values))


def as_scalar(zattrs: Document, structure: Document) -> tuple[Document, Document]:
    """Return both documents, changed to describe a scalar if NCZarr marks the array as one.

    NCZarr stores a scalar as an array of length 1. In v2, both have their chunk at the same key.
    """
    own = _own_members(zattrs, structure)
    is_scalar = (
        _member(own, "_nczarr_array", "scalar", int)
        or _member(own, "_nczarr_array", "storage", str) == "scalar"
        or zattrs.content.get(nodes.V2_DIMENSIONS) == ["_scalar_"]
    )
    if not is_scalar or structure.content.get("shape") != [1]:
        return zattrs, structure
    content: dict[str, Any] = structure.content | {"shape": [], "chunks": []}
    attributes = zattrs.attributes.patched(Attributes({nodes.V2_DIMENSIONS: []}), [])
    return zattrs.replacing(attributes), Document(structure.key, jsontext.dumps(content), content)


def _own_members(zattrs: Document, structure: Document) -> dict[str, Any]:
    """Return the `_nczarr_*` members of both documents, keyed by their names in lower case."""
    return {n.lower(): v for d in (structure, zattrs) for n, v in d.content.items() if is_own(n)}


def _bare_floats(zattrs: Document) -> set[str]:
    """Return the attributes that have a type only because they hold a bare NaN or infinity."""
    return {name for name, described in zattrs.types.items() if "python.float" in str(described)}


def _member[T](own: dict[str, Any], name: str, member: str, kind: type[T]) -> T:
    found = own[name].get(member) if isinstance(own.get(name), dict) else None
    return found if isinstance(found, kind) else kind()


def _typed(value: Any, name: Any) -> Any:
    if not isinstance(name, str) or name == "|J0":
        return value
    dtype = np.dtype(name).newbyteorder("=")
    if dtype.kind in "SU":
        # NCZarr stores text that parses as JSON as that JSON, so "12" arrives here as 12.
        is_texts = (
            isinstance(value, list) and name[2:] != "1" and all(type(v) is str for v in value)
        )
        if isinstance(value, str) or is_texts:
            return value
        return json.dumps(value, separators=(",", ":"))
    if dtype.kind not in "iuf":
        raise TypeError(name)
    with np.errstate(all="ignore"):
        typed = np.array(value, dtype)
    if dtype.kind != "f" and typed.tolist() != value:
        raise ValueError(value)
    return typed[()]
