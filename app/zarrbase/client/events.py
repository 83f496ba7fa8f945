"""The events and changes that `Catalog.history`, `Catalog.diff` and `Catalog.watch` return."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

from zarrbase.client.notebooks import tables
from zarrbase.formats import labels
from zarrbase.values.typed import Attributes


@dataclass(frozen=True)
class Change:
    """One change to the array or group at `path`, in an `Event`, a diff or the change feed.

    For the node itself, `kind` is `"created"`, `"deleted"`, `"replaced"` or `"resized"`. For an
    attribute, `attribute` is its name and `kind` is `"added"`, `"changed"` or `"removed"`.

    A diff and the feed also have `"moved"`, and `"written"` for an array's chunks. `regions` then
    lists where they lie, each as a tuple of slices that can index the array. Any other key is
    `"written"` or `"deleted"`, with the key as `path`. The feed has `"purged"` too.

    `old` and `new` are the attribute's values with their types, the shapes for a resize, or the
    paths for a move. Each is None where there is no value, and `...` for one of more than 64 KiB.

    In the feed, `revision`, `time`, `author`, `message` and `action` are as in an `Event`. Pass
    `cursor` as `after` to go on from just after this change, even within its revision.
    """

    path: str
    kind: str
    attribute: str | None
    old: Any
    new: Any
    regions: list[tuple[slice, ...]] | None = field(default=None, hash=False)
    revision: int | None = None
    time: datetime | None = field(default=None, repr=False)
    author: str | None = field(default=None, repr=False)
    message: str | None = field(default=None, repr=False)
    action: str | None = field(default=None, repr=False)
    cursor: str | None = field(default=None, repr=False)

    @staticmethod
    def of(item: dict[str, Any]) -> Change:
        """Build a change from the HTTP API's JSON of it."""
        parsed = {side: _value(item, side) for side in ("old", "new")}
        parsed["regions"] = slices_of(item.get("regions"))
        parsed["time"] = item.get("time") and datetime.fromisoformat(item["time"])
        return Change(**_known(Change, item) | parsed)


@dataclass(frozen=True)
class Chunks:
    """A summary of an event's changes to chunks and to any other keys that are not metadata.

    `written` and `deleted` count the keys, which all lie under `path`. `bytes` is the size of what
    was written.
    """

    path: str
    written: int
    deleted: int
    bytes: int


@dataclass(frozen=True)
class Event:
    """One entry of the history: one thing that a person did, in one revision or several.

    `revision`, `time`, `author` and `message` say which, when, who and why. `before` is the
    revision just before the event: pass it as `as_of` to read the data as it was.

    `action` is `"write"`, `"delete"`, `"move"`, `"copy"`, `"restore"`, `"transaction"`,
    `"merge"`, `"revert"` or `"purge"`, and on a branch also `"branch"` or `"update"`. All but a
    write have the `path` that they acted on. Where they apply, `source` is the path that the data
    came from, `as_of` is the revision that it came from, and `merged` is the branch's name.

    `changes` lists the changes to nodes and attributes. `has_more` is true if that list was cut
    short; ask about a narrower path to see the rest. `chunks` summarises the changes to chunks, or
    is None if there were none, and `arrays` does the same for each array. `under` and `branch` say
    whose history the event is from.
    """

    revision: int
    before: int
    time: datetime
    action: str
    author: str
    message: str | None
    path: str | None
    source: str | None
    as_of: int | None
    changes: list[Change]
    has_more: bool
    chunks: Chunks | None
    arrays: list[Chunks]
    merged: str | None
    under: str
    branch: str | None

    @staticmethod
    def of(item: dict[str, Any]) -> Event:
        """Build an event from one of the JSON items of `Catalog.history_json`."""
        parsed: dict[str, Any] = {
            "changes": list(map(Change.of, item["changes"])),
            "chunks": item["chunks"] and Chunks(**item["chunks"]),
            "arrays": [Chunks(**each) for each in item["arrays"]],
            "time": datetime.fromisoformat(item["time"]),
        }
        return Event(**_known(Event, item) | parsed)


class Changes(list[Change]):
    """A list that a notebook shows as a table."""

    def _table(self) -> tables.Table:
        rows = [
            (one.path or "/", one.kind, one.attribute or "", *_sides(one))
            for one in self[: tables.ROWS + 1]
        ]
        return tables.Table(
            labels.counted(len(self), "change"), ["path", "kind", "attribute", "old", "new"], rows
        )

    _repr_html_, _repr_pretty_ = tables.methods(_table)


class History(list[Event]):
    """A list that a notebook shows as a table."""

    def _table(self) -> tables.Table:
        rows = [
            (
                e.revision,
                tables.local_time(e.time),
                e.author,
                e.action,
                _summary(e),
                e.message or "",
            )
            for e in self[: tables.ROWS + 1]
        ]
        header = ["revision", "time", "author", "action", "changes", "message"]
        return tables.Table(labels.counted(len(self), "event"), header, rows)

    _repr_html_, _repr_pretty_ = tables.methods(_table)


def _sides(change: Change) -> tuple[str, str]:
    if change.regions:
        return "", labels.regions([[(s.start, s.stop) for s in one] for one in change.regions])
    has_old = change.old is not None or change.kind in ("changed", "removed")
    has_new = change.new is not None or change.kind in ("changed", "added")
    return tables.brief(change.old) * has_old, tables.brief(change.new) * has_new


def _summary(event: Event) -> str:
    parts = [f"{event.source} to {event.path}"] if event.source else []
    for change in event.changes[:5] if not parts else ():
        values = " -> ".join(filter(None, _sides(change)))
        what = (
            f"{change.attribute}: {values}"
            if change.attribute and change.kind != "removed"
            else f"{change.attribute or ''} {change.kind}".strip()
        )
        parts.append(what if change.path == event.under else f"{change.path or '/'} {what}")
    if event.chunks:
        parts.append(labels.counted(event.chunks.written + event.chunks.deleted, "chunk"))
    return "; ".join(parts)


def slices_of(regions: list[Any] | None) -> list[tuple[slice, ...]] | None:
    return None if regions is None else [tuple(slice(*ends) for ends in one) for one in regions]


def _known(kind: type[Change | Event], item: dict[str, Any]) -> dict[str, Any]:
    """Leave out the members that a newer server may have added."""
    return {each.name: item[each.name] for each in fields(kind) if each.name in item}


def _value(change: dict[str, Any], side: str) -> Any:
    """Decode the `old` or `new` side of a change. A value that the server omitted gives `...`."""
    if (shown := change[side]) is None or "omitted" in shown:
        return shown and ...
    if change["attribute"] is None:  # A shape or a path.
        return tuple(shown["value"]) if isinstance(shown["value"], list) else shown["value"]
    types = {side: shown["type"]} if shown["type"] else {}
    return Attributes({side: shown["value"]}, types).values()[side]
