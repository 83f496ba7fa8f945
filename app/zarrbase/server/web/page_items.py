"""What a page lists: nodes, events and attributes."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from xxhash import xxh3_128_hexdigest

from zarrbase.catalog.read.listings import Page
from zarrbase.errors import InvalidError
from zarrbase.server.web import values
from zarrbase.server.web.renderer import PAGE_ITEMS
from zarrbase.values import jsontext, text_input
from zarrbase.values.typed import Attributes

_SHOWN, _EDITED = 3000, 30_000  # Characters of a value.


@dataclass(frozen=True, slots=True)
class Draft:
    """An attribute in the edit form. `seen` is its hash, or None until the form is filled in.

    If `began` is set, the form is filled in with that hash in place of the present one.
    """

    name: str
    value: str = ""
    type: str = ""
    seen: str | None = None
    is_new: bool = False
    began: str = ""


@dataclass(frozen=True, slots=True)
class Row:
    """An attribute as listed. `key` is its name in forms, and `whole` is set if `text` is cut."""

    name: str
    key: str
    type: str
    text: str
    whole: str
    version: str | None  # Its hash, if it is short enough to edit.


@dataclass(frozen=True, slots=True)
class Listed:
    rows: list[Row]
    start: int
    total: int
    draft: Draft | None


def parsed(page: Page[str]) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = json.loads(f"[{','.join(page.items)}]")
    return items


def name_in(key: str) -> str:
    """Decode an attribute's name. It is sent as JSON, since a browser would change line breaks."""
    with suppress(ValueError, RecursionError):
        if isinstance(name := json.loads(key), str):
            return name
    raise InvalidError("an attribute's name must be given as a JSON string")


def hash_of(found: Attributes, name: str) -> str:
    """Return a hash of an attribute's value and type, or "" if there is no such attribute."""
    if name not in found.plain:
        return ""
    return xxh3_128_hexdigest(jsontext.dumps([found.plain[name], found.types.get(name)]).encode())


def attributes(found: Attributes, start: int, draft: Draft | None) -> Listed:
    """Return the page of attributes that begins at `start`, or that has the one being edited."""
    if draft and draft.name in found.plain:
        start = list(found.plain).index(draft.name) // PAGE_ITEMS * PAGE_ITEMS
        draft = replace(draft, is_new=False) if draft.seen is not None else _filled(draft, found)
    elif draft:
        draft = replace(draft, is_new=True, seen=draft.began if draft.seen is None else draft.seen)
    names = islice(found.plain, start := min(start, len(found.plain)), start + PAGE_ITEMS)
    return Listed(
        [_row(found, n, _EDITED if draft and draft.name == n else _SHOWN) for n in names],
        start,
        len(found.plain),
        draft,
    )


def parse(draft: Draft, found: Attributes) -> Attributes:
    """Parse a draft, keeping the types of the parts of the attribute that it was made from."""
    old = None
    if draft.name in found.plain:
        described = found.types.get(draft.name)
        old = values.printed(found.plain[draft.name], described, _EDITED), described
    return text_input.parse(draft.name, draft.value, draft.type, old)


def _filled(draft: Draft, found: Attributes) -> Draft | None:
    name, plain = draft.name, found.plain[draft.name]
    if not values.fits(plain, _EDITED):
        return None
    texts = text_input.spell(name, found, values.printed(plain, found.types.get(name), _EDITED))
    return Draft(name, *texts, draft.began or hash_of(found, name))


def _row(found: Attributes, name: str, length: int) -> Row:
    plain, described = found.plain[name], found.types.get(name)
    shown = values.printed(plain, described, length)
    is_short = values.fits(shown, 160)
    indent = 2 if isinstance(plain, dict) else None
    return Row(
        name,
        json.dumps(name),
        text_input.label_of(plain, described),
        values.brief(shown, 160 if is_short else 100),
        "" if is_short else values.brief(shown, length, indent),
        hash_of(found, name) if is_short or values.fits(plain, _EDITED) else None,
    )
