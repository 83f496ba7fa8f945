"""Reads and writes the `zarrbase-types.json` files, in which an export keeps attribute types.

Old versions of zarr refuse an unknown member in a document, and all versions warn about an unknown
file in a group's folder. No reader lists an array's folder, so a group's types are stored in the
folder of its nearest array.
"""

import json
import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from zarrbase.errors import InvalidError
from zarrbase.formats import keys

NAME = "zarrbase-types.json"


def encode(members: dict[str, Any], array_prefixes: Sequence[str]) -> dict[str, bytes]:
    """Return the type files by key, given the types of each document by its key.

    `array_prefixes` must be sorted.
    """
    files = defaultdict[str, dict[str, Any]](dict)
    for key, member in members.items():
        home = _nearest(keys.parent_of(key), array_prefixes)
        files[home + NAME][posixpath.relpath(f"/{key}", f"/{home}")] = member
    return {key: json.dumps(content, allow_nan=False).encode() for key, content in files.items()}


def _nearest(path: str, array_prefixes: Sequence[str]) -> str:
    for folder in reversed(keys.lineage_of(path)):
        index = bisect_left(array_prefixes, prefix := keys.prefix_of(folder))
        if index < len(array_prefixes) and array_prefixes[index].startswith(prefix):
            return array_prefixes[index]
    return ""


def decode(key: str, data: bytes) -> dict[str, Any]:
    """Return the types in one file, by document key.

    Nodes outside the source are dropped, as happens when one array of an export is imported.
    """
    try:
        found = json.loads(data).items()
    except ValueError, AttributeError, RecursionError:
        raise InvalidError("it is not in the format that an export writes") from None
    whole = ((posixpath.normpath(posixpath.join(keys.parent_of(key), n)), m) for n, m in found)
    return {other: member for other, member in whole if not other.startswith("../")}
