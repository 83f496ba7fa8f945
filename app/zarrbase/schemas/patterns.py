"""Matches a schema's regular expressions with RE2, whose time is linear in the text."""

from functools import lru_cache
from typing import Any

import re2

from zarrbase import limits
from zarrbase.errors import InvalidError

_OPTIONS = re2.Options()
_OPTIONS.log_errors, _OPTIONS.never_capture, _OPTIONS.max_mem = False, True, limits.MIB
_MOST_STEPS = 1 << 28  # The size of a pattern's program, times the length of the text.


@lru_cache(maxsize=256)
def compiled(pattern: str) -> Any:
    """Raises InvalidError for a pattern that RE2 does not take."""
    try:
        return re2.compile(pattern.encode(errors="replace"), _OPTIONS)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise InvalidError(f"{pattern[:200]!r} is not a pattern in RE2's syntax: {cause}") from None


def is_found(pattern: str, text: str) -> bool:
    """Raises LimitError for a text that is too long for the pattern."""
    found = compiled(pattern)
    most = _MOST_STEPS // max(found.programsize, 1)
    limits.check(f"a text for the pattern {pattern[:80]!r}", len(text), most, "characters")
    return found.search(text.encode(errors="replace")) is not None
