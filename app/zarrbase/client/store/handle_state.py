"""Tracks what each zarr handle has read and written. The state is kept and pickled with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from zarr.core.common import parse_shapelike
from zarr.storage import StorePath

from zarrbase.client.store.merge_base import Base, ReadCache
from zarrbase.client.store.pipeline import registry
from zarrbase.formats.metadata import merges
from zarrbase.formats.metadata.merges import AttributeHashes, attribute_hashes, fingerprint

if TYPE_CHECKING:
    from zarrbase.client.store.appends import Reservation

# Attribute hashes (the hash of a name to the hash of its value), with None for an absent attribute.
type Values = dict[int, int | None]

_STATE_ATTRIBUTE = "_zarrbase_record"


@dataclass(slots=True)
class HandleState:
    """One handle's merge base, and the edits that it has made since.

    Until `base` is known, it may be any of `candidates`. `stored` has the attributes that the
    handle has written since its base. `refused` has those that met a conflict, which the handle
    still holds. `unconfirmed` has those of a write whose outcome is unknown. `deferred` has the
    keys of the chunks that a resize is about to delete, by the old and the new shape.
    """

    base: Base | None = None
    candidates: list[Base] = field(default_factory=list)
    stored: Values = field(default_factory=dict)
    refused: Values = field(default_factory=dict)
    unconfirmed: Values = field(default_factory=dict)
    deferred: dict[tuple[tuple[int, ...], ...], set[str]] = field(default_factory=dict)
    reservation: Reservation | None = None

    def rebase(
        self, path: str, now: Base | None, metadata: Any, changed: set[int] | None, cache: ReadCache
    ) -> Base:
        """Use the node as it is `now` as the base of a handle whose own base is unknown.

        Attributes other than the `changed` ones count as seen with the handle's own values. Raises
        ConflictError if the node has been deleted, moved or replaced.
        """
        if now is None or not now.has_layout_of(metadata) or cache.rules_out(path, now):
            raise merges.MergeConflict("replaced" if now else "deleted or moved").error(path)
        if changed is not None:
            held = attribute_hashes(metadata.attributes)
            others = merges.differing(now.attributes, held) - changed
            self.stored |= {attribute: held.get(attribute) for attribute in others}
        self.base = now
        return now

    def defer_delete(self, old: Any, new: Any, key: str) -> None:
        self.deferred.setdefault((tuple(old), parse_shapelike(new)), set()).add(key)

    def take_deferred(self, old: Any, new: Any) -> list[str]:
        """Return the deletes for this resize. Drop any others, which are from a cancelled one."""
        held, self.deferred = self.deferred, {}
        return sorted(held.get((tuple(old), tuple(new)), ()))

    def changes(
        self, seen: Values, held: AttributeHashes, named: set[int] | None, own: Mapping[str, Any]
    ) -> Values:
        """Return the attributes to save: those that the user `named`, and any mutated in place.

        `seen` is what the handle last read or wrote, `held` is what it had as it began to save, and
        `own` is what it has now.
        """
        differing = {a for a in seen | held if seen.get(a) != held.get(a)}
        if named is not None:
            differing -= {a for a, value in self.refused.items() if value == held.get(a)}
        if named is not None and differing - named:
            # Another thread has changed these since this save began, so `held` is outdated.
            differing -= merges.differing(held, attribute_hashes(dict(own)))
        return {attribute: held.get(attribute) for attribute in differing | (named or set())}


def at(place: StorePath) -> HandleState | None:
    """Return the state that is attached to a handle's `store_path`, if there is any."""
    state: HandleState | None = vars(place).get(_STATE_ATTRIBUTE)
    return state


def begin(handle: Any, base: Base) -> None:
    """Give a handle that has just created its node a fresh state with this base."""
    vars(handle.store_path).pop(_STATE_ATTRIBUTE, None)
    vars(handle.metadata).get(_STATE_ATTRIBUTE, {}).pop(_state_key(handle.store, handle.path), None)
    of(handle).base = base


def of(handle: Any) -> HandleState:
    """Return a handle's state, which is created and attached on first use."""
    state = shared(handle.metadata, handle.store, handle.path, at(handle.store_path))
    vars(handle.store_path)[_STATE_ATTRIBUTE] = state
    return state


def shared(metadata: Any, store: object, path: str, own: HandleState | None = None) -> HandleState:
    """Return the state that is kept on a metadata object for the node at `path`.

    Handles of one node that share their metadata, as in a consolidated group, share this state. So
    does a handle's codec pipeline, which is given the metadata and never the handle.
    """
    known, name = vars(metadata).setdefault(_STATE_ATTRIBUTE, {}), _state_key(store, path)
    state: HandleState = own or known.get(name) or HandleState()
    known[name] = state
    return state


def _state_key(store: object, path: str) -> tuple[str, ...]:
    host = registry.host_of(store)
    if host is None:
        return (path,)
    return host.channel.endpoint.url, host.channel.endpoint.branch or "", host.path, path


def update_attributes(node: Any, values: Mapping[str, Any], removed: Iterable[str] | None) -> None:
    """Update a handle with plain attribute values that have already been stored.

    If `removed` is None, all its other attributes are removed.
    """
    own = node.metadata.attributes
    removed = list(own if removed is None else removed)
    for name in removed:
        own.pop(name, None)
    own.update(values)
    of(node).stored |= dict.fromkeys(map(fingerprint, removed)) | attribute_hashes(values)
