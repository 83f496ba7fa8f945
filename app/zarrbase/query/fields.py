"""Defines fields, by which a query names an attribute, a part of one, or a node's structure."""

import re
from dataclasses import dataclass
from functools import lru_cache

from zarrbase.query import terms

STRUCTURE = (
    *("@path", "@name", "@kind", "@dtype", "@ndim", "@shape", "@dims", "@codecs", "@format"),
    *("@modified", "@author"),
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
    label of `omero.channels.label` is at "/[1]/". `place` is a LIKE pattern for that, or None to
    match any.
    """

    key: str
    place: str | None = None
    names: tuple[str, ...] = ()


WORDS = Field("@text")
PATH = Field("@path")


@lru_cache(maxsize=4096)
def key_of(parent: str, name: str) -> str:
    """The key of the member `name` of the field `parent`, spelled as in a query."""
    is_bare = _BARE.fullmatch(name) and name.lower() not in KEYWORDS
    spelled = name if is_bare else f"`{name.replace('`', '``')}`"
    return terms.shortened(f"{parent}.{spelled}" if parent else spelled, _FIELD_BYTES)


def is_whole(key: str) -> bool:
    """Whether a query can use `key` as it is. That is false of a long key that was shortened."""
    return key.isprintable()
