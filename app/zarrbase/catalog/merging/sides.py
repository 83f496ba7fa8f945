"""The three trees of a merge, and the conflicts that are found between them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Literal

from zarrbase.catalog.db.database import bounds_of
from zarrbase.catalog.read import changed_keys, conflicts
from zarrbase.catalog.read.changed_keys import Pair
from zarrbase.catalog.read.trees import Tree
from zarrbase.errors import ConflictError
from zarrbase.formats import labels
from zarrbase.formats.metadata.merges import MergeConflict
from zarrbase.formats.metadata.regions import Region
from zarrbase.formats.wire.reports import Conflict

type Side = Literal["source", "target"]

_MOST_AUTHORS, _MOST_LINES = 100, 30


@dataclass(frozen=True)
class Sides:
    """A merge brings the changes from `base` to `source` into `target`, under `roots`.

    `prefer` is the side that wins a conflict. Nodes above the folder `top` are not looked at. With
    `joins`, a node that both sides created in the same form counts as one.
    """

    base: Tree
    source: Tree
    target: Tree
    roots: Sequence[str]
    top: str
    prefer: Side | None = None
    joins: bool = True

    @cached_property
    def incoming(self) -> dict[str, Pair]:
        """The keys that the source has changed, with their rows in the base and in the source."""
        return self._changes(self.source)

    @cached_property
    def concurrent(self) -> dict[str, Pair]:
        """The same for the target. Only a change of a node's structure needs them."""
        return self._changes(self.target)

    def incoming_in(self, path: str) -> list[str]:
        return _under(self._incoming_keys, path)

    def concurrent_in(self, path: str) -> list[str]:
        return _under(self._concurrent_keys, path)

    def agree_on(self, path: str) -> bool:
        """Whether both sides have made the very same changes under `path`."""
        return (own := self.incoming_in(path)) == self.concurrent_in(path) and all(
            changed_keys.is_same(self.incoming[key][1], self.concurrent[key][1]) for key in own
        )

    @cached_property
    def _incoming_keys(self) -> list[str]:
        return sorted(self.incoming)

    @cached_property
    def _concurrent_keys(self) -> list[str]:
        return sorted(self.concurrent)

    def _changes(self, tree: Tree) -> dict[str, Pair]:
        found = (changed_keys.between(self.base, tree, root) for root in self.roots)
        return {key: pair for pairs in found for key, pair in pairs.items()}


def _under(ordered: list[str], path: str) -> list[str]:
    low, high = bounds_of(path).values()
    return ordered[bisect_left(ordered, low) : bisect_left(ordered, high)]


@dataclass(frozen=True, slots=True)
class Finding:
    """A conflict at `path`, before its author is known.

    The other change was made to `key` in the target, by `revision` if that is known already.
    """

    path: str
    kind: Literal["attribute", "shape", "cells", "node", "key", "dimension"]
    key: str | None = None
    attribute: str | None = None
    regions: list[Region] = field(default_factory=list)
    revision: int | None = None
    detail: str = ""


def error_for(
    target: Tree, findings: Sequence[Finding], opening: str, advice: str
) -> ConflictError:
    """Build the error that lists the conflicts, and who made the other change of each."""
    ordered = sorted(findings, key=lambda finding: finding.path)
    found = [_described(target, one, n < _MOST_AUTHORS) for n, one in enumerate(ordered)]
    lines = [f"  {one.message}" for one in found[:_MOST_LINES]]
    if len(found) > _MOST_LINES:
        lines.append(f"  and {len(found) - _MOST_LINES:,} more, in the error's `conflicts`")
    count = labels.counted(len(found), "conflict")
    error = ConflictError(
        "\n".join([f"{opening} has {count}, so nothing was changed:", *lines, advice])
    )
    error.path, error.author = found[0].path, found[0].author
    error.field = "shape" if found[0].kind == "shape" else found[0].attribute
    error.conflicts = [asdict(one) for one in found]
    return error


def _described(target: Tree, finding: Finding, with_author: bool) -> Conflict:
    revision, author, when = finding.revision, None, ""
    if with_author and revision is None and finding.key is not None:
        verb = "resized" if finding.kind == "shape" else "changed"
        revision = conflicts.revision_behind(
            target, finding.key, MergeConflict(verb, finding.attribute)
        )
    if with_author:
        author, when = conflicts.author_of(target.connection, revision)
    what = {
        "attribute": f"the attribute {finding.attribute!r}",
        "shape": "the shape",
        "cells": f"the cells {labels.regions(finding.regions)}",
    }.get(finding.kind)
    parts = filter(None, (what, finding.detail, author and f"changed by {author}{when}"))
    message = f"{finding.path or '/'}: {'; '.join(parts) or 'the value'}"
    regions = finding.regions or None
    return Conflict(
        finding.path, finding.kind, finding.attribute, regions, author, revision, message
    )
