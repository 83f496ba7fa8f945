"""The events that `Catalog.history` returns."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from zarrbase.values.typed import Attributes


@dataclass(frozen=True)
class Change:
    """One change to the array or group at `path`, as listed in `Event.changes`.

    For the node itself, `kind` is `"created"`, `"deleted"`, `"replaced"` or `"resized"`. For an
    attribute, `attribute` is its name and `kind` is `"added"`, `"changed"` or `"removed"`.

    `old` and `new` are the attribute's values with their types, or the shapes for a resize. Each is
    None where there is no value, and `...` for a value of more than 64 KiB.
    """

    path: str
    kind: str
    attribute: str | None
    old: Any
    new: Any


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
    """One entry of the history: a revision, or a run of revisions that only wrote chunks.

    `revision`, `time`, `author` and `message` say which, when, who and why. `before` is the
    revision just before the event: pass it as `as_of` to read the data as it was.

    `action` is `"write"`, `"delete"`, `"move"`, `"copy"`, `"restore"`, `"transaction"` or
    `"purge"`. All but a write have the `path` that they acted on. Where they apply, `source` is the
    path that the data came from, and `as_of` is the revision that it came from.

    `changes` lists the changes to nodes and attributes. `has_more` is true if that list was cut
    short; ask about a narrower path to see the rest. `chunks` summarises the changes to chunks, or
    is None if there were none.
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

    @staticmethod
    def of(item: dict[str, Any]) -> Event:
        """Build an event from one of the JSON items of `Catalog.history_json`."""
        changes = [
            Change(**change | {side: _value(change, side) for side in ("old", "new")})
            for change in item["changes"]
        ]
        chunks = item["chunks"] and Chunks(**item["chunks"])
        time = datetime.fromisoformat(item["time"])
        return replace(Event(**item), changes=changes, chunks=chunks, time=time)


def _value(change: dict[str, Any], side: str) -> Any:
    """Decode the `old` or `new` side of a change. A value that the server omitted gives `...`."""
    if (shown := change[side]) is None or "omitted" in shown:
        return shown and ...
    if change["kind"] == "resized":
        return tuple(shown["value"]) if isinstance(shown["value"], list) else shown["value"]
    types = {side: shown["type"]} if shown["type"] else {}
    return Attributes({side: shown["value"]}, types).values()[side]
