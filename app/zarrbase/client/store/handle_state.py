"""What one zarr handle has seen and done. It is kept on the handle, and pickled with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from zarr.core.common import parse_shapelike
from zarr.storage import StorePath

from zarrbase.client.store.merge_base import Base, Memory
from zarrbase.client.store.pipeline import registry
from zarrbase.formats.metadata import merges
from zarrbase.formats.metadata.merges import AttributeHashes, MergeConflict, fingerprint, prints_of

if TYPE_CHECKING:
    from zarrbase.client.store.appends import Reservation

# The fingerprints of values by those of their names, with None for an absent attribute.
type Values = dict[int, int | None]

_NAME = "_zarrbase_record"


@dataclass(slots=True)
class Record:
    """`stored` is what it has written since its base, which may still be one of `candidates`.

    After a conflict it still holds the `refused` values. `unsure` ones may have been stored.
    `left_out` has the keys of the chunks that a resize between two shapes is about to delete.
    """

    base: Base | None = None
    candidates: list[Base] = field(default_factory=list)
    stored: Values = field(default_factory=dict)
    refused: Values = field(default_factory=dict)
    unsure: Values = field(default_factory=dict)
    left_out: dict[tuple[tuple[int, ...], ...], set[str]] = field(default_factory=dict)
    reservation: Reservation | None = None

    def rebase(
        self, path: str, now: Base | None, metadata: Any, changed: set[int] | None, memory: Memory
    ) -> Base:
        """Take the node as it is `now`, for a handle whose base is not known. Raises ConflictError.

        Attributes other than the `changed` ones count as seen with the handle's own values.
        """
        if now is None or not now.has_layout_of(metadata) or memory.rules_out(path, now):
            raise MergeConflict("replaced" if now else "deleted or moved").error(path)
        if changed is not None:
            held = prints_of(metadata.attributes)
            others = merges.differing(now.attributes, held) - changed
            self.stored |= {attribute: held.get(attribute) for attribute in others}
        self.base = now
        return now

    def hold_back(self, old: Any, new: Any, key: str) -> None:
        self.left_out.setdefault((tuple(old), parse_shapelike(new)), set()).add(key)

    def take_held_back(self, old: Any, new: Any) -> list[str]:
        """Those of other shapes are from a resize that was cancelled."""
        held, self.left_out = self.left_out, {}
        return sorted(held.get((tuple(old), tuple(new)), ()))

    def changes(
        self, seen: Values, held: AttributeHashes, named: set[int] | None, own: Mapping[str, Any]
    ) -> Values:
        """What the user named, and what else differs, as after a change in place.

        `held` is what the handle had as it began to save, and `own` is what it has now.
        """
        differing = {a for a in seen | held if seen.get(a) != held.get(a)}
        if named is not None:
            differing -= {a for a, value in self.refused.items() if value == held.get(a)}
        if named is not None and differing - named:
            differing -= merges.differing(
                held, prints_of(dict(own))
            )  # Another thread's, and older.
        return {attribute: held.get(attribute) for attribute in differing | (named or set())}


def at(place: StorePath) -> Record | None:
    record: Record | None = vars(place).get(_NAME)
    return record


def begin(handle: Any, base: Base) -> None:
    vars(handle.store_path).pop(_NAME, None)
    vars(handle.metadata).get(_NAME, {}).pop(_name_of(handle.store, handle.path), None)
    of(handle).base = base


def of(handle: Any) -> Record:
    record = shared(handle.metadata, handle.store, handle.path, at(handle.store_path))
    vars(handle.store_path)[_NAME] = record
    return record


def shared(metadata: Any, store: object, path: str, own: Record | None = None) -> Record:
    """Handles of one node that share their metadata, as in a consolidated group, share a record.

    So does a handle's codec pipeline, which is given the metadata and never the handle.
    """
    known, name = vars(metadata).setdefault(_NAME, {}), _name_of(store, path)
    record: Record = own or known.get(name) or Record()
    known[name] = record
    return record


def _name_of(store: object, path: str) -> tuple[str, ...]:
    host = registry.host_of(store)
    return (host.channel.endpoint.url, host.path, path) if host else (path,)


def mirror(node: Any, values: Mapping[str, Any], removed: Iterable[str] | None) -> None:
    """Give a handle plain values that are stored already. None removes all others."""
    own = node.metadata.attributes
    removed = list(own if removed is None else removed)
    for name in removed:
        own.pop(name, None)
    own.update(values)
    of(node).stored |= dict.fromkeys(map(fingerprint, removed)) | prints_of(values)
