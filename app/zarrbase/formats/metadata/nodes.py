"""Summarizes a node's documents in the same terms for Zarr v2 and v3."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from zarrbase.formats import keys
from zarrbase.values import datatypes
from zarrbase.values.validation import ValidationFailure

V2_DIMENSIONS = "_ARRAY_DIMENSIONS"
SHARDING = "sharding_indexed"
_OBJECT_TYPES = {"vlen-utf8": "string", "vlen-bytes": "bytes", "json2": "json"}


@dataclass(frozen=True, slots=True)
class Outline:
    """A summary of a node's structure. A part that is absent or malformed is None."""

    kind: str
    format: int
    dtype: str | None = None
    shape: list[int] | None = None
    chunks: list[int] | None = None
    dims: list[str | None] | None = None
    codecs: list[str] | None = None


def document_keys(path: str) -> list[str]:
    prefix = keys.prefix_of(path)
    return [prefix + name for name in keys.DOCUMENT_NAMES]


def sources(
    path: str, kinds: Mapping[str, str | None], zarr_format: int | None = None
) -> tuple[str, str] | None:
    """Return the keys of the documents that hold a node's structure and its attributes.

    `kinds` gives the kind of each document by key. The result is None if there is no node. As in
    zarr, v3 takes precedence over v2 unless a format is chosen, and an array over a group.
    """
    v3, zarray, zgroup, zattrs = document_keys(path)
    if zarr_format != 2 and kinds.get(v3):
        return v3, v3
    found = [key for key in (zarray, zgroup) if kinds.get(key)]
    return (found[0], zattrs) if found and zarr_format != 3 else None


def outline(name: str, kind: str, structure: dict[str, Any], v2_dims: Any) -> Outline:
    """Summarize a node's structure. `name` is its document's file name, such as `zarr.json`."""
    if kind == "group":
        return Outline(kind, 3 if name == keys.ZARR_JSON else 2)
    shape = _list_of(structure.get("shape"), int)
    if name == keys.ZARR_JSON:
        chunks = _list_of(setting_of(structure.get("chunk_grid"), "chunk_shape"), int)
        dims = _list_of(structure.get("dimension_names"), str, type(None))
        dtype, codecs = name_of(structure.get("data_type")), _codecs(structure.get("codecs"))
        return Outline(kind, 3, dtype, shape, chunks, dims, codecs)
    stages = [*(_list_of(structure.get("filters"), dict) or ()), structure.get("compressor")]
    codecs = [codec for stage in stages if (codec := name_of(stage, "id"))]
    chunks = _list_of(structure.get("chunks"), int)
    dtype = _v2_dtype(structure.get("dtype"), codecs)
    return Outline(kind, 2, dtype, shape, chunks, _list_of(v2_dims, str), codecs)


def item_bytes(structure: dict[str, Any]) -> int | None:
    """Return the size of an array's elements, or None if that varies or is unknown."""

    def fields(parts: Any) -> Any:
        return (
            parts if type(parts) is str else [(n, fields(p), *map(tuple, s)) for n, p, *s in parts]
        )

    def of_v3(given: Any) -> int:
        if (name := name_of(given) or "").startswith("numpy."):
            return 8
        if members := setting_of(given, "fields"):
            return sum(of_v3(m["data_type"] if type(m) is dict else m[1]) for m in members)
        if sized := re.fullmatch(r"(?:u?int|b?float|complex|r)(\d+)(?:_\w+)?", name):
            return -(-int(sized[1]) // 8)
        return 1 if name == "bool" else int(setting_of(given, "length_bytes"))

    try:
        if "dtype" not in structure:
            return of_v3(structure.get("data_type"))
        dtype = np.dtype(fields(structure["dtype"]))
    except TypeError, ValueError, LookupError, OverflowError, SyntaxError:
        return None
    return None if dtype.hasobject else dtype.itemsize


def inner_chunks(structure: dict[str, Any]) -> list[int] | None:
    """Return the shape of the chunks inside a v3 array's shards, or None if it is not sharded."""
    shards = (c for c in _list_of(structure.get("codecs"), dict) or () if name_of(c) == SHARDING)
    return _list_of(setting_of(next(shards, None), "chunk_shape"), int)


def _list_of(value: Any, *kinds: type) -> list[Any] | None:
    return value if type(value) is list and all(type(item) in kinds for item in value) else None


def name_of(extension: Any, member: str = "name") -> str | None:
    name = extension.get(member) if type(extension) is dict else extension
    return name if type(name) is str else None


def setting_of(extension: Any, name: str) -> Any:
    configuration = extension.get("configuration") if type(extension) is dict else None
    return configuration.get(name) if type(configuration) is dict else None


def _codecs(chain: Any) -> list[str]:
    """Return the names in a chain of codecs, including the chains inside shards."""
    codecs = chain if type(chain) is list else []
    return [n for c in codecs for n in (name_of(c), *_codecs(setting_of(c, "codecs"))) if n]


def _v2_dtype(dtype: Any, codecs: list[str]) -> str | None:
    if type(dtype) is not str:
        return "struct" if type(dtype) is list else None
    if dtype == "|O":
        return next((_OBJECT_TYPES[name] for name in codecs if name in _OBJECT_TYPES), "object")
    try:
        if re.fullmatch(r"[<>|][biufcmMSUV]\d+(\[\w+\])?", dtype):
            return name_of(datatypes.describe(np.dtype(dtype))["data_type"])
    except TypeError, ValueError, OverflowError, ValidationFailure:
        pass
    return dtype
