"""What one zarr handle has seen and done. It is kept on the handle, and pickled with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from zarr.storage import StorePath

from zarrbase.client.bases import Base
from zarrbase.formats import merging
from zarrbase.formats.merging import Prints, fingerprint, prints_of

# The fingerprints of values by those of their names, with None for an absent attribute.
type Values = dict[int, int | None]

_NAME = "_zarrbase_record"


@dataclass(slots=True)
class Record:
    """`stored` is what it has written since its base.

    After a conflict it still holds the `refused` values. `unsure` ones may have been stored.
    `left_out` has the positions of the chunks that a resize is about to delete, by their keys.
    """

    base: Base | None = None
    stored: Values = field(default_factory=dict)
    refused: Values = field(default_factory=dict)
    unsure: Values = field(default_factory=dict)
    left_out: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def changes(
        self, seen: Values, held: Prints, named: set[int] | None, own: Mapping[str, Any]
    ) -> Values:
        """What the user named, and what else differs, as after a change in place.

        `held` is what the handle had as it began to save, and `own` is what it has now.
        """
        differing = {a for a in seen | held if seen.get(a) != held.get(a)}
        if named is not None:
            differing -= {a for a, value in self.refused.items() if value == held.get(a)}
        if named is not None and differing - named:
            differing -= merging.differing(
                held, prints_of(dict(own))
            )  # Another thread's, and older.
        return {attribute: held.get(attribute) for attribute in differing | (named or set())}


def at(place: StorePath) -> Record | None:
    record: Record | None = vars(place).get(_NAME)
    return record


def begin(place: StorePath, base: Base) -> None:
    vars(place)[_NAME] = Record(base)


def of(handle: Any) -> Record:
    """Handles of one node that share their metadata, as in a consolidated group, share a record."""
    place, shared = handle.store_path, vars(handle.metadata).setdefault(_NAME, {})
    record: Record = at(place) or shared.get(str(place)) or Record()
    vars(place)[_NAME] = shared[str(place)] = record
    return record


def mirror(node: Any, values: Mapping[str, Any], removed: Iterable[str] | None) -> None:
    """Give a handle plain values that are stored already. None removes all others."""
    own = node.metadata.attributes
    removed = list(own if removed is None else removed)
    for name in removed:
        own.pop(name, None)
    own.update(values)
    of(node).stored |= dict.fromkeys(map(fingerprint, removed)) | prints_of(values)
