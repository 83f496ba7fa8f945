"""Reads a table from a CSV or TSV file."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from charset_normalizer import from_bytes

from zarrbase import limits
from zarrbase.errors import InvalidError
from zarrbase.formats import csv_cells
from zarrbase.sheets import table
from zarrbase.sheets.table import Options, Row, Table

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # What spreadsheet programs write.

csv.field_size_limit(limits.SHEET_BYTES)


def read(data: bytes, options: Options) -> Table:
    """The delimiter is the one that makes the earliest and widest header."""
    text, headers = _decoded(data, options.encoding), []
    for delimiter in _DELIMITERS:
        with suppress(InvalidError):
            for number, cells in islice(_rows(text, delimiter), 4 * table.HEADER_ROWS):
                if table.key_column(cells, options.key) is not None:
                    headers.append((number, -len(cells), delimiter))
                    break
    delimiter = min(headers)[2] if headers else ","
    if found := table.below_header(_rows(text, delimiter), options.key, delimiter):
        return found
    raise table.no_key(options.key, text.strip().splitlines()[:1])


def _decoded(data: bytes, encoding: str | None) -> str:
    found = from_bytes(data, threshold=100, cp_isolation=[encoding] if encoding else _ENCODINGS)
    # Text in another encoding is hardly ever valid UTF-8, however odd that looks.
    in_utf8 = (one for one in found if one.encoding == "utf_8" and b"\0" not in data)
    if (best := next(in_utf8, found.best())) is None:
        tried = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InvalidError(f"the file is neither .xlsx nor text in {tried}; see --encoding")
    return str(best)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for number, cells in enumerate(reader, 1):
        limits.check(f"row {number}", len(cells), 16_384, "columns")
        yield number, [csv_cells.unescaped(table.cleaned(cell)) or None for cell in cells]
    # The reader takes all that follows an unclosed quote as one cell.
    closed = csv.reader([*io.StringIO(text, newline=""), "\n", "end"], reader.dialect)
    if '"' in text and list(closed)[-1] != ["end"]:
        raise InvalidError(f"a quote in row {number} is never closed")
