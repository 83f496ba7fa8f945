"""Translates each query operator into a condition on index terms."""

import math
import re

from zarrbase import limits
from zarrbase.conventions import coordinates
from zarrbase.conventions.coordinates import Coordinates
from zarrbase.query import extents, fields, terms
from zarrbase.query.fields import Field
from zarrbase.query.tree import (
    EVERY_TERM,
    And,
    Inside,
    Is,
    Meets,
    Not,
    Or,
    Query,
    Span,
    Within,
    joined,
)

_ORDERED = (terms.NUMBER, terms.INSTANT, terms.TEXT)
_SLIGHTLY = 1e-8  # In degrees. Longitudes are rounded to nine decimals.
_PATTERN_START = re.compile(r"(?:[^\\%_]|\\.)*", re.DOTALL)
_PATTERN = re.compile(r"(?:[^\\]|\\.)*+", re.DOTALL)


class Meaningless(Exception):
    """A value cannot be used with its operator. The parser adds the position to the error."""


def is_in(field: Field, values: list[str]) -> Query:
    if _has_extents(field):
        return joined(Or, [between(field, value, value) for value in values])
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
    _check_ordered(operator, term)
    if _is_longitude(field) and term[0] == terms.NUMBER:
        return _east_or_west(field, operator, terms.number_of(term))
    edge = term + "\x01" if operator in (">", "<=") else term
    return Within(field, Span(edge, _after(term[0])) if ">" in operator else Span(term[0], edge))


def between(field: Field, low: str, high: str) -> Query:
    """Match one value from `low` to `high`, or an extent that reaches into that range."""
    for term in (low, high):
        _check_ordered("between", term)
    if low[0] != high[0]:
        raise Meaningless("between needs two numbers, two instants or two texts")
    if _is_longitude(field) and low[0] == terms.NUMBER:
        return _on_arc(field, terms.number_of(low), terms.number_of(high))
    if low > high:
        raise Meaningless("between takes the lower end first")
    one_value = Within(field, Span(low, high + "\x01"))
    if low[0] not in extents.KINDS or not _may_have_extents(field):
        return one_value
    reaches = Meets(field, low, high)
    return reaches if _has_extents(field) else Or((one_value, reaches))


def bounded(field: Field, *bounds: tuple[str, str]) -> Query:
    """Match one value that meets two comparisons, each an operator and a term: `4 < T < 100`."""
    (upper, high), (lower, low) = sorted(bounds)
    if upper not in ("<", "<=") or lower not in (">", ">="):
        raise Meaningless("a range needs < or <= on both sides, as in 4 < T < 100")
    if low[0] != high[0] or (low > high and not _is_longitude(field)):
        raise Meaningless("no value lies between these two ends")
    match compare(field, lower, low), compare(field, upper, high):
        case Within(span=one), Within(span=other) if not _may_have_extents(field):
            return Within(field, one & other)
        case both if not _is_longitude(field):
            return And(both)
    return between(field, low, high)


def inside(part: Query) -> Query:
    return Inside(joined(And, [Is(fields.KIND, (terms.TEXT + "group",)), part]))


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


def _check_ordered(operator: str, term: str) -> None:
    if term[0] not in _ORDERED:
        raise Meaningless(f"{operator} needs a number, an instant or text")
    if term[0] == terms.TEXT and (
        "\x01" in term or len(term.encode()) > limits.ORDERED_TEXT_BYTES + 1
    ):
        raise Meaningless(
            f"{operator} takes printable text of up to {limits.ORDERED_TEXT_BYTES} bytes"
        )


def _has_extents(field: Field) -> bool:
    return field.key.startswith(f"{Coordinates.field}.")


def _may_have_extents(field: Field) -> bool:
    """Whether a convention may have put an extent in a field. zarrbase's own others never do."""
    top = field.key.partition(".")[0]
    return fields.is_derived(top) and top not in ("@values", "@ome")


def _is_longitude(field: Field) -> bool:
    return _has_extents(field) and field.key.partition(".")[2] in coordinates.LONGITUDES


def _east_or_west(field: Field, operator: str, degrees: float) -> Query:
    """Compare longitudes from -180 to 180, or from 0 to 360 if the bound is over 180."""
    west, east = (0.0, 360.0) if degrees > 180 else (-180.0, 180.0)
    margin = 0 if "=" in operator else _SLIGHTLY
    west, east = (
        (max(degrees + margin, west), east)
        if ">" in operator
        else (west, min(degrees - margin, east))
    )
    return _on_arc(field, west, east) if west <= east else Or(())


def _on_arc(field: Field, west: float, east: float) -> Query:
    """Match the longitudes that one passes when going east from `west` to `east`."""
    ranges = [(-180.0, 180.0)]
    if east - west < 360 and math.isfinite(west + east):
        ranges = coordinates.split(*(float(coordinates.wrapped(end)) for end in (west, east)))
    return joined(Or, [Meets(field, *map(terms.of_number, ends)) for ends in ranges])


def _after(kind: str) -> str:
    return chr(ord(kind) + 1)
