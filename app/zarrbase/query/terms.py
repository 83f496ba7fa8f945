"""Encodes values as terms: strings whose byte order matches the order of the values.

Postgres and SQLite only ever compare terms, so they always agree. A term's first letter is its
kind, and values of different kinds are never compared.
"""

import hashlib
import math
import re
import struct
import sys
import unicodedata
from datetime import date, timedelta
from typing import Any

from zarrbase import limits
from zarrbase.values import times

BOOLEAN, NUMBER, INSTANT, TEXT = "b", "d", "i", "s"
UNSORTED = "t"  # The kinds from here on have no order.
NAN, NULL, OBJECT, OTHER, LARGE = "u", "v", "w", "x", "y"
SEVERAL = "z"  # An extra row that marks a field with more than one value in a node.
KIND_NAMES = {
    **{BOOLEAN: "boolean", NUMBER: "number", INSTANT: "instant", TEXT: "text", NAN: "number"},
    **{NULL: "null", OBJECT: "object", OTHER: "other", LARGE: "large"},
}
# `prefix + BEYOND` sorts after every term that starts with `prefix`.
BEYOND = "\U0010ffff" * 80

_TEXT_BYTES = limits.ORDERED_TEXT_BYTES + 6  # Truncating UTF-8 can lose up to three bytes.
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_DOUBLE, _BITS = struct.Struct(">d"), struct.Struct(">Q")
_SIGN, _ALL_BITS = 1 << 63, (1 << 64) - 1
_INSTANT_ZERO = 1 << 127
_IDEOGRAPHS = "\u3041-\u3096\u30a1-\u30fa\u3400-\u9fff\U00020000-\U0003ffff"
# Unicode's combining classes for accents, and for Hebrew and Arabic points.
_ACCENT_CLASSES = frozenset((1, *range(10, 37), *range(200, 241)))
_ASCII_WORD = re.compile(r"[a-z0-9]+")
# Letters whose stroke Unicode does not count as an accent.
_STROKED = str.maketrans("øłđħı", "oldhi")


def of_number(number: float) -> str:
    """Return a number's term. It is exact: 42 equals 42.0, and 2**63 + 1 differs from 2**63."""
    if number != number:
        return NAN
    if type(number) is int and abs(number) > sys.float_info.max:
        return LARGE
    below = float(number) + 0.0  # The sum turns -0.0 into 0.0.
    if below > number:
        below = math.nextafter(below, -math.inf)
    (bits,) = _BITS.unpack(_DOUBLE.pack(below))
    term = f"{NUMBER}{bits ^ (_ALL_BITS if bits & _SIGN else _SIGN):016x}"
    if below == number:
        return term
    rest = f"{int(number) - int(below):x}"
    return f"{term}{len(rest):02x}{rest}"


def number_of(term: str) -> float:
    bits = int(term[1:17], 16)
    number: float = _DOUBLE.unpack(_BITS.pack(bits ^ (_SIGN if bits & _SIGN else _ALL_BITS)))[0]
    if term[17:] or (number.is_integer() and abs(number) < 1e20):
        return int(number) + int(term[19:] or "0", 16)
    return number


def of_instant(attoseconds: int) -> str:
    if abs(attoseconds) >= _INSTANT_ZERO:
        return LARGE
    return f"{INSTANT}{attoseconds + _INSTANT_ZERO:032x}"


def end_of_day(term: str) -> str:
    """Return the term of the last instant of the day that starts at `term`."""
    return of_instant(int(term[1:], 16) - _INSTANT_ZERO + 86_400 * times.SECOND - 1)


def instant_text(term: str) -> str:
    """Return an instant's term as ISO 8601 text in UTC."""
    seconds, fraction = divmod(int(term[1:], 16) - _INSTANT_ZERO, times.SECOND)
    days, seconds = divmod(seconds, 86_400)
    cycles, days = divmod(days, 146_097)  # The calendar repeats in 400 years.
    day = date(1970, 1, 1) + timedelta(days)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    decimals = f".{fraction:018}".rstrip("0").rstrip(".")
    return f"{day.year + 400 * cycles:04}-{day:%m-%d}T{clock}{decimals}Z"


def value_of(term: str, whole: str | None) -> Any:
    """Return a term's value for JSON. Instants, NaN and the infinities are text."""
    if (kind := term[0]) == NUMBER:
        number = number_of(term)
        return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(number, number)
    if kind == INSTANT:
        return instant_text(term)
    if kind == TEXT:
        return whole or term[1:]
    return {NAN: "NaN", NULL: None}.get(kind, term[1:] == "1")


def of_text(text: str) -> tuple[str, str | None]:
    """Return a text's term, and the full text if the term does not contain it.

    Text that is a date is indexed as an instant.
    """
    is_dated = len(text) >= 10 and text[4] == "-" == text[7]
    if is_dated and (attoseconds := times.instant(text)) is not None:
        return of_instant(attoseconds), text
    if len(text) > limits.INDEXED_TEXT_CHARACTERS:
        return LARGE, None
    short = shortened(text, _TEXT_BYTES)
    return TEXT + short, None if short is text else storable(text)


def shortened(text: str, room: int) -> str:
    """Return `text` if it is storable and fits in `room` bytes, or else its start and a hash."""
    if len(text) <= room and text.isascii() and "\x00" not in text:
        return text
    data = text.encode(errors="surrogatepass")
    if len(data) <= room and not _UNSTORABLE.search(text):
        return text
    start = storable(text[:room]).encode()[:room].decode(errors="ignore")
    return f"{start}\x01{hashlib.blake2b(data, digest_size=12).hexdigest()}"


def storable(text: str) -> str:
    """Replace each character that a database rejects with its neighbour in sort order."""
    return _UNSTORABLE.sub(lambda found: "\x01" if found[0] == "\x00" else "\ud7ff", text)


def words_of(text: str) -> set[str]:
    """Return the terms of the words in `text`, ignoring case and accents.

    Each ideograph is a word.
    """
    if text.isascii():
        words = _ASCII_WORD.findall(text.lower())
    else:
        parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        marks = {c for c in set(parts) if unicodedata.category(c).startswith("M")}
        accents = {ord(c): None for c in marks if unicodedata.combining(c) in _ACCENT_CLASSES}
        plain = unicodedata.normalize("NFC", parts.translate(accents | _STROKED))
        # Other marks, such as Indic vowels, are letters of their words.
        letter = rf"[^\W_{_IDEOGRAPHS}]" + "".join(f"|{mark}" for mark in sorted(marks))
        words = re.findall(rf"[{_IDEOGRAPHS}]|(?:{letter})+", plain)
    return {TEXT + shortened(word, 64) for word in set(words)}
