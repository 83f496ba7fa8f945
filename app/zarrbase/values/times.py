"""Parses and formats ISO 8601 instants and durations, in exact integer arithmetic."""

import re
from datetime import date

from zarrbase.values.validation import ValidationFailure, not_a

SECOND = 10**18
_DAY = 86_400 * SECOND
# The length of each numpy unit in attoseconds. Years and months vary, so they are in _MONTHS.
_ATTOSECONDS = {"W": 7 * _DAY, "D": _DAY, "h": 3600 * SECOND, "m": 60 * SECOND} | {
    unit: SECOND // 1000**power
    for power, unit in enumerate(("s", "ms", "us", "ns", "ps", "fs", "as"))
}
_MONTHS = {"Y": 12, "M": 1}
_EPOCH = date(1970, 1, 1).toordinal()

_INSTANT = re.compile(
    r"(\d{4})(?:-(\d\d)(?:-(\d\d)"
    r"(?:[T ]([01]\d|2[0-3])(?::([0-5]\d)(?::([0-5]\d)(?:[.,](\d{1,18}))?)?)?"
    r" ?(?:Z|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?)?)?)?",
    re.ASCII,
)
_DURATION = re.compile(
    r"(-?)P(?=.)(?:(\d{1,40})Y)?(?:(\d{1,40})M)?(?:(\d{1,40})W)?(?:(\d{1,40})D)?"
    r"(?:T(?=.)(?:(\d{1,40})H)?(?:(\d{1,40})M)?(?:(\d{1,40})(?:[.,](\d{1,18}))?S)?)?",
    re.ASCII,
)


def instant(text: str) -> int | None:
    """Parse an instant into attoseconds since 1970, or return None. No zone means UTC."""
    if (match := _INSTANT.fullmatch(text)) is None:
        return None
    year, month, day, hour, minute, second, fraction, sign, zone_hour, zone_minute = match.groups()
    try:
        days = date(int(year), int(month or 1), int(day or 1)).toordinal() - _EPOCH
    except ValueError:
        return None
    zone = (int(zone_hour or 0) * 60 + int(zone_minute or 0)) * (-1 if sign == "-" else 1)
    seconds = (int(hour or 0) * 60 + int(minute or 0) - zone) * 60 + int(second or 0)
    return days * _DAY + seconds * SECOND + int((fraction or "").ljust(18, "0"))


def instant_of_count(count: int, unit: str) -> int:
    """Convert a datetime64 count of `unit` to attoseconds since 1970, for any year."""
    if unit not in _MONTHS:
        return count * _ATTOSECONDS[unit]
    cycles, months = divmod(count * _MONTHS[unit], 4800)  # The calendar repeats in 400 years.
    days = date(1970 + months // 12, months % 12 + 1, 1).toordinal() - _EPOCH
    return (cycles * 146_097 + days) * _DAY


def count_of_instant(text: str, unit: str, scale: int) -> int:
    """Return the number of steps of `scale` units from 1970 to `text`. It must be whole."""
    if (attoseconds := instant(text)) is None:
        raise not_a("an ISO 8601 date or time", text)
    if unit not in _MONTHS:
        return _steps(text, 0, attoseconds, unit, scale)
    months = (int(text[:4]) - 1970) * 12 + int(text[5:7] or 1) - 1
    return _steps(text, months, attoseconds - (instant(text[:7]) or 0), unit, scale)


def count_of_duration(text: str, unit: str, scale: int) -> int:
    """Return the number of steps of `scale` units in the duration `text`. It must be whole."""
    if (match := _DURATION.fullmatch(text)) is None:
        raise not_a("an ISO 8601 duration", text)
    years, months, *fixed = (int(part or 0) for part in match.groups()[1:-1])
    attoseconds = sum(n * _ATTOSECONDS[name] for n, name in zip(fixed, "WDhms", strict=True))
    attoseconds += int((match[9] or "").ljust(18, "0"))
    return _steps(text, years * 12 + months, attoseconds, unit, scale) * (-1 if match[1] else 1)


def duration_text(count: int, unit: str) -> str:
    sign, count = "-" if count < 0 else "", abs(count)
    if unit in ("Y", "M", "W", "D"):
        return f"{sign}P{count}{unit}"
    if unit in ("h", "m", "s"):
        return f"{sign}PT{count}{unit.upper()}"
    seconds, fraction = divmod(count * _ATTOSECONDS[unit], SECOND)
    return f"{sign}PT{seconds}{f'.{fraction:018}'.rstrip('0').rstrip('.')}S"


def _steps(text: str, months: int, attoseconds: int, unit: str, scale: int) -> int:
    amount, other = (months, attoseconds) if unit in _MONTHS else (attoseconds, months)
    step = _MONTHS.get(unit) or _ATTOSECONDS.get(unit)
    if step is None or other or amount % (step * scale):
        raise ValidationFailure(f"{text!r} is not a whole number of steps of {scale} {unit}")
    return amount // (step * scale)
