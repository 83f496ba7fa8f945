"""Formats users' values for a page, in bounded time however large they are."""

import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from markupsafe import Markup

from zarrbase.catalog.search.facets import Extent
from zarrbase.formats import labels
from zarrbase.values import text_input
from zarrbase.values.printing import as_printed
from zarrbase.values.to_plain import Type
from zarrbase.values.typed import Attributes

_ENCODERS = {indent: json.JSONEncoder(ensure_ascii=False, indent=indent) for indent in (None, 2)}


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


def type_label(plain: Any, described: Type | None) -> str:
    name, size = text_input.name_of(plain, described), (described or {}).get("shape")
    if name == "json":
        return "null" if plain is None else "list" if isinstance(plain, list) else "object"
    return name.removeprefix("python.") + ("" if size is None else f"[{shape(size)}]")


def typed(side: dict[str, Any]) -> tuple[str, str]:
    """Return the value and the type of one side of a change in the history, as texts."""
    if "omitted" in side:
        return f"({labels.size_text(side['omitted'])})", ""
    plain, described = side["value"], side.get("type")
    text = brief(printed(plain, described, 200), 200)
    return text, type_label(plain, described) if described else ""


def ends(extent: Extent) -> tuple[str, str]:
    """Return the least and greatest of a facet as texts. Times are cut to their dates."""
    if isinstance(extent.min, str) or isinstance(extent.max, str):
        return str(extent.min).partition("T")[0], str(extent.max).partition("T")[0]
    return labels.apart(float(extent.min), float(extent.max))


def shape(sizes: list[int] | None) -> str:
    return "" if sizes is None else " × ".join(map(str, sizes)) or "scalar"


@lru_cache(maxsize=1024)
def timestamp(time: datetime | str) -> Markup:
    """Return a `<time>` element in UTC, which the page's script shows in the reader's zone."""
    instant = (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)
    text = instant.isoformat()
    return Markup(f'<time datetime="{text}">{text[:10]} {text[11:16]} UTC</time>')
