"""The events of the history, with their typed values."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from zarrbase.values.typed import Attributes


@dataclass(frozen=True)
class Change:
    """One change to the node at `path`.

    Its `kind` is `created`, `deleted`, `replaced` or `resized`, or for an `attribute`, `added`,
    `changed` or `removed`. `old` and `new` are typed values or shapes, None where there is none,
    and `...` for a value that is too long to list.
    """

    path: str
    kind: str
    attribute: str | None
    old: Any
    new: Any


@dataclass(frozen=True)
class Chunks:
    """How many keys that are no documents were written and deleted, all under `path`."""

    path: str
    written: int
    deleted: int
    bytes: int


@dataclass(frozen=True)
class Event:
    """One revision, or a run of them that only wrote chunks. `as_of=before` reads what it changed.

    `action` is `write`, `delete`, `move`, `copy`, `restore`, `transaction` or `purge`. All but the
    first have a `path`, and some a `source` or an `as_of`. `has_more` means that `changes` is cut.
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
        changes = [
            Change(**change | {side: _value(change, side) for side in ("old", "new")})
            for change in item["changes"]
        ]
        chunks = item["chunks"] and Chunks(**item["chunks"])
        time = datetime.fromisoformat(item["time"])
        return replace(Event(**item), changes=changes, chunks=chunks, time=time)


def _value(change: dict[str, Any], side: str) -> Any:
    if (shown := change[side]) is None or "omitted" in shown:
        return shown and ...
    if change["kind"] == "resized":
        return tuple(shown["value"]) if isinstance(shown["value"], list) else shown["value"]
    return Attributes(
        {side: shown["value"]}, {side: shown["type"]} if shown["type"] else {}
    ).values()[side]
