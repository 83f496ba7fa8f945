"""Turns a value into index rows: one for each scalar in it, and one for each word."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from zarrbase import limits
from zarrbase.conventions import Extent
from zarrbase.query import extents, fields, terms
from zarrbase.values import times
from zarrbase.values.printing import as_meant
from zarrbase.values.to_plain import flatten
from zarrbase.values.validation import Budget

_LISTS = list, tuple, np.ndarray
_SCALARS = frozenset((int, float, str, bool, type(None)))
_LEAST_ROWS = 16

# The field, the term, the place, and the full text if the term does not contain it.
type IndexRow = tuple[str, str, str, str | None]
type _Place = tuple[str, str]  # Its two spellings; see `fields.Field`.


def index_rows_of(field: str, value: Any, *, words: bool = True) -> list[IndexRow]:
    """Return the index rows of one attribute, or of one part of a node's structure."""
    walk = _Walk(words)
    walk.add(field, ("", ""), value, 1)
    found = walk.rows
    if len(found) > 1 and field not in fields.UNMARKED_LISTS:
        counts = Counter(row[0] for row in found)
        found += [(name, terms.SEVERAL, "", None) for name, count in counts.items() if count > 1]
    # Each attribute has its own row for a word, so that it can be reindexed separately.
    return found + [(fields.WORDS.key, word, field, None) for word in walk.words]


def room_in(attributes: dict[str, Any]) -> int | None:
    """Return the limit on index rows for each attribute, or None if all fit in the index."""
    most = limits.INDEXED_NODE_ITEMS
    if _estimate_rows(attributes, most) <= most:
        return None
    return max(most >> (len(attributes) - 1).bit_length(), _LEAST_ROWS)


def fits(plain: Any, room: int | None) -> bool:
    return room is None or _estimate_rows(plain, room) <= room


def _estimate_rows(plain: Any, most: int) -> int:
    """Estimate the number of index rows for a plain value. Counting stops once past `most`."""
    if type(plain) is str:
        return 1 + len(plain) // 8 * (len(plain) <= limits.INDEXED_TEXT_CHARACTERS)
    if type(plain) not in (list, dict) or (type(plain) is list and _is_long(plain)):
        return 1
    return _total(_estimate_rows, plain.values() if type(plain) is dict else plain, most)


def _is_long(items: Any) -> bool:
    return _count(items, limits.INDEXED_ITEMS) > limits.INDEXED_ITEMS


def _total(measure: Callable[[Any, int], int], parts: Iterable[Any], most: int) -> int:
    total = 0
    for part in parts:
        if (total := total + measure(part, most - total)) > most:
            break
    return max(total, 1)


class _Walk:
    def __init__(self, words: bool) -> None:
        self.rows: list[IndexRow] = []
        self.words: set[str] = set()
        self._takes_words = words

    def add(self, field: str, place: _Place, value: Any, depth: int) -> None:
        kind, whole = type(value), None
        if kind is str:
            term, whole = terms.of_text(value)
            if self._takes_words and term[0] == terms.TEXT:
                self.words |= terms.words_of(value)
        elif kind is int or kind is float:
            term = terms.of_number(value)
        elif kind is bool or value is None:
            term = terms.NULL if value is None else f"{terms.BOOLEAN}{value:d}"
        elif kind is dict:
            term = self._add_members(field, place, value, depth)
        elif kind is list or kind is tuple or (kind is np.ndarray and value.ndim):
            if (term := self._add_items(field, place, value, depth)) == terms.SEVERAL:
                return
        elif kind is np.datetime64:
            plain = flatten(value, Budget())[0]
            term, whole = _instant(value), plain if type(plain) is str else None
        elif kind is Extent:
            self._add_extent(field, place, value)
            return
        elif (simpler := _simpler(value)) is not value:
            self.add(field, place, simpler, depth)
            return
        else:
            term = terms.OTHER
        self.rows.append((field, term, _text_of(place), whole))

    def _add_extent(self, field: str, place: _Place, extent: Extent) -> None:
        for number, end in enumerate((extent.low, extent.high)):
            self.add(field, _of_item(place, number, 2), end, 1)
        low, high = (row[1] for row in self.rows[-2:])
        if low[0] == high[0] in extents.KINDS and low <= high:
            self.rows.append((extents.field_of(field), extents.term_of(low, high), place[0], None))

    def _add_members(self, field: str, place: _Place, members: dict[str, Any], depth: int) -> str:
        if depth >= limits.INDEXED_DEPTH:
            return terms.LARGE
        for name, member in members.items():
            self.add(
                fields.key_of(field, name), (place[0] + "/", place[1] + ","), member, depth + 1
            )
        return terms.OBJECT

    def _add_items(self, field: str, place: _Place, items: Any, depth: int) -> str:
        """Index a list's items. Returns the list's own term, or SEVERAL if it needs no row."""
        if depth >= limits.INDEXED_DEPTH or _is_long(items):
            inner = _fields_in(field, place[0], items, depth + 1)
            self.rows += [(name, terms.LARGE, at, None) for name, at in inner.items()]
            return terms.LARGE
        for index, item in enumerate(items):
            self.add(field, _of_item(place, index, len(items)), item, depth + 1)
        return terms.SEVERAL if len(items) else terms.OTHER


