"""The result of `Catalog.annotate`."""

from functools import cached_property
from typing import Any

from zarrbase.client.events import Change, Changes
from zarrbase.formats import labels

_SHOWN_KEYS = 20


class Annotated:
    """What an annotation did, or in a dry run would do. Printing it gives a summary.

    `revision` is None if nothing was stored. `matched` counts the nodes that rows found, and
    `changed` those that differ now. `unmatched` maps each key that found no node to the numbers of
    its rows, and `repeated` does so for keys that several rows have. `notes` has any remarks.
    """

    def __init__(self, **reply: Any) -> None:
        self.revision: int | None = reply["revision"]
        self.matched: int = reply["matched"]
        self.changed: int = reply["changed"]
        self.unmatched: dict[str, list[int]] = reply["unmatched"]
        self.repeated: dict[str, list[int]] = reply["repeated"]
        self.notes: list[str] = reply["notes"]
        self.changes_json: list[dict[str, Any]] = reply["changes"]

    @cached_property
    def changes(self) -> list[Change]:
        """Each attribute that differs, with its `path`, `attribute`, `old` and `new` value."""
        return Changes(map(Change.of, self.changes_json))

    def __repr__(self) -> str:
        count = labels.counted(len(self.changes_json), "attribute")
        what = f"{count} of {self.changed:,} of the {labels.counted(self.matched, 'node')} matched"
        if self.revision is not None:
            first = f"Changed {what}, in revision {self.revision}."
        else:
            first = f"Would change {what}." if self.changed else "Nothing differs."
        lists = _listed("No node matches", self.unmatched), _listed("Repeated", self.repeated)
        return "\n".join([first, *filter(None, lists), *self.notes])


def _listed(title: str, rows: dict[str, list[int]]) -> str:
    named = [
        f"{labels.cut(key, 80)!r} (row{'s' * (len(own) > 1)} {labels.cut(str(own)[1:-1], 60)})"
        for key, own in rows.items()
    ]
    more = f" and {len(named) - _SHOWN_KEYS:,} more" if len(named) > _SHOWN_KEYS else ""
    return f"{title}: {', '.join(named[:_SHOWN_KEYS])}{more}" if named else ""
