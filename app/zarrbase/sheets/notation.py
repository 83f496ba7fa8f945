"""The ways in which people write numbers and dates. Each function gives every possible reading."""

import math
import re
from contextlib import suppress
from datetime import date, time

_SPACES = " \xa0\u2009\u202f'\u2019"  # These separate thousands, whatever the decimal mark is.
_NUMBERS = {
    mark: re.compile(
        rf"([+\-\u2212]?)(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}{_SPACES}])\d{{3}}(?:\3\d{{3}})*)"
        rf"(?:[{mark}](\d+))?([eE][+-]?\d{{1,4}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[AP]M)?"
    r" ?(?P<zone>Z|UTC|[+-]\d\d:?\d\d)?)?"
)
_FLAGS = re.ASCII | re.IGNORECASE
_NUMERIC_DATE = re.compile(rf"(\d{{4}}|\d\d?)([./-])(\d\d?)\2(\d{{4}}|\d\d?){_CLOCK}", _FLAGS)
_NAMED_DATES = [
    re.compile(
        rf"(?P<d>\d\d?)\.?[ -](?P<m>[a-z]{{3,9}})\.?[ -](?P<y>\d{{4}}|\d\d){_CLOCK}", _FLAGS
    ),
    re.compile(rf"(?P<m>[a-z]{{3,9}})\.? (?P<d>\d\d?),? (?P<y>\d{{4}}){_CLOCK}", _FLAGS),
]
DATE_ORDERS = "dmy", "mdy", "ymd"
_MOST_CHARACTERS = 400


def numbers_in(text: str) -> dict[str, int | float]:
    """Return the number that a text spells under each decimal mark: `1,234` has two."""
    found: dict[str, int | float] = {}
    for mark, pattern in _NUMBERS.items() if len(text) < _MOST_CHARACTERS else ():
        if parts := pattern.fullmatch(text):
            sign, whole, separator, fraction, exponent = parts.groups("")
            digits = sign.replace("\u2212", "-") + (whole.replace(separator, "") or "0")
            is_float = fraction or exponent
            number = float(f"{digits}.{fraction}{exponent}") if is_float else int(digits)
            if abs(number) != math.inf:
                found[mark] = number
    return found


def dates_in(text: str) -> dict[str, str]:
    """Return the date or time in ISO 8601 that a text spells in each order: 03/04/2026 has two."""
    if not 5 < len(text) < 60:
        return {}
    if parts := _NUMERIC_DATE.fullmatch(text):
        first, separator, middle, last = parts.groups()[:4]
        # No one puts the month first between dots, and 1.2.10 is a version.
        orders = DATE_ORDERS if separator != "." else ("dmy", "ymd")
        if len(first) == 4:
            return _readings(parts, DATE_ORDERS, y=first, m=middle, d=last)
        if len(last) < 4 and separator != "/" and len(first + middle + last) < 6:
            return {}
        return {
            order: text
            for order in orders
            for text in _readings(
                parts, [order], **dict(zip(order, (first, middle, last), strict=True))
            ).values()
        }
    for parts in filter(None, (pattern.fullmatch(text) for pattern in _NAMED_DATES)):
        month = _MONTH_NUMBERS.get(parts["m"].lower(), "0")
        return _readings(parts, DATE_ORDERS, y=parts["y"], m=month, d=parts["d"])
    return {}


def _readings(
    parts: re.Match[str], orders: tuple[str, ...] | list[str], y: str, m: str, d: str
) -> dict[str, str]:
    with suppress(ValueError):
        # As in Excel, the years 00 to 29 are in this century.
        year = int(y) + (0 if len(y) == 4 else 2000 if int(y) < 30 else 1900)
        if len(y) > 1:
            return dict.fromkeys(orders, date(year, int(m), int(d)).isoformat() + _clock(parts))
    return {}


def _clock(parts: re.Match[str]) -> str:
    """Return the time of day in ISO 8601, with its `T`. Raises ValueError."""
    if not parts["hour"]:
        return ""
    hour, rest = int(parts["hour"]), parts["rest"].replace(",", ".")
    if half := parts["half"]:
        hour = hour % 12 + 12 * (half.upper() == "PM")
    zone = (parts["zone"] or "").upper().replace("UTC", "Z")
    time.fromisoformat(text := f"{hour:02}{rest}{':00' * (len(rest) == 3)}{zone}")
    return f"T{text}"
