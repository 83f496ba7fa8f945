"""Refusing a value with its place, which is gathered only on the way out of a failure."""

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
        self.trail.append(step)
        return self


def not_a(what: str, value: object) -> ValidationFailure:
    return ValidationFailure(f"{shown(value)} is not {what}")


def too_deep() -> ValidationFailure:
    return ValidationFailure(
        f"it holds itself, or nests over the limit of {limits.NESTING_DEPTH} levels"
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
    except ValidationFailure as misfit:
        steps = [
            f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r}]"
            for step in reversed(misfit.trail[-12:])
        ]
        place = (root + "".join(steps)).removeprefix(".")
        raise InvalidValueError(f"{place}: {misfit.reason}" if place else misfit.reason) from None


class Budget:
    """Bounds what one request's values may grow to, since a few bytes can describe huge ones."""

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
