"""Indexes ranges, such as a coordinate's, so that those that meet a given range are found quickly.

A range has a row for each end under its own field, for comparisons, sorting and facets. It has a
third under `field_of(field)`, whose term is its level, its low end and its high end. The level says
about how long it is. A range that meets a given one starts at most its own length before that, so a
search scans one short span of terms for each level.
"""

from zarrbase.query import terms

PREFIX = "@extent "
LEVEL_CHARACTERS = 3
_BASE_BITS = 4
# The hexadecimal digits of an end, and the bits of a length below which all are on one level.
_DIGITS = {terms.NUMBER: 16, terms.INSTANT: 32}
_LEAST_BITS = {terms.NUMBER: 32, terms.INSTANT: 68}  # Five minutes have 68.
KINDS = frozenset(_DIGITS)


def field_of(field: str) -> str:
    return PREFIX + field


def width(kind: str) -> int:
    """Return how many characters an end has."""
    return _DIGITS[kind]


def digits(term: str) -> str:
    """Return a term's digits. A whole number too large for a float counts as the nearest one."""
    return term[1 : 1 + _DIGITS[term[0]]]


def term_of(low: str, high: str) -> str:
    """Return the term of the range between two terms of one kind."""
    bits = (int(digits(high), 16) - int(digits(low), 16)).bit_length()
    level = -(-max(bits, _LEAST_BITS[low[0]]) // _BASE_BITS)
    return f"{low[0]}{level:02x}{digits(low)}{digits(high)}"


def starts(low: str) -> list[str]:
    """Return, for each level, the least term of a range that can reach up to `low`."""
    kind, number = low[0], int(digits(low), 16)
    levels = range(_LEAST_BITS[kind] // _BASE_BITS, _DIGITS[kind] * 4 // _BASE_BITS + 1)
    return [
        f"{kind}{level:02x}{max(number - (1 << level * _BASE_BITS), 0):0{_DIGITS[kind]}x}"
        for level in levels
    ]
