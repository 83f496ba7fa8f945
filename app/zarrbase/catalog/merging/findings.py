"""The conflicts that a merge finds, and the error that lists them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

from zarrbase.catalog.read import conflicts
from zarrbase.catalog.read.trees import Tree
from zarrbase.errors import ConflictError
from zarrbase.formats import labels
from zarrbase.formats.metadata.merges import MergeConflict
from zarrbase.formats.metadata.regions import Region
from zarrbase.formats.wire.reports import Conflict

_MOST_AUTHORS, _MOST_LINES = 100, 30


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
