"""Converts a cell to an attribute's value: of a wanted type, or of the type that it shows."""

import math
import re
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from zarrbase.errors import InvalidError, InvalidValueError
from zarrbase.sheets.styles import Style
from zarrbase.values import jsontext, numpy_scalars, text_input
from zarrbase.values.printing import as_printed
from zarrbase.values.to_plain import Flat, flatten
from zarrbase.values.typed import Attributes
from zarrbase.values.validation import Budget, ValidationFailure

NUMBER = "number"  # The type of a plain integer that is there, which may become a float.
_NUMPY_TEXT = "fixed_length_utf32"
_NUMERIC = re.compile(r"number|(python\.)?(u?int|float)\d*")
_TIMES = re.compile(r"python\.date|datetime64")
_BOOLEANS = {"true": True, "false": False}
_ANSWERS = _BOOLEANS | dict.fromkeys(("yes", "y", "1", "wahr", "vrai"), True)
_ANSWERS |= dict.fromkeys(("no", "n", "0", "falsch", "faux"), False)
_SPECIAL = {"nan": math.nan, "inf": math.inf, "infinity": math.inf}
_SPECIAL |= {"-inf": -math.inf, "-infinity": -math.inf}
_EXCEL_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!"}
# One of these makes its column text: 007, a hash beside 1234e56, or a version beside 1.10.
_MARKS_IDENTIFIERS = re.compile(r"0\d+|(?=.*\d)(?=.*[a-df])[\da-f]{7,}|\d\.\d\d?\.\d\d?")
# These could be read as numbers, but are more often a well, a list or an address.
_IDENTIFIER = re.compile(r"\d+E\d+|\d{3,}( \d{3})+|\d+(\.\d{3}){3,}|[+-]?0\d.*")


class Cells:
    """Converts the cells of one column. `spells` is true if text may stand for other values."""

    def __init__(self, cells: list[Any], style: Style, spells: bool) -> None:
        self._cells, self._style, self._spells = cells, style, spells
        self._known: dict[tuple[str, str], Flat] = {}

    def value(self, cell: Any, wanted: str) -> Flat:
        """Return a cell's plain value and its type. Raises InvalidError."""
        if type(cell) is not str:
            is_float = type(cell) is int and abs(cell) < 1 << 53 and self._has_floats
            if wanted and not (wanted == "json" and type(cell) in (list, dict)):
                return self._as(text_of(cell), wanted, False)
            return flat(float(cell) if is_float else cell)
        if cell in _EXCEL_ERRORS:
            raise InvalidValueError(f"it shows the error {cell}")
        if (found := self._known.get((cell, wanted))) is None:
            found = self._as(cell, wanted, True) if wanted else flat(self._shown(cell))
            self._known[cell, wanted] = found
        return found

    def date(self, cell: Any) -> str | None:
        """Return a cell's date or time in ISO 8601, if it has one."""
        if isinstance(cell, date):
            return cell.isoformat()
        return self._style.date(cell) if type(cell) is str else None

    @cached_property
    def _has_floats(self) -> bool:
        if not self._spells:
            return any(type(cell) is float for cell in self._cells)
        for text in self._style.texts:
            with suppress(InvalidError):
                if (
                    not _IDENTIFIER.fullmatch(text)
                    and type(self._style.number(text, True)) is float
                ):
                    return True
        return False

    @cached_property
    def _has_identifiers(self) -> bool:
        return any(map(_MARKS_IDENTIFIERS.fullmatch, self._style.texts))

    def _shown(self, text: str) -> Any:
        if not self._spells or self._has_identifiers:
            return text
        if text[0] in "[{":
            with suppress(ValueError):
                return jsontext.loads(text, "the cell")
        if (
            not _IDENTIFIER.fullmatch(text)
            and (number := self._style.number(text, False)) is not None
        ):
            return float(number) if self._has_floats and abs(number) < 1 << 53 else number
        if (word := text.lower()) in _BOOLEANS or (word in _SPECIAL and self._has_floats):
            return (_BOOLEANS | _SPECIAL)[word]
        if (iso := self._style.date(text)) is None:
            return text
        with suppress(InvalidError):  # Python's times end at microseconds.
            return text_input.parse("", iso, "datetime" if "T" in iso else "date").values()[""]
        return iso

    def _as(self, text: str, wanted: str, is_styled: bool) -> Flat:
        """Convert text, which has the table's notation if it `is_styled`, and otherwise JSON's."""
        if wanted == "string":
            return flat(text)
        if wanted == _NUMPY_TEXT:
            return flat(np.str_(text))
        if wanted in ("boolean", "bool") and text.lower() in _ANSWERS:
            text = "true" if _ANSWERS[text.lower()] else "false"
        elif _NUMERIC.fullmatch(wanted) and text[0] != "[":
            number = self._number(text, is_styled)
            # pandas writes 4 as 4.0 in a column that has gaps.
            is_integer = "int" in wanted or (wanted == NUMBER and abs(number) < 1 << 53)
            if is_integer and isinstance(number, float) and number.is_integer():
                number = int(number)
            if wanted == NUMBER or (wanted, type(number)) in (("float", float), ("int", int)):
                return flat(number)
            if (scalar := numpy_scalars.of_plain(number, wanted)) is not None:
                return flat(scalar)
            text = jsontext.dumps(number)
        elif _TIMES.match(wanted):
            text = (self._style.date(text) if is_styled else text) or text
            text = text.removesuffix("T00:00:00") if wanted == "python.date" else text
        try:
            found = text_input.parse("", text, "json" if wanted == NUMBER else wanted)
        except InvalidError as error:
            cause = str(error).removeprefix("attributes['']: ")
            raise InvalidValueError(
                cause if wanted in cause else f"{cause}, for {wanted}"
            ) from None
        return found.plain[""], found.types.get("")

    def _number(self, text: str, is_styled: bool) -> int | float:
        number = (
            self._style.number(text, True) if is_styled else self._style.numbers_in(text).get(".")
        )
        if (number := _SPECIAL.get(text.lower(), number)) is None:
            raise InvalidValueError(f"{text[:80]!r} is not a number")
        return number


def flat(value: Any) -> Flat:
    """Split a value into plain JSON and its type. Raises InvalidValueError."""
    try:
        return flatten(value, Budget())
    except ValidationFailure as failure:
        raise InvalidValueError(failure.reason) from None


def printed(value: Flat) -> Any:
    return (
        value[0] if value[1] is None else as_printed(Attributes({"": value[0]}, {"": value[1]}))[""]
    )


def text_of(cell: Any) -> str:
    """Spell a typed cell in JSON's notation, with no quotes around text."""
    plain = printed(flat(cell))
    if type(plain) is float and plain.is_integer() and abs(plain) < 1 << 53:
        plain = int(plain)
    return plain if type(plain) is str else jsontext.dumps(plain)


def type_of(value: Flat) -> str:
    """Return the type that a value which replaces this one should have, or "" if any will do."""
    plain, described = value
    name = text_input.name_of(plain, described)
    if described is None or name in ("python.int", "python.float"):
        return "" if plain is None else NUMBER if "int" in name else name.removeprefix("python.")
    data_type = described.get("data_type")
    is_named = (
        isinstance(data_type, str) or "time" in name or (name == _NUMPY_TEXT and type(plain) is str)
    )
    if is_named and name != "string" and described.keys() <= {"data_type", "shape", "exact"}:
        return name
    return jsontext.dumps({key: part for key, part in described.items() if key != "exact"})
