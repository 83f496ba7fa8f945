"""Formats users' values for a page, in bounded time however large they are."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from markupsafe import Markup

from zarrbase import limits
from zarrbase.catalog.search.facets import Extent
from zarrbase.formats import labels
from zarrbase.query import query_text
from zarrbase.values import text_input
from zarrbase.values.printing import as_printed
from zarrbase.values.to_plain import Type
from zarrbase.values.typed import Attributes

_ENCODERS = {indent: json.JSONEncoder(ensure_ascii=False, indent=indent) for indent in (None, 2)}
_SIDE = 200


@dataclass(frozen=True, slots=True)
class Side:
    """One side of a change, for the HTML element `tag`. `whole` is set if `text` is cut."""

    tag: str
    text: str
    type: str
    whole: str


def brief(value: Any, length: int = 80, indent: int | None = None) -> str:
    """Return text as it is and other values as JSON, cut to `length`."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return labels.cut(str(value), length)
    text = ""
    for piece in _ENCODERS[indent].iterencode(value):
        if len(text := text + piece) > length:
            break
    return labels.cut(text, length)


def fits(value: Any, length: int) -> bool:
    return len(brief(value, length + 1)) <= length


def printed(plain: Any, described: Type | None, length: int) -> Any:
    """Round the floats of a short value as numpy prints them, so that a float32 0.1 is 0.1."""
    if described is None or not fits(plain, 3 * length):
        return plain
    return as_printed(Attributes({"": plain}, {"": described}))[""]


def sides(change: dict[str, Any]) -> list[Side]:
    """Return the old and the new value of a change, as far as it has them, so that they differ."""
    given = {tag: change[name] for tag, name in (("del", "old"), ("ins", "new")) if change[name]}
    found = [_side(tag, side) for tag, side in given.items()]
    if len(found) == 2 and found[0].type == found[1].type and not given["del"].get("type"):
        found = [replace(side, type="") for side in found]
    alike = len(commonprefix([side.text for side in found])) if len(found) == 2 else 0  # noqa: RUF071
    skipped = alike - _SIDE // 4 if alike > _SIDE // 2 else 0
    return [
        replace(side, text=labels.cut("..." * bool(skipped) + side.text[skipped:], _SIDE))
        if len(side.text) > _SIDE
        else replace(side, whole="")
        for side in found
    ]


def _side(tag: str, side: dict[str, Any]) -> Side:
    if "omitted" in side:
        return Side(tag, f"({labels.size_text(side['omitted'])})", "", "")
    plain, described, most = side["value"], side.get("type"), 2 * limits.HISTORY_VALUE_BYTES
    shown = printed(plain, described, most)
    is_unclear = isinstance(shown, str) and not (
        shown.isprintable() and shown == shown.strip() != ""
    )
    text = json.dumps(shown, ensure_ascii=False) if is_unclear else brief(shown, most)
    whole = brief(shown, 4 * most, 2 if isinstance(shown, dict) else None)
    return Side(tag, text, text_input.label_of(plain, described), whole)


def ends(extent: Extent) -> tuple[str, str]:
    """Return the least and greatest of a facet as texts, rounded outward. Times become dates."""
    return _end(extent.min, extent, ROUND_FLOOR), _end(extent.max, extent, ROUND_CEILING)


def _end(value: Any, extent: Extent, rounding: str) -> str:
    if isinstance(value, str):
        return query_text.literal(value, "number").partition("T")[0]
    if isinstance(extent.min, str) or isinstance(extent.max, str) or value == int(value):
        return str(int(value) if value == int(value) and abs(value) < 1e20 else value)
    digits = labels.digits_between(float(extent.min), float(extent.max))
    return str(float(Context(digits, rounding).create_decimal(str(value))))


def cell(value: Any) -> str:
    """Format a value for a table of results. A short list of texts or numbers has no brackets."""
    is_flat = isinstance(value, list) and all(isinstance(v, str | int | float) for v in value[:30])
    return (
        labels.cut(", ".join(map(brief, value[:30])), 60) if is_flat and value else brief(value, 60)
    )


def shape(sizes: list[int] | None) -> str:
    return "" if sizes is None else " × ".join(map(str, sizes)) or "scalar"


@lru_cache(maxsize=1024)
def timestamp(time: datetime | str) -> Markup:
    """Return a `<time>` element in UTC, which the page's script shows in the reader's zone."""
    instant = (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)
    text = instant.isoformat()
    return Markup(f'<time datetime="{text}">{text[:10]} {text[11:16]} UTC</time>')
