"""Prints tables, JSON and CSV, escaping users' text so that no terminal or spreadsheet runs it."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from zarrbase.formats.csv_cells import cell_of


def shown(value: Any) -> str:
    """Format a value on one line, escaping control characters that a terminal would obey."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_json(value: Any, indent: int | None = None) -> None:
    from zarrbase.values import jsontext

    text = jsontext.strict(json.dumps(value, indent=indent, ensure_ascii=False))
    print(text.encode(errors="backslashreplace").decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print rows in aligned columns, without truncating any cell."""
    from rich.cells import cell_len

    lines = [[shown(cell) for cell in row] for row in (*([header] if header else []), *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell + " " * (min(width, 80) - cell_len(cell))
            for cell, width in zip(line, widths, strict=True)
        )
        print("  ".join(cells).rstrip())


def print_rows(header: Sequence[str], rows: Sequence[Sequence[Any]], if_none: str) -> None:
    if rows:
        print_table(header, rows)
    else:
        print(if_none, file=sys.stderr)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(map(cell_of, header))
    writer.writerows(map(cell_of, row) for row in rows)


def time_text(time: datetime | str) -> str:
    """Format a time in the local zone, as text that --as-of accepts."""
    instant = datetime.fromisoformat(time) if isinstance(time, str) else time
    return instant.astimezone().isoformat(timespec="seconds")
