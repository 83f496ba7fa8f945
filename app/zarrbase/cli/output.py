"""Prints tables, JSON and CSV, escaping users' text so that no terminal or spreadsheet runs it."""

import codecs
import csv
import io
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from zarrbase.formats import labels
from zarrbase.formats.csv_cells import cell_of


def print_json(value: Any, indent: int | None = None) -> None:
    from zarrbase.values import jsontext

    text = jsontext.strict(json.dumps(value, indent=indent, ensure_ascii=False))
    print(text.encode(errors="backslashreplace").decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print rows in aligned columns, without truncating any cell."""
    for line in labels.aligned([*([header] if header else []), *rows]):
        print(line)


def print_rows(header: Sequence[str], rows: Sequence[Sequence[Any]], if_none: str) -> None:
    if rows:
        print_table(header, rows)
    else:
        print(if_none, file=sys.stderr)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    # Windows would turn each line break into two.
    if sys.platform == "win32" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(newline="")
    writer = csv.writer(sys.stdout)
    writer.writerow(map(cell_of, header))
    writer.writerows(map(cell_of, row) for row in rows)


def allow_any_script() -> None:
    """Write UTF-8, except to a terminal with another encoding, which gets escapes for the rest."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.encoding.lower().startswith("utf"):
            keeps = stream.isatty() and codecs.lookup(stream.encoding).name != "ascii"
            stream.reconfigure(
                encoding=stream.encoding if keeps else "utf-8", errors="backslashreplace"
            )


def time_text(time: datetime | str) -> str:
    """Format a time in the local zone, as text that --as-of accepts."""
    instant = datetime.fromisoformat(time) if isinstance(time, str) else time
    return instant.astimezone().isoformat(timespec="seconds")