def _of_item(place: _Place, index: int, count: int) -> _Place:
    codes = fields.position_code(index) + fields.position_code(count - 1 - index)
    return f"{place[0]}[{index}]", place[1] + codes


def _text_of(place: _Place) -> str:
    return f"{place[0]}|{place[1]}" if "[" in place[0] else place[0]


def _fields_in(field: str, place: str, value: Any, depth: int) -> dict[str, str]:
    """Return the fields inside a value that is too large to index, so that `exists` finds them."""
    if type(value) is np.ndarray and value.dtype != object:
        value = [value.flat[0]] if value.size and value.dtype.names else []
    elif type(value) is np.void and value.dtype.names:
        value = _simpler(value)
    found: dict[str, str] = {}
    if type(value) is dict and depth < limits.INDEXED_DEPTH:
        for name, member in value.items():
            inner = fields.key_of(field, name)
            found |= {inner: place + "/"} | _fields_in(inner, place + "/", member, depth + 1)
    elif isinstance(value, _LISTS) and depth < limits.INDEXED_DEPTH and np.iterable(value):
        seen: set[str] = set()  # Most long lists hold records with the same members.
        for item in () if _SCALARS.issuperset(map(type, value)) else value:
            if type(item) is dict and _SCALARS.issuperset(map(type, item.values())):
                if seen.issuperset(item):
                    continue
                seen.update(item)
            found |= _fields_in(field, place, item, depth + 1)
            if len(found) > limits.INDEXED_ITEMS:
                break
    return found


def _count(value: Any, most: int) -> int:
    """Count the scalars in `value`, stopping once past `most`. An empty container counts as one."""
    if type(value) is np.ndarray and value.dtype != object:
        each = _count(_simpler(value.flat[0]), most) if value.size and value.dtype.names else 1
        return max(value.size * each, len(value) if value.ndim else 1, 1)
    if type(value) is np.void and value.dtype.names:
        value = _simpler(value)
    if not isinstance(value, (dict, *_LISTS)):
        return 1
    if type(value) is list and (len(value) > most or _SCALARS.issuperset(map(type, value))):
        return max(len(value), 1)
    parts = value.values() if isinstance(value, dict) else getattr(value, "flat", value)
    return _total(_count, parts, most)


def _simpler(value: Any) -> Any:
    """Return the plain value that `value` is indexed as, or `value` itself if there is none."""
    if isinstance(value, np.ndarray):
        return value[()]
    if isinstance(value, np.timedelta64) and np.isnat(value):
        return None
    if isinstance(value, np.float16 | np.float32):
        return as_meant(value)
    if isinstance(value, np.void) and value.dtype.names is not None:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    if isinstance(value, datetime) and (offset := value.utcoffset()) and offset.seconds % 60:
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    if isinstance(value, np.integer | np.floating | np.bool_ | np.str_ | date | timedelta):
        return flatten(value, Budget())[0]
    return value


def _instant(value: np.datetime64) -> str:
    if np.isnat(value):
        return terms.NULL
    unit, scale = np.datetime_data(value.dtype)
    return terms.of_instant(times.instant_of_count(int(value.view(np.int64)) * scale, unit))
