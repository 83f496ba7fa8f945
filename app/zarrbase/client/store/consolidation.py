"""Keeps one array that zarr cannot open from closing its whole group.

zarr parses every member of a consolidated group when it opens the group, and fails on the first
that it does not understand. Which those are depends on the codecs installed here.
"""

import json
from collections.abc import Iterable
from typing import Any

from zarr.core.group import GroupMetadata
from zarr.core.metadata import ArrayV2Metadata, ArrayV3Metadata

from zarrbase.formats import keys
from zarrbase.formats.metadata import consolidated, documents


def usable(key: str, data: bytes) -> bytes | None:
    """A value that holds consolidated metadata, or the same without it if zarr would refuse it."""
    if keys.name_of(key) == keys.ZMETADATA:
        members = json.loads(data)["metadata"].items()
        nodes = (node for key, node in members if keys.name_of(key) != keys.ZATTRS)
        return data if _all_open(nodes, 2) else None
    if _all_open(json.loads(data)[documents.CONSOLIDATED]["metadata"].values(), 3):
        return data
    return consolidated.attach(data.decode(), consolidated.UNLISTED).encode()


def _all_open(nodes: Iterable[dict[str, Any]], zarr_format: int) -> bool:
    # Most arrays of a tree share their structure, so few are parsed twice.
    distinct = {repr(documents.without(node, "attributes")): node for node in nodes}
    try:
        for node in distinct.values():
            if node["zarr_format"] != zarr_format:
                return False
            if "shape" not in node and node.get("node_type") != "array":
                GroupMetadata.from_dict(node)
            else:
                (ArrayV3Metadata if zarr_format == 3 else ArrayV2Metadata).from_dict(node)
    except Exception:
        return False
    return True
