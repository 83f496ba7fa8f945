"""How a moment in the past is written: as a revision's number, a time or a tag's name."""

import re
from datetime import UTC, date, datetime, timedelta

from zarrbase import limits
from zarrbase.errors import InvalidError

type Version = int | datetime | str

_REVISION = re.compile(r"-?[0-9]+")
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9].*)?")
_UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "": 86400}
_LONGEST_SECONDS = 36_500 * 86400


def parse(text: str) -> Version:
    """A time is naive if `text` has no offset. Raises InvalidError."""
    if _REVISION.fullmatch(text):
        if len(text) > 18 or int(text) < 0:
            raise InvalidError(f"{text[:40]} is not a revision's number")
        return int(text)
    if not _TIME.fullmatch(text):
        return check_tag_name(text)
    try:
        # The "+" of an offset becomes a space where it is typed into a URL.
        return datetime.fromisoformat(re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d)", r"\1+", text))
    except ValueError as error:
        raise InvalidError(f"{text!r} is not a time in ISO 8601: {error}") from None


def spell(moment: object) -> str:
    """A caller's moment as the API takes it. A time with no zone is local, as in Python."""
    if type(moment).__name__ == "datetime64":  # numpy's are in UTC.
        return f"{moment.astype('datetime64[us]')}Z"  # type: ignore[attr-defined]
    if isinstance(moment, str):
        moment = parse(moment)
    if isinstance(moment, date):
        time = datetime.fromisoformat(moment.isoformat())
        try:
            return time.astimezone(UTC).isoformat()
        except ValueError, OverflowError:
            raise InvalidError(f"{time} is out of the range of times") from None
    if isinstance(moment, str) or (hasattr(moment, "__index__") and not isinstance(moment, bool)):
        return str(moment)
    raise InvalidError(f"as_of takes a tag, a revision's number or a datetime, not {moment!r}")


def check_tag_name(name: str) -> str:
    """Return `name`, or raise InvalidError."""
    if not isinstance(name, str) or not name or not name.isprintable() or name != name.strip():
        raise InvalidError(f"{name!r} is no tag's name: it must be printable text, with no margin")
    limits.check("the tag's name", len(name.encode()), limits.TAG_BYTES)
    if _REVISION.fullmatch(name) or _TIME.fullmatch(name):
        raise InvalidError(f"a tag cannot be named {name!r}, which reads as a revision or a time")
    return name


def seconds_in(span: str, what: str) -> int | None:
    """A length of time, or None for ever. Raises InvalidError."""
    if span.strip().lower() == "forever":
        return None
    if found := re.fullmatch(r"\s*([0-9]{1,12}(?:\.[0-9]+)?)\s*(s|min|h|d|)\s*", span):
        return min(round(float(found[1]) * _UNITS[found[2]]), _LONGEST_SECONDS)
    raise InvalidError(f"{what} is written as 30d, 12h, 5min, 0 or forever, not {span!r}")


def spell_span(span: str | timedelta | None) -> str | None:
    """As `seconds_in` takes it."""
    if isinstance(span, timedelta):
        return f"{span.total_seconds():f}s"
    return None if span is None else str(span)
