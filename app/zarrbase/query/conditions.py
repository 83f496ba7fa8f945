"""Translates each query operator into a condition on index terms."""

import re

from zarrbase import limits
from zarrbase.query import fields, terms
from zarrbase.query.fields import Field
from zarrbase.query.tree import EVERY_TERM, And, Is, Not, Or, Query, Span, Within, joined

_ORDERED = (terms.NUMBER, terms.INSTANT, terms.TEXT)
_PATTERN_START = re.compile(r"(?:[^\\%_]|\\.)*", re.DOTALL)
_PATTERN = re.compile(r"(?:[^\\]|\\.)*+", re.DOTALL)


class Meaningless(Exception):
    """A value cannot be used with its operator. The parser adds the position to the error."""


def is_in(field: Field, values: list[str]) -> Query:
    return Is(field, tuple(dict.fromkeys(values))) if values else Or(())


def exists(field: Field) -> Query:
    return Within(field, EVERY_TERM)


def present_but_not(field: Field, condition: Query) -> Query:
    """Negate a condition for `!=`, `not in` and `not like`.

    A field that is missing, or too large to be indexed, does not match.
    """
    return And((exists(field), Not(Is(field, (terms.LARGE,))), Not(condition)))


def compare(field: Field, operator: str, term: str) -> Query:
    if operator in ("=", "=="):
        return is_in(field, [term])
    if operator in ("!=", "<>"):
        return present_but_not(field, is_in(field, [term]))
    if term == terms.NAN:
        return Or(())
    if term[0] not in _ORDERED:
        raise Meaningless(f"{operator} needs a number, an instant or text")
    if term[0] == terms.TEXT and (
        "\x01" in term or len(term.encode()) > limits.ORDERED_TEXT_BYTES + 1
    ):
        raise Meaningless(
            f"{operator} takes printable text of up to {limits.ORDERED_TEXT_BYTES} bytes"
        )
    edge = term + "\x01" if operator in (">", "<=") else term
    return Within(field, Span(edge, _after(term[0])) if ">" in operator else Span(term[0], edge))


def like(field: Field, pattern: str) -> Query:
    if len(pattern) > limits.PATTERN_CHARACTERS or terms.storable(pattern) != pattern:
        raise Meaningless(
            f"like takes printable text of up to {limits.PATTERN_CHARACTERS:,} characters"
        )
    if not _PATTERN.fullmatch(pattern):
        raise Meaningless("a pattern cannot end in a lone backslash")
    fixed = re.sub(r"\\(.)", r"\1", _PATTERN_START.findall(pattern)[0], flags=re.DOTALL)
    start = terms.TEXT + fixed.encode()[: limits.ORDERED_TEXT_BYTES].decode(errors="ignore")
    spans = [Span(start, start + terms.BEYOND)]
    if fixed[:4].isdigit() or not fixed:  # Dates in text are indexed as instants.
        spans.append(Span(terms.INSTANT, _after(terms.INSTANT)))
    return joined(Or, [Within(field, span, pattern) for span in spans])


def has_words(text: str) -> Query:
    if not (words := terms.words_of(text)):
        raise Meaningless("text() needs at least one word")
    return joined(And, [Is(fields.WORDS, (word,)) for word in sorted(words)])


def _after(kind: str) -> str:
    return chr(ord(kind) + 1)
