"""Writing query text: adding a condition to a query, and taking one out."""

import re
from collections.abc import Iterator
from typing import Any

from zarrbase.query import fields
from zarrbase.query.tree import Is, Not, Query, Within

_PIECES = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[()]|(?<![\w.@])(?:and|or)\b""", re.IGNORECASE)
_QUERY_SIGNS = re.compile(r"""[=<>()"`]|\s'|\slike$|\bnot\s|\sbetween\s+\d""", re.IGNORECASE)
_NAMES = re.compile(r"(?:`[^`]*`|[^,])+")
_NON_FINITE = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}


def literal(value: Any, kind: str) -> str:
    """A facet's value as a query spells it."""
    if kind == "text":
        return "'{}'".format(value.replace("'", "''"))
    if kind in ("boolean", "null"):
        return {True: "true", False: "false", None: "null"}[value]
    return _NON_FINITE.get(value, str(value))


def as_words(text: str) -> str | None:
    """A search for the words of `text`, with any `and` and `or`, if it has no sign of a query."""
    text = re.sub(r"""^(["'])([^"']*)\1$""", r"\2", text.strip())
    pieces = re.split(r"\s+(and|or)\s+", text, flags=re.IGNORECASE)
    if _QUERY_SIGNS.search(text) or not all(re.search(r"[^\W_]", piece) for piece in pieces):
        return None
    pieces[::2] = (f"text({literal(words, 'text')})" for words in pieces[::2])
    return " ".join(pieces)


def bounded(text: str, field: str, low: str, high: str) -> str:
    """The query with these bounds on a field, in place of its own. An empty one changes nothing."""
    parts = parts_of(text)
    high += "T23:59:59.999999999" if re.fullmatch(r"\d{4}-\d\d-\d\d", high) else ""  # A whole day.
    for start, end in ((f"{field} >= ", low), (f"{field} <= ", high)):
        if end:
            parts = [part for part in parts if not part.startswith(start)]
            parts.append(start + re.sub(r"(?<=-\d\d) (?=\d\d:)", "T", end))
    return " and ".join(parts)


def parts_of(text: str) -> list[str]:
    """The conditions that a valid query joins with `and`."""
    parts, start, depth = [], 0, 0
    for piece in _PIECES.finditer(text):
        word = piece[0].lower()
        depth += (word == "(") - (word == ")")
        if not depth and word == "or":
            return [f"({text.strip()})"]
        if not depth and word == "and":
            parts.append(text[start : piece.start()])
            start = piece.end()
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]


def toggled(text: str, condition: str) -> str:
    """The query without `condition` if it has it, and else with it."""
    parts = parts_of(text)
    rest = [part for part in parts if part != condition]
    return " and ".join(rest if condition in parts else [*parts, condition])


def names_in(text: str) -> list[str]:
    """The fields in a list with commas between."""
    return list(dict.fromkeys(filter(None, map(str.strip, _NAMES.findall(text)))))


def attributes_in(query: Query) -> Iterator[str]:
    """The fields that a query tests, less those of the structure and those too long to spell."""
    if isinstance(query, Is | Within):
        if not query.field.key.startswith("@") and fields.is_whole(query.field.key):
            yield query.field.key
    else:
        for part in [query.part] if isinstance(query, Not) else query.parts:
            yield from attributes_in(part)
