"""Turns what a person types into a search box into a query.

A query stays as it is. Otherwise each part between `and` and `or` is plain words, a condition with
a common slip, or a fault that is left for the parser to point at.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from zarrbase.errors import QueryError
from zarrbase.query import fields, parser, query_text

type IsField = Callable[[str], bool]  # Whether the catalog has a field of this name.

_LONGEST, _DEEPEST = 2000, 10  # Past these, the text can only be meant as a query.
_FIELD = r"((?:`[^`]*`|[^\s`'\"=<>!≤≥≠:()])+)"
_NEXT_CONDITION = rf"{query_text.QUOTED}|(?<=[^\s:=<>≤≥≠(])\s+{_FIELD}(?=:|\s*[=<>!≤≥≠])"
_PLAIN_VALUE = r"[+-]?\.?\d[\d.eETZ:+-]*|true|false"
_QUERY_SIGNS = re.compile(
    r"""[=<>≤≥≠~()"`]|^@|(^|\s)'|\slike$|\bnot\s|\sbetween\s+\d|&&|\|\|""", re.IGNORECASE
)
_CURLY = re.compile(r"""'[^']*'|"[^"]*"|‘([^’]*)’|“([^”]*)”""")


def meaning_of(typed: str, is_field: IsField, depth: int = 0) -> str:
    """Return the query that some text stands for. It may not be a valid one."""
    typed = typed.strip()
    with suppress(QueryError):
        if len(typed) > _LONGEST or depth > _DEEPEST or parser.parse(typed):
            return typed
    if len(pieces := query_text.split(typed)) > 1:
        pieces[::2] = (meaning_of(piece, is_field, depth + 1) for piece in pieces[::2])
        return " ".join(pieces).strip()
    if found := _match(r"(not\s+)(.+)()|((?:has|inside|not)?\s*\()(.+)(\))", typed):
        opening, inner, closing = (part for part in found.groups() if part is not None)
        return opening + meaning_of(inner, is_field, depth + 1) + closing
    # A condition may follow words or another condition with no `and` before it.
    for found in islice(re.finditer(_NEXT_CONDITION, typed), _DEEPEST):
        if found[1] and is_field(found[1]):
            joined = f"{typed[: found.start()]} and {typed[found.start() :]}"
            return meaning_of(joined, is_field, depth + 1)
    return _condition(_CURLY.sub(_straightened, typed), is_field)


def _condition(text: str, is_field: IsField) -> str:
    if found := _match(rf"exists\s+{_FIELD}|{_FIELD}\s+exists", text):
        if found[1] or is_field(found[2]):
            return f"exists({query_text.field_named(found[1] or found[2])})"
    elif found := _match(rf"{_FIELD}\s+((?:not\s+)?like)\s+([^\s'\"]+)", text):
        name, operator, pattern = found.groups()
        if "%" in pattern or "*" in pattern or is_field(name):
            return f"{query_text.field_named(name)} {operator} '{pattern.replace('*', '%')}'"
    elif found := _match(rf"{_FIELD}:(?!//)\s*([=<>!≤≥≠]*)\s*([^:]+|{_PLAIN_VALUE})", text):
        name, operator, value = found.groups()
        if is_field(name) or _match(rf"{fields.BARE_NAME}:\s*({_PLAIN_VALUE}|[=<>].*)", text):
            value = _value(value.strip(), True)
            return f"{query_text.field_named(name)} {operator or '='} {value}"
    elif found := _match(rf"{_FIELD}\s+({_PLAIN_VALUE})", text):
        if is_field(found[1]):
            return f"{query_text.field_named(found[1])} = {_value(found[2], True)}"
    elif found := _match(rf"{_FIELD}\s*([=<>!≤≥≠]+)\s*(.+)", text):
        name, operator, value = found.groups()
        name = query_text.field_named(name) if re.search(r"[^\W\d_]", name) else name
        is_equality = operator in ("=", "==", "!=", "≠")
        return f"{name} {operator} {_value(value) if is_equality else value}"
    words = re.sub(r"""^(["'])([^"]*)\1$""", r"\2", text).replace("''", "'")
    if _QUERY_SIGNS.search(words) or not re.search(r"[^\W_]", words):
        return text
    return f"text({query_text.literal(words, 'text')})"


def _value(text: str, is_loose: bool = False) -> str:
    """Put quotes around a word that is no value as it stands.

    If it `is_loose`, also around several words, and around an identifier such as 007.
    """
    word = r"[^\W\d][\w ./-]*|0\d+" if is_loose else r"[^\W\d][\w./-]*"
    return f"'{text}'" if _match(rf"(?!(true|false|null|nan|inf)$)({word})", text) else text


def _straightened(found: re.Match[str]) -> str:
    inner = found[1] or found[2]
    return query_text.literal(inner, "text") if inner else found[0]


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.IGNORECASE | re.DOTALL)
