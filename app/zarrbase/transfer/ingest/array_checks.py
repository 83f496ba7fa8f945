"""Checks that zarr can open each array of a source, and repairs metadata where that is safe.

One array that zarr cannot open also stops it from listing the array's group.
"""

import json
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import zarr
from numcodecs.registry import codec_registry, get_codec
from zarr.storage import MemoryStore, StorePath

from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.transfer.report import Report, brief
from zarrbase.transfer.trees import Owners, Tree
from zarrbase.values import jsontext

type Content = dict[str, Any]

# Replacements for the members that may name an extension, used to test whether the rest is valid.
_PLAIN_V2 = {"dtype": "|u1", "fill_value": 0, "filters": None, "compressor": None}
_PLAIN_V3 = {
    "data_type": "uint8",
    "fill_value": 0,
    "codecs": [{"name": "bytes"}],
    "chunk_key_encoding": {"name": "default"},
}
_WORDS: dict[str, str | bool] = {"nan": "NaN", "inf": "Infinity", "infinity": "Infinity"}
_WORDS |= {"-inf": "-Infinity", "-infinity": "-Infinity", "true": True, "false": False}
_OTHER_FILLS = (None, 0, False, "", [0, 0])


def mend(tree: Tree, report: Report) -> None:
    """Correct, in place, the array metadata that zarr refuses but that has only one meaning."""
    for key, document in list(tree.documents.items()):
        if document.kind == "array" and _failure(document.structure):
            structure, changes = document.structure, {}
            for name, value in _corrections(structure):
                changes[name] = f"{name} to {json.dumps(value)}"
                if not _failure(structure := structure | {name: value}):
                    content = document.content | structure
                    text, made = jsontext.dumps(content), " and ".join(changes.values())
                    tree.documents[key] = replace(document, text=text, content=content)
                    report.note(keys.parent_of(key), f"set {made}, as zarr needs it")
                    break


def checked(tree: Tree, report: Report) -> Tree:
    """Return the tree without malformed arrays. One that only needs an extension gets a note."""
    refused, named = set(), {note.name for note in report.left_out}
    for path, kind in tree.kinds().items():
        array = tree.documents.get(keys.join(path, keys.ZARR_JSON))
        array = array or tree.documents.get(keys.join(path, keys.ZARRAY))
        if kind != "array" or array is None or (path or "/") in named:
            continue
        if not (failure := _failure(array.structure)):
            continue
        if fault := _fault(array.structure):
            refused.add(path)
            remedy = f"correct {fault} in {array.key}, and import it again"
            report.leave_out(path, f"zarr cannot open it ({failure}); {remedy}")
        else:
            remedy = "install the package that has its codec or data type"
            if keys.name_of(array.key) == keys.ZARRAY:
                remedy += ", or import it with --to-v3 --rewrite"
            report.note(
                path,
                f"stored, but zarr here cannot open it or list its group ({failure}); {remedy}",
            )
    if not refused:
        return tree
    owners = Owners(refused)
    kept = {key: d for key, d in tree.documents.items() if owners.of(key) is None}
    return Tree(
        tree.fingerprint, kept, lambda: (v for v in tree.values() if owners.of(v.key) is None)
    )


def _corrections(array: Content) -> Iterator[tuple[str, Any]]:
    """Yield the corrections to try, each as a member's name and its new value."""
    if array["zarr_format"] == 2:
        defaults = {"filters": None, "compressor": None, "fill_value": None}
        yield from ((name, value) for name, value in defaults.items() if name not in array)
        shape = array.get("shape")
        if "order" not in array and isinstance(shape, list) and len(shape) < 2:
            yield "order", "C"
    for name in ("shape", "chunks"):
        lengths = array.get(name)
        if isinstance(lengths, list) and any(_as_integer(n) is not n for n in lengths):
            yield name, [*map(_as_integer, lengths)]
    fill = array.get("fill_value")
    if isinstance(fill, list) and len(fill) == 1:
        yield "fill_value", (fill := fill[0])
    if (number := _as_integer(fill)) is not fill:
        yield "fill_value", number
    elif isinstance(fill, str) and (word := fill.strip().lower()) in _WORDS:
        yield "fill_value", _WORDS[word]
    if fill == 0 and array["zarr_format"] == 2:  # Old versions of zarr wrote it for any data type.
        yield "fill_value", None


def _as_integer(value: Any) -> Any:
    if isinstance(value, str) and value.strip().removeprefix("-").isdecimal() and len(value) < 30:
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _fault(array: Content) -> str | None:
    """Name the malformed part of an array that zarr refuses, or None if it needs an extension."""
    if any(not _failure(array | {"fill_value": fill}) for fill in _OTHER_FILLS):
        return "its fill_value"
    is_v2 = array["zarr_format"] == 2
    if array.get("dtype" if is_v2 else "data_type") is None:
        return "its data type"
    if is_v2:
        return "its metadata" if _failure(array | _PLAIN_V2) else _v2_fault(array)
    if nodes.name_of(array.get("chunk_grid")) not in ("regular", None):
        return None
    core = ("zarr_format", "node_type", "shape", "chunk_grid", "dimension_names")
    plain = {name: array[name] for name in core if name in array} | _PLAIN_V3
    return "its metadata" if _failure(plain) or not _failure(_PLAIN_V3 | array) else None


def _v2_fault(array: Content) -> str | None:
    filters, dtype = array.get("filters") or [], array["dtype"]
    compressors = [] if array.get("compressor") is None else [array["compressor"]]
    try:
        for stage in filters + compressors:
            if stage["id"] in codec_registry:
                get_codec(stage)
    except TypeError, KeyError, ValueError:
        return "its compressor or filters"
    if not isinstance(dtype, str) or not dtype:
        return None if isinstance(dtype, list) else "its dtype"
    try:
        # numpy's own names, such as int16, lack the byte order.
        is_valid = (np.dtype(dtype).kind != "O" or bool(filters)) and dtype[0] in "<>|"
    except TypeError, ValueError:
        is_valid = dtype[0] not in "<>|"  # Such as bfloat16.
    return None if is_valid else "its dtype"


def _failure(structure: Content) -> str | None:
    """Return the reason why zarr cannot open an array with this structure, or None if it can."""
    return _failure_of(jsontext.dumps(structure))


@lru_cache(maxsize=1024)
def _failure_of(text: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            zarr.AsyncArray(json.loads(text), StorePath(MemoryStore()))
    except Exception as error:  # zarr's parsers raise many kinds.
        return f"it lacks {error}" if type(error) is KeyError else brief(error)
    return None
