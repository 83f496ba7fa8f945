"""Builds and edits query text, for example to add or remove a condition."""

import json
import re
from contextlib import suppress
from typing import Any

from zarrbase.errors import QueryError
from zarrbase.query import fields, parser
from zarrbase.query.tree import fields_in

# An apostrophe within a word begins no text, since the search box takes plain words too.
QUOTED = r"""(?:(?<!\w)e?|(?<=like))'[^']*'|"[^"]*"|`[^`]*`|‘[^’]*’|“[^”]*”"""
_PIECES = re.compile(rf"{QUOTED}|[()]|(?<![\w.@-])(?:and|or|between)(?![\w-])", re.IGNORECASE)
_VALUE = re.compile(r"""\s*(?:[\d'"+-]|\.\d|inf\b)""", re.IGNORECASE)
_NAMES = re.compile(r"(?:`[^`]*`|[^,])+")
_NON_FINITE = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}


def literal(value: Any, kind: str) -> str:
    """Return a facet's value as a literal in the query language, on one line."""
    if kind == "text":
        text = value.replace("'", "''")
        if text.isprintable():
            return f"'{text}'"
        escaped = (json.dumps(c)[1:-1] if c < " " or c == "\\" else c for c in text)
        return f"e'{''.join(escaped)}'"
    if kind in ("boolean", "null"):
        return {True: "true", False: "false", None: "null"}[value]
    return _NON_FINITE.get(value, str(value))


def field_named(name: str) -> str:
    """Return a field as it is, and any other name of an attribute in backticks."""
    with suppress(QueryError):
        parser.parse_field(name)
        return name
    return name if name.startswith("@") else f"`{name.replace('`', '``')}`"


def renamed(text: str, old: str, new: str) -> str:
    """Replace a field by another. Values and longer names that contain it stay as they are."""
    pattern = rf"(?<![\w.@`])({re.escape(old)})(?![\w.`])|{QUOTED}"
    return re.sub(pattern, lambda found: new if found[1] else found[0], text)


def bounded(text: str, field: str, low: str, high: str) -> str:
    """Return the query with new bounds on `field`. An empty bound is left unchanged."""
    parts = parts_of(text)
    high += "T23:59:59.999999999" if re.fullmatch(r"\d{4}-\d\d-\d\d", high) else ""  # A whole day.
    for start, end in ((f"{field} >= ", low), (f"{field} <= ", high)):
        if end:
            parts = [part for part in parts if not part.startswith(start)]
            parts.append(start + re.sub(r"(?<=-\d\d) (?=\d\d:)", "T", end))
    return " and ".join(parts)


def split(text: str) -> list[str]:
    """Split a query at each `and` and `or` outside parentheses. Those words are the odd items."""
    pieces, start, depth, is_range = [], 0, 0, False
    for piece in _PIECES.finditer(text):
        word = piece[0].lower()
        if word == "between" or (is_range and word == "and"):  # That `and` joins two ends.
            is_range = word == "between" and bool(_VALUE.match(text, piece.end()))
            continue
        depth += (word == "(") - (word == ")")
        if not depth and word in ("and", "or"):
            pieces += [text[start : piece.start()].strip(), word]
            start = piece.end()
    return [*pieces, text[start:].strip()]


def parts_of(text: str) -> list[str]:
    """Split a valid query into the conditions that it joins with `and` at the top level."""
    pieces = split(text)
    return [f"({text.strip()})"] if "or" in pieces[1::2] else list(filter(None, pieces[::2]))


def toggled(text: str, condition: str) -> str:
    """Remove `condition` from the query if it is there, and otherwise add it."""
    parts = parts_of(text)
    rest = [part for part in parts if part != condition]
    return " and ".join(rest if condition in parts else [*parts, condition])


def names_in(text: str) -> list[str]:
    """Split a comma-separated list of fields, dropping duplicates."""
    return list(dict.fromkeys(filter(None, map(str.strip, _NAMES.findall(text)))))


def named_in(text: str) -> list[str]:
    """Return the attributes and derived fields that a query tests, except shortened ones."""
    keys = (field.key for field in fields_in(parser.parse(text)))
    own = (key for key in keys if not key.startswith("@") or fields.is_derived(key))
    return list(dict.fromkeys(filter(fields.is_whole, own)))
