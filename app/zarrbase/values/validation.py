"""Validation errors that say where in a nested value they arose, and limits on a request's size.

The location is collected while the error propagates, so valid values pay nothing for it.
"""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager

from zarrbase import limits
from zarrbase.errors import InvalidValueError

_ITEMS = f"items, where a list or an object is {limits.CONTAINER_ITEMS}"


class ValidationFailure(Exception):
    """A value cannot be stored, or does not fit its type."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.trail: list[str | int] = []

    def inside(self, step: str | int) -> ValidationFailure:
        """Add one enclosing key or index to the location, and return this error."""
        self.trail.append(step)
        return self


def not_a(what: str, value: object) -> ValidationFailure:
    return ValidationFailure(f"{shown(value)} is not {what}")


def too_deep() -> ValidationFailure:
    return ValidationFailure(
        f"it contains itself, or nests over the limit of {limits.NESTING_DEPTH} levels"
    )


def shown(value: object) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # An integer with too many digits to print.
        return "the value"


@contextmanager
def located(root: str = "") -> Iterator[None]:
    """Turn a ValidationFailure into an InvalidValueError such as `attributes.tags[2]: ...`."""
    try:
        yield
    except ValidationFailure as failure:
        steps = [
            f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r}]"
            for step in reversed(failure.trail[-12:])
        ]
        place = (root + "".join(steps)).removeprefix(".")
        raise InvalidValueError(f"{place}: {failure.reason}" if place else failure.reason) from None


class Budget:
    """Limits the size of one request's values, since a few bytes can describe huge ones."""

    def __init__(self) -> None:
        self._spent = self._items = 0

    def count(self, scalars: int, containers: int = 0) -> None:
        self._items += scalars + limits.CONTAINER_ITEMS * containers
        limits.check("the number of values", self._items, limits.ITEMS, _ITEMS)

    def spend(self, shape: tuple[int, ...], item_bytes: int) -> None:
        cells = rows = 1
        for length in shape:
            cells *= length
            rows = max(rows, cells)
        # An empty list, or an element of no bytes, still takes three characters of JSON.
        self._spent += cells * item_bytes or 3 * rows
        limits.check("the size of the typed values", self._spent, limits.METADATA_BYTES)
