"""The `Attributes` class, which holds named values as plain JSON together with their types."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from zarrbase.values.from_plain import restore
from zarrbase.values.to_plain import Flat, Type, flatten
from zarrbase.values.validation import Budget, located, not_a


@dataclass(frozen=True, slots=True)
class Attributes:
    """Plain JSON values by name, and the types of those that have one."""

    plain: dict[str, Any]
    types: dict[str, Type] = field(default_factory=dict)
    # The original typed values, if they are available, which saves restoring them.
    source: Mapping[str, Any] | None = field(default=None, compare=False)

    @staticmethod
    def of(values: Any, place: str = "attributes", budget: Budget | None = None) -> Attributes:
        """Flatten a mapping of values. Raises InvalidValueError, naming the one at fault."""
        with located(place):
            if not isinstance(values, Mapping):
                raise not_a("a mapping of names to values", values)
            plain, described = flatten(values, budget or Budget())
        return Attributes(plain, described["members"] if described else {}, values)

    def values(self, place: str = "attributes", budget: Budget | None = None) -> dict[str, Any]:
        """Return the typed values. Raises InvalidValueError for one that does not fit its type."""
        if self.source is not None:
            return {name: self.source[name] for name in self.plain}
        if self.types == {} and type(self.plain) is dict:
            return dict(self.plain)
        with located(place):
            values: dict[str, Any] = restore(
                self.plain, {"members": self.types}, budget or Budget()
            )
        return values

    def flat(self, name: str) -> Flat | None:
        """Return an attribute's plain value and its type, or None if it is absent."""
        return (self.plain[name], self.types.get(name)) if name in self.plain else None

    def only(self, names: list[str]) -> Attributes:
        """Return only the named attributes, in that order. Missing names are ignored."""
        return Attributes(
            {name: self.plain[name] for name in names if name in self.plain},
            {name: self.types[name] for name in names if name in self.types},
            self.source,
        )

    def patched(self, new: Attributes, removed: list[str]) -> Attributes:
        """Return a copy with `new` set and `removed` deleted. Added attributes go last."""
        plain, types = dict(self.plain), dict(self.types)
        for name in removed:
            plain.pop(name, None)
        for name in (*removed, *new.plain):
            types.pop(name, None)
        return Attributes(plain | new.plain, types | new.types)
