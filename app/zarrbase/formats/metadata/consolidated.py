"""Builds consolidated metadata from the documents below a group, on each read.

zarr trusts consolidated metadata and does not look further, so a tree is consolidated only where
that gives the same answers as reading its nodes one by one.
"""

import json
from dataclasses import dataclass

from zarrbase.formats import keys
from zarrbase.formats.metadata import documents
from zarrbase.values import jsontext

# zarr parses every member when it opens the group, at about 0.12 ms each.
MOST_NODES = 10_000
MOST_BYTES = 16 << 20

# zarr accepts this as consolidated metadata, and then falls back to listing the store.
UNLISTED = "{}"
# The documents of a group with no attributes.
GROUPS = {keys.ZARR_JSON: '{"zarr_format":3,"node_type":"group"}', keys.ZGROUP: '{"zarr_format":2}'}


@dataclass(frozen=True, slots=True)
class Member:
    """A stored document, with its key relative to the group."""

    key: str
    kind: str | None
    text: str
    identity: int | None = None


def with_plain_folders(members: list[Member]) -> list[Member]:
    """Add a group for each plain folder above a node, in the format of the first node below it."""
    found, known = list(members), {keys.parent_of(member.key) for member in members if member.kind}
    for member in (member for member in members if member.kind):
        name = keys.ZARR_JSON if keys.name_of(member.key) == keys.ZARR_JSON else keys.ZGROUP
        for folder in set(keys.ancestors_of(member.key)) - known:
            found.append(Member(keys.join(folder, name), "group", GROUPS[name]))
            known.add(folder)
    return sorted(found, key=lambda member: member.key)


def inline(members: list[Member]) -> str | None:
    """Return a v3 group's `consolidated_metadata`, or None if the tree cannot be consolidated."""
    nodes = {keys.parent_of(m.key): m for m in members if keys.name_of(m.key) == keys.ZARR_JSON}
    if not _is_connected(nodes):
        return None
    metadata = _object({path: member.text for path, member in nodes.items() if path})
    return f'{{"kind":"inline","must_understand":false,"metadata":{metadata}}}'


def zmetadata(members: list[Member]) -> str | None:
    """Return a v2 group's `.zmetadata`, or None if the tree cannot be consolidated."""
    v2 = [member for member in members if keys.name_of(member.key) != keys.ZARR_JSON]
    node_docs = [member for member in v2 if member.kind]
    nodes = {keys.parent_of(member.key): member for member in node_docs}
    if len(nodes) != len(node_docs) or not _is_connected(nodes):
        return None
    metadata = _object({m.key: m.text for m in v2 if keys.parent_of(m.key) in nodes})
    return f'{{"metadata":{metadata},"zarr_consolidated_format":1}}'


def identities(members: list[Member], zarr_format: int) -> dict[str, int]:
    """Return the identity of each array in one Zarr format, by its path."""
    name = keys.ZARR_JSON if zarr_format == 3 else keys.ZARRAY
    return {
        keys.parent_of(m.key): m.identity
        for m in members
        if m.kind == "array" and m.identity is not None and keys.name_of(m.key) == name
    }


def attach(group_text: str, consolidated: str) -> str:
    """Return the text of a v3 group with `consolidated` as its `consolidated_metadata`."""
    if f'"{documents.CONSOLIDATED}"' in group_text:
        content = documents.without(json.loads(group_text), documents.CONSOLIDATED)
        group_text = jsontext.dumps(content)
    return f'{group_text.rstrip()[:-1]},"{documents.CONSOLIDATED}":{consolidated}}}'


def _is_connected(nodes: dict[str, Member]) -> bool:
    """Return whether the root is a group, and every other node is an array or group in a group."""
    groups = {path for path, member in nodes.items() if member.kind == "group"}
    return "" in groups and all(
        member.kind and keys.parent_of(path) in groups for path, member in nodes.items()
    )


def _object(texts: dict[str, str]) -> str:
    return "{" + ",".join(f"{json.dumps(name)}:{text}" for name, text in texts.items()) + "}"
