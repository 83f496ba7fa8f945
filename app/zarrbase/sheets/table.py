"""A table of annotations: its header and rows, and the options that say how to read them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from zarrbase import limits
from zarrbase.errors import InvalidError
from zarrbase.formats import csv_cells, labels

type Row = tuple[int, list[Any]]  # Its number, and a cell for each column. None is empty.
type Decimal = Literal[".", ","]
type DateOrder = Literal["dmy", "mdy", "ymd"]

HEADER_ROWS = 50  # The header is looked for in this many rows.
# The columns that `to_pandas` puts before the attributes.
OUTLINE = "path", "kind", "dtype", "shape", "dims", "modified", "author"
_PADDING = " \t\r\n\0\xa0\u2007\u202f\u3000\u200b\ufeff"
_SEPARATORS = re.compile(r"[\s_-]+")


@dataclass(frozen=True, slots=True)
class Options:
    """The fields are as the arguments of `Catalog.annotate`."""

    key: str = "path"
    types: Mapping[str, str] = field(default_factory=dict)
    decimal: Decimal | None = None
    dates: DateOrder | None = None
    sheet: str | None = None
    encoding: str | None = None


@dataclass(frozen=True, slots=True)
class Table:
    """`key` is the place of the column that finds nodes.

    A table from a text file has a `delimiter`, and its cells are text that may spell any value.
    """

    columns: list[str]
    rows: list[Row]
    key: int
    delimiter: str | None = None
    is_file: bool = True

    def place(self, row: int, column: int) -> str:
        """Name a cell for a message."""
        from openpyxl.utils import get_column_letter

        where = f"cell {get_column_letter(column + 1)}{row}" if self.is_file else f"row {row}"
        return f"{where} ({self.columns[column]})"


def types_in(pairs: Iterable[str]) -> dict[str, str]:
    """Parse texts such as `id=string`."""
    found = [pair.rpartition("=") for pair in pairs]
    if not all(column for column, _, _ in found):
        raise InvalidError("a type is given as COLUMN=TYPE, such as sample_id=string")
    return {column.strip(): name.strip() for column, _, name in found}


def cleaned(text: str) -> str:
    """Return text without the differences that a person cannot see in a sheet."""
    text = text.strip(_PADDING).replace("\r\n", "\n")
    return text if text.isascii() else unicodedata.normalize("NFC", text.replace("\xa0", " "))


def folded(name: str) -> str:
    """Return what is equal for names that differ only in letter case, spaces or hyphens."""
    return _SEPARATORS.sub("_", cleaned(name).casefold())


def key_column(cells: Sequence[Any], key: str) -> int | None:
    """Return the place of the key's name in a row, if that row could be the header."""
    names = [cell if isinstance(cell, str) else "" for cell in cells]
    alike = [n for n, name in enumerate(names) if folded(name) == folded(key)]
    if not alike or sum(cell is not None for cell in cells) < 2:
        return None
    return next((n for n in alike if names[n] == key), alike[0])


def below_header(rows: Iterable[Row], key: str, delimiter: str | None = None) -> Table | None:
    """Return the table that starts at the first row which names the key, or None if none does."""
    rows = (row for row in rows if any(cell is not None for cell in row[1]))
    for _, (_, header) in zip(range(HEADER_ROWS), rows, strict=False):
        if (place := key_column(header, key)) is not None:
            names = _names(["" if cell is None else str(cell) for cell in header], place)
            body = [_fitted(row, len(names), delimiter) for row in _limited(rows)]
            return Table(names, [row for row in body if row[1] != header], place, delimiter)
    return None


def of_values(columns: list[Any], rows: list[Any], key: str) -> Table:
    """Return the table for a list of names and a list of rows of typed values."""
    if not all(isinstance(name, str) for name in columns):
        raise InvalidError("columns must be a list of names")
    if not all(isinstance(row, list) and len(row) == len(columns) for row in rows):
        raise InvalidError("each of the rows must be a list with a value for each column")
    names = list(map(cleaned, columns))
    if (place := key_column(names, key)) is None:
        raise no_key(key, names)
    body = [(n, [None if _is_blank(c) else c for c in row]) for n, row in enumerate(rows)]
    filled = (row for row in body if any(cell is not None for cell in row[1]))
    return Table(_names(names, place), list(_limited(filled)), place, is_file=False)


def no_key(key: str, first: Sequence[Any]) -> InvalidError:
    shown = labels.cut(", ".join(repr(str(cell)) for cell in first if cell is not None), 300)
    return InvalidError(
        f"the table needs a header with the column {key!r} and at least one other, but "
        f"{f'it starts with {shown}' if shown else 'it is empty'}; --key names the column that "
        "finds the nodes"
    )


def _names(header: list[str], key: int) -> list[str]:
    """Return the columns' names, as they were before a search's result went through pandas."""
    if {"dims", "modified"} <= set(header):
        return [f"@{n}" if n in OUTLINE and at != key else n for at, n in enumerate(header)]
    # `read_csv` numbers the second column of a name.
    second = {f"{name}.1": name for name in OUTLINE if name in header}
    return [second.get(name, name) for name in map(csv_cells.unescaped, header)]


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell


def _limited(rows: Iterable[Row]) -> Iterable[Row]:
    for count, row in enumerate(rows, 1):
        limits.check("the table", count, limits.BATCH_KEYS, "rows")
        limits.check("the table", count * len(row[1]), limits.SHEET_CELLS, "cells")
        yield row


def _fitted(row: Row, width: int, delimiter: str | None) -> Row:
    number, cells = row
    if len(cells) > width and any(cell is not None for cell in cells[width:]):
        advice = f"put quotes around a cell that has a {delimiter!r}" if delimiter else "name each"
        raise InvalidError(f"row {number} has more cells than the header has columns; {advice}")
    return number, cells[:width] + [None] * (width - len(cells))
