"""Settles how a table writes numbers and dates: by an option, or by its unambiguous cells."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any

from zarrbase.errors import InvalidValueError
from zarrbase.sheets import notation
from zarrbase.sheets.table import Options


class Style:
    """The notation of some cells. What they leave open is taken from the `whole` table's."""

    def __init__(
        self, cells: Iterable[Any], options: Options, delimiter: str | None, whole: Style | None
    ) -> None:
        self._cells, self._options, self._delimiter, self._whole = cells, options, delimiter, whole
        self.numbers_in: Callable[[str], dict[str, int | float]] = (
            whole.numbers_in if whole else cache(notation.numbers_in)
        )

    @cached_property
    def texts(self) -> set[str]:
        return {cell for cell in self._cells if type(cell) is str}

    @cached_property
    def _marks(self) -> list[str]:
        """The decimal marks that some cell can only be read with."""
        return [
            mark
            for mark in ".,"
            if any(self.numbers_in(text).keys() == {mark} for text in self.texts if mark in text)
        ]

    @cached_property
    def _orders(self) -> set[str]:
        """The orders of day, month and year in which all the dates can be read."""
        readings = filter(None, map(notation.dates_in, self.texts))
        return set(notation.DATE_ORDERS).intersection(*readings)

    def number(self, text: str, is_expected: bool) -> int | float | None:
        """Return the number that a cell spells, or None. Raises InvalidValueError if ambiguous.

        Unless a number `is_expected`, `1,2` in a table that has decimal points is ambiguous too.
        """
        readings = self.numbers_in(text)
        is_plain = len(readings) != 1 and len(set(readings.values())) < 2
        if self._options.decimal or is_plain:
            return readings.get(self._options.decimal or ".")
        has_likely_point = "." in text and self._delimiter in (",", None)
        for style in (self, self._whole or self):
            marks = style._marks
            # Between commas, another column's 1,2 is too often a list to make 1.250 an integer.
            is_weak = style is not self and marks == [","] and has_likely_point
            if len(marks) == 1 and len(readings) == 2 and not is_weak:
                return readings[marks[0]]
        if len(readings) == 1 and (is_expected or len(marks) < 2):
            return next(iter(readings.values()))
        if len(readings) == 2 and not marks and has_likely_point:
            return readings["."]
        choices = [f"{number} with --decimal '{mark}'" for mark, number in readings.items()]
        choices += ["text with --type COLUMN=string"] * (len(readings) == 1)
        raise InvalidValueError(f"{text!r} is ambiguous: it is {', or '.join(choices)}")

    def date(self, text: str) -> str | None:
        """Return a cell's date or time in ISO 8601, or None. Raises as `number` does."""
        readings = notation.dates_in(text)
        if not readings or self._options.dates in readings:
            return readings.get(self._options.dates or "")
        if self._options.dates:
            raise InvalidValueError(f"{text!r} is not a date in the order {self._options.dates}")
        for style in (self, self._whole or self):
            if len(found := {readings[order] for order in style._orders & self._orders}) == 1:
                return found.pop()
        if not self._orders:
            raise InvalidValueError(
                f"{text!r} is in a column whose dates have different orders; correct them, or give "
                "--type COLUMN=string"
            )
        choices = (f"{readings[order]} with --dates {order}" for order in sorted(self._orders))
        raise InvalidValueError(
            f"{text!r} is ambiguous: it is {', or '.join(choices)}, or text with "
            "--type COLUMN=string"
        )
