"""Drops consolidated metadata if one member would stop zarr from opening the whole group.

zarr parses every member of a consolidated group when it opens the group, and fails on the first
that it does not understand. Which members those are depends on the codecs installed here.
"""

import json
from collections.abc import Iterable
from typing import Any

from zarr.core.group import GroupMetadata
from zarr.core.metadata import ArrayV2Metadata, ArrayV3Metadata

from zarrbase.formats import keys
from zarrbase.formats.metadata import consolidated, documents


def usable(key: str, data: bytes) -> bytes | None:
    """Return `data` if zarr can parse all its consolidated members.

    Otherwise, return a v3 document without the members, or None in place of a v2 `.zmetadata`.
    """
    if keys.name_of(key) == keys.ZMETADATA:
        members = json.loads(data)["metadata"].items()
        nodes = (node for key, node in members if keys.name_of(key) != keys.ZATTRS)
        return data if _can_parse_all(nodes, 2) else None
    if _can_parse_all(json.loads(data)[documents.CONSOLIDATED]["metadata"].values(), 3):
        return data
    return consolidated.attach(data.decode(), consolidated.UNLISTED).encode()


def _can_parse_all(nodes: Iterable[dict[str, Any]], zarr_format: int) -> bool:
    # Most arrays of a tree share their structure, so parse each distinct structure only once.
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
