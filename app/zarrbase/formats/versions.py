"""Parses and formats versions (a revision number, a time or a tag name) and lengths of time."""

import re
from datetime import UTC, date, datetime, timedelta

from zarrbase import limits
from zarrbase.errors import InvalidError

type Version = int | datetime | str

_REVISION = re.compile(r"-?[0-9]+")
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9].*)?")
_UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "": 86400}
_MAX_SECONDS = 36_500 * 86400


def parse(text: str) -> Version:
    """Parse a version, or raise InvalidError. A time is naive if `text` has no offset."""
    if _REVISION.fullmatch(text):
        if len(text) > 18 or int(text) < 0:
            raise InvalidError(f"{text[:40]} is not a revision number")
        return int(text)
    if not _TIME.fullmatch(text):
        return check_tag_name(text)
    try:
        # The "+" of an offset becomes a space where it is typed into a URL.
        return datetime.fromisoformat(re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d)", r"\1+", text))
    except ValueError as error:
        raise InvalidError(f"{text!r} is not a time in ISO 8601: {error}") from None


def spell(as_of: object) -> str:
    """Format a version as the API takes it. A time with no zone is local, as in Python."""
    if type(as_of).__name__ == "datetime64":  # numpy's are in UTC.
        return f"{as_of.astype('datetime64[us]')}Z"  # type: ignore[attr-defined]
    if isinstance(as_of, str):
        as_of = parse(as_of)
    if isinstance(as_of, date):
        time = datetime.fromisoformat(as_of.isoformat())
        try:
            return time.astimezone(UTC).isoformat()
        except ValueError, OverflowError:
            raise InvalidError(f"{time} is out of the range of times") from None
    if isinstance(as_of, str) or (hasattr(as_of, "__index__") and not isinstance(as_of, bool)):
        return str(as_of)
    raise InvalidError(f"as_of takes a tag, a revision number or a datetime, not {as_of!r}")


def parse_branch(branch: str | int) -> str | int:
    """Parse a branch's id or its name, or raise InvalidError."""
    text = str(branch)
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else check_tag_name(text, "branch")


def check_tag_name(name: str, what: str = "tag") -> str:
    """Return `name`, or raise InvalidError if it is not a valid name for a tag or a branch."""
    if not isinstance(name, str) or not name or not name.isprintable() or name != name.strip():
        raise InvalidError(f"the {what} name {name!r} must be printable text, with no outer spaces")
    limits.check(f"the {what}'s name", len(name.encode()), limits.TAG_BYTES)
    if _REVISION.fullmatch(name) or _TIME.fullmatch(name):
        raise InvalidError(
            f"a {what} cannot be named {name!r}, which reads as a revision or a time"
        )
    return name


def seconds_in(span: str, what: str) -> int | None:
    """Parse a length of time such as `30d` into seconds, or None for `forever`.

    Raises InvalidError, which names the setting as `what`.
    """
    if span.strip().lower() == "forever":
        return None
    if found := re.fullmatch(r"\s*([0-9]{1,12}(?:\.[0-9]+)?)\s*(s|min|h|d|)\s*", span):
        return min(round(float(found[1]) * _UNITS[found[2]]), _MAX_SECONDS)
    raise InvalidError(f"{what} is written as 30d, 12h, 5min, 0 or forever, not {span!r}")


def spell_span(span: str | timedelta | None) -> str | None:
    """Format a length of time as text that `seconds_in` can parse."""
    if isinstance(span, timedelta):
        return f"{span.total_seconds():f}s"
    return None if span is None else str(span)
