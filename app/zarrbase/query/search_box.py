"""Turns what a person types into a search box into a query.

A query stays as it is. Otherwise each part between `and` and `or` is plain words, a condition with
a common slip, or a fault that is left for the parser to point at.
"""

import re
from collections.abc import Callable
from contextlib import suppress

from zarrbase.errors import QueryError
from zarrbase.query import parser, query_text

type IsField = Callable[[str], bool]  # Whether the catalog has a field of this name.

_LONGEST, _DEEPEST = 2000, 10  # Past these, the text can only be meant as a query.
_FIELD = r"((?:`[^`]*`|[^\s`'\"=<>!≤≥≠:()])+)"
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
    return _condition(_CURLY.sub(_straightened, typed), is_field)


def _condition(text: str, is_field: IsField) -> str:
    if found := _match(rf"exists\s+{_FIELD}|{_FIELD}\s+exists", text):
        if found[1] or is_field(found[2]):
            return f"exists({query_text.field_named(found[1] or found[2])})"
    elif found := _match(rf"{_FIELD}\s+((?:not\s+)?like)\s+([^\s'\"]+)", text):
        name, operator, pattern = found.groups()
        if "%" in pattern or "*" in pattern or is_field(name):
            return f"{query_text.field_named(name)} {operator} '{pattern.replace('*', '%')}'"
    elif found := _match(rf"{_FIELD}(?:\s*:\s*|\s+)({_PLAIN_VALUE})|{_FIELD}:\s*(\S+)", text):
        name, value = (part for part in found.groups() if part is not None)
        if is_field(name):
            return f"{query_text.field_named(name)} = {_value(value)}"
    elif found := _match(rf"{_FIELD}\s*([=<>!≤≥≠]+)\s*(.+)", text):
        name, operator, value = found.groups()
        name = query_text.field_named(name) if re.search(r"[^\W\d_]", name) else name
        is_equality = operator in ("=", "==", "!=", "≠")
        return f"{name} {operator} {_value(value) if is_equality else value}"
    words = re.sub(r"""^(["'])([^"]*)\1$""", r"\2", text).replace("''", "'")
    if _QUERY_SIGNS.search(words) or not re.search(r"[^\W_]", words):
        return text
    return f"text({query_text.literal(words, 'text')})"


def _value(text: str) -> str:
    """Put quotes around a single word that is no value as it stands."""
    is_word = _match(r"(?!(true|false|null|nan|inf)$)[^\W\d][\w./-]*", text)
    return f"'{text}'" if is_word else text


def _straightened(found: re.Match[str]) -> str:
    inner = found[1] or found[2]
    return query_text.literal(inner, "text") if inner else found[0]


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.IGNORECASE | re.DOTALL)
