"""Defines fields, by which a query names an attribute, a part of one, or a node's structure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from zarrbase import conventions, limits
from zarrbase.query import terms

STRUCTURE = (
    *("@path", "@name", "@kind", "@dtype", "@ndim", "@shape", "@dims", "@codecs", "@format"),
    *("@size", "@nbytes", "@modified", "@author", "@valid"),
)
KEYWORDS = frozenset(("and", "or", "not", "in", "like", "true", "false", "null", "nan", "inf"))
BARE_NAME = r"[^\W\d]\w*"
_BARE = re.compile(BARE_NAME)
_FIELD_BYTES = 120


@dataclass(frozen=True, slots=True)
class Field:
    """A field in a query.

    `key` is the field without its list positions, as the index stores it.

    An index row's place is the list positions that follow each name, joined by "/": the second
    label of `omero.channels.label` is at "/[1]/". After a "|" come the same positions again, each
    as two characters that count from the start and from the end; see `position_code`. `place` is a
    LIKE pattern for that, or None to match any. `positions` has those of each name as numbers.
    """

    key: str
    place: str | None = None
    names: tuple[str, ...] = ()
    positions: tuple[tuple[int, ...], ...] = field(default=(), repr=False, compare=False)

    @property
    def may_have_lists(self) -> bool:
        """Whether nodes may have several values here, with no index row that says so."""
        return self.key in UNMARKED_LISTS


WORDS = Field("@text")
PATH, KIND, VALID = Field("@path"), Field("@kind"), Field("@valid")
ROOT, MEMBER_OF = Field("@root"), Field("@member_of")  # See datasets.py.
# Most arrays have several values in these, so a row that says so would only slow their writes.
UNMARKED_LISTS = frozenset(("@shape", "@dims", "@codecs"))


def derived() -> set[str]:
    """Return the fields that conventions fill in the background."""
    return {each.field for each in conventions.installed() if each.field}


def is_derived(key: str) -> bool:
    return key.startswith("@") and key.partition(".")[0] in derived()


def is_searchable(key: str) -> bool:
    """Whether a query can name a field of the index, which has some for its own use."""
    return not key.startswith("@") or key in STRUCTURE or is_derived(key)


def position_code(count: int) -> str:
    """Return a count of items as one character, which a pattern's `_` can stand for."""
    return chr(0x100 + min(count, limits.INDEXED_ITEMS))


def place_of(positions: Sequence[Sequence[int]]) -> str | None:
    """Return the pattern for the places that have these positions after each name."""
    if not any(positions):
        return None
    if min(map(min, filter(None, positions))) >= 0:
        return "/".join("".join(f"[{n}]" for n in own) + "%" for own in positions)

    def pattern(n: int) -> str:
        return f"_{position_code(-n - 1)}" if n < 0 else f"{position_code(n)}_"

    return "%|" + ",".join("".join(map(pattern, own)) + "%" for own in positions)


@lru_cache(maxsize=4096)
def key_of(parent: str, name: str) -> str:
    """The key of the member `name` of the field `parent`, spelled as in a query."""
    is_bare = _BARE.fullmatch(name) and name.lower() not in KEYWORDS
    spelled = name if is_bare else f"`{name.replace('`', '``')}`"
    return terms.shortened(f"{parent}.{spelled}" if parent else spelled, _FIELD_BYTES)


def is_whole(key: str) -> bool:
    """Whether a query can use `key` as it is. That is false of a long key that was shortened."""
    return key.isprintable()
