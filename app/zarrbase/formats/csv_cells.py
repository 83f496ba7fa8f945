"""Spells values as the cells of a CSV file, so that no spreadsheet runs them as formulas."""

import json
import re
from typing import Any

_FORMULA = re.compile(r" *[=+\-@\t\r\n]")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # Some programs keep 007 from Excel in this way.


def cell_of(value: Any) -> str:
    is_text = isinstance(value, str)
    text = value if is_text else json.dumps(value, ensure_ascii=False)
    text = text.encode(errors="backslashreplace").decode()
    return f"'{text}" if is_text and _FORMULA.match(text) else text


def unescaped(cell: str) -> str:
    if cell.startswith("'") and _FORMULA.match(cell, 1):
        return cell[1:]
    return found[1] if cell.startswith("=") and (found := _TEXT_FORMULA.fullmatch(cell)) else cell
