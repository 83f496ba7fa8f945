"""Reads a table from an Excel workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

import openpyxl

from zarrbase import limits
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.sheets import table
from zarrbase.sheets.table import Options, Row, Table

warnings.filterwarnings("ignore", module="openpyxl")  # It warns of styles that it leaves out.


def read(data: bytes, options: Options) -> Table:
    """Read the one visible sheet that has the key's column, or the sheet that the options name."""
    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
        limits.check("the unpacked workbook", unpacked, 4 * limits.SHEET_BYTES)
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if _is_wanted(sheet, options.sheet)]
        if not sheets:
            raise InvalidError(f"there is no sheet {options.sheet!r} among {book.sheetnames}")
        tables = {s.title: t for s in sheets if (t := table.below_header(_rows(s), options.key))}
        if not tables:
            first = (row for _, row in _rows(sheets[0]) if any(c is not None for c in row))
            raise table.no_key(options.key, next(first, []))
    except ZarrbaseError:
        raise
    except Exception as error:  # openpyxl has no class for a damaged file.
        raise InvalidError(f"the file is not a readable .xlsx workbook: {error}") from None
    if len(tables) > 1:
        raise InvalidError(f"the sheets {list(tables)} could each be meant; choose with --sheet")
    return next(iter(tables.values()))


def _is_wanted(sheet: Any, name: str | None) -> bool:
    return bool(sheet.sheet_state == "visible" if name is None else sheet.title == name)


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state a wrong size.
    count = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        limits.check("the sheet", count := count + len(cells) + 1, limits.SHEET_CELLS, "cells")
        yield number, list(map(_value, cells))


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return table.cleaned(value) or None
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return f"{value:0{len(cell.number_format)}}"  # An identifier that shows as 007.
    if type(value) is datetime and value.time() == time() and "h" not in cell.number_format.lower():
        return value.date()
    return value.isoformat() if type(value) is time else value
