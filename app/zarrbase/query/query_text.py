"""Builds and edits query text, for example to add or remove a condition."""

import re
from collections.abc import Iterator
from typing import Any

from zarrbase.query import fields
from zarrbase.query.tree import Query, fields_in

_PIECES = re.compile(
    r"""'[^']*'|"[^"]*"|`[^`]*`|[()]|(?<![\w.@])(?:and|or|between)\b""", re.IGNORECASE
)
_QUERY_SIGNS = re.compile(r"""[=<>()"`]|\s'|\slike$|\bnot\s|\sbetween\s+\d""", re.IGNORECASE)
_VALUE = re.compile(r"""\s*(?:[\d'"+-]|\.\d|inf\b)""", re.IGNORECASE)
_NAMES = re.compile(r"(?:`[^`]*`|[^,])+")
_NON_FINITE = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}


def literal(value: Any, kind: str) -> str:
    """Return a facet's value as a literal in the query language."""
    if kind == "text":
        return "'{}'".format(value.replace("'", "''"))
    if kind in ("boolean", "null"):
        return {True: "true", False: "false", None: "null"}[value]
    return _NON_FINITE.get(value, str(value))


def as_words(text: str) -> str | None:
    """Turn plain words into a `text(...)` query, keeping any `and` and `or` between them.

    Returns None if `text` looks like a query already, or has a part with no words.
    """
    text = re.sub(r"""^(["'])([^"']*)\1$""", r"\2", text.strip())
    pieces = re.split(r"\s+(and|or)\s+", text, flags=re.IGNORECASE)
    if _QUERY_SIGNS.search(text) or not all(re.search(r"[^\W_]", piece) for piece in pieces):
        return None
    pieces[::2] = (f"text({literal(words, 'text')})" for words in pieces[::2])
    return " ".join(pieces)


def bounded(text: str, field: str, low: str, high: str) -> str:
    """Return the query with new bounds on `field`. An empty bound is left unchanged."""
    parts = parts_of(text)
    high += "T23:59:59.999999999" if re.fullmatch(r"\d{4}-\d\d-\d\d", high) else ""  # A whole day.
    for start, end in ((f"{field} >= ", low), (f"{field} <= ", high)):
        if end:
            parts = [part for part in parts if not part.startswith(start)]
            parts.append(start + re.sub(r"(?<=-\d\d) (?=\d\d:)", "T", end))
    return " and ".join(parts)


def parts_of(text: str) -> list[str]:
    """Split a valid query into the conditions that it joins with `and` at the top level."""
    parts, start, depth, is_range = [], 0, 0, False
    for piece in _PIECES.finditer(text):
        word = piece[0].lower()
        if word == "between" or (is_range and word == "and"):  # That `and` joins two ends.
            is_range = word == "between" and bool(_VALUE.match(text, piece.end()))
            continue
        depth += (word == "(") - (word == ")")
        if not depth and word == "or":
            return [f"({text.strip()})"]
        if not depth and word == "and":
            parts.append(text[start : piece.start()])
            start = piece.end()
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]


def toggled(text: str, condition: str) -> str:
    """Remove `condition` from the query if it is there, and otherwise add it."""
    parts = parts_of(text)
    rest = [part for part in parts if part != condition]
    return " and ".join(rest if condition in parts else [*parts, condition])


def names_in(text: str) -> list[str]:
    """Split a comma-separated list of fields, dropping duplicates."""
    return list(dict.fromkeys(filter(None, map(str.strip, _NAMES.findall(text)))))


def attributes_in(query: Query) -> Iterator[str]:
    """Yield the attribute fields that a query tests, except those with shortened keys."""
    for field in fields_in(query):
        if not field.key.startswith("@") and fields.is_whole(field.key):
            yield field.key
