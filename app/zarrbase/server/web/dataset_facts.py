"""What a dataset's page says beside its picture: its extents, its citations and its branches."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from zarrbase.catalog.search import results
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.versions import branches, tags
from zarrbase.catalog.write import metadata
from zarrbase.errors import ZarrbaseError
from zarrbase.formats import keys, urls
from zarrbase.formats.wire.reports import Branch, Tag
from zarrbase.query import query_text
from zarrbase.server.web import page_items, values
from zarrbase.server.web.renderer import PAGE_ITEMS
from zarrbase.server.web.visits import Visit

_CITED = 5
_EXTENTS = {"@coords.time": "Time", "@coords.lat": "Latitude", "@coords.lon": "Longitude"}
_PIXEL = [f"@ome.pixel_size.{axis}" for axis in "zyx"]
_AUTHORS = "authors", "author", "creator_name", "creator", "institution"


@dataclass(frozen=True, slots=True)
class Citation:
    tag: Tag
    text: str


def extents_of(visit: Visit, path: str) -> dict[str, str] | None:
    """Return what has been derived of a dataset, by its labels. None if `path` is no dataset."""
    query = f"@path = {query_text.literal(path, 'text')}"
    matching = Matching.of(visit.database, visit.rights, query, path, True)
    asked = results.Search("", [*_EXTENTS, *_PIXEL, "@ome.channel"], 1)
    if not (found := page_items.parsed(results.search(visit.database, matching, asked))):
        return None
    own = {name: [item["value"] for item in items] for name, items in found[0]["fields"].items()}
    texts = {label: _range(own[name], name == "@coords.lon") for name, label in _EXTENTS.items()}
    pixel = [f"{name[-1]} {own[name][0]:g}" for name in _PIXEL if len(own[name]) == 1]
    texts["Pixel size"] = ", ".join(pixel) + " µm" * bool(pixel)
    texts["Channels"] = ", ".join(map(str, own["@ome.channel"]))
    return {label: text for label, text in texts.items() if text}


def citations_of(visit: Visit, path: str) -> list[Citation]:
    """Return the latest tags that hold a node, each with a citation from its attributes then."""
    found, cited = tags.list_tags(visit.database, visit.rights, path, "", PAGE_ITEMS).items, []
    covering = (tag for tag in found if keys.is_within(path, tag.path))
    for tag in sorted(covering, key=lambda tag: -tag.revision)[:_CITED]:
        scope = replace(visit.scope, as_of=str(tag.revision))
        with suppress(ZarrbaseError):  # The node may be newer than the tag.
            own = metadata.load_attributes(visit.database, scope, metadata.NodeRef(path)).plain
            given = next((own[name] for name in _AUTHORS if own.get(name)), tag.author)
            names = given[:50] if isinstance(given, list) else [given]
            authors = ", ".join(values.brief(name, 300) for name in names)
            title = values.brief(own.get("title") or path or "Catalog", 300).rstrip(".")
            url = urls.url_of(visit.address, path, tag.name)
            text = f"{authors} ({tag.time.year}). {title} (version {tag.name}) [Data set]. {url}"
            cited.append(Citation(tag, text))
    return cited


def branches_of(visit: Visit, path: str) -> list[Branch]:
    if visit.rights.is_guest:
        return []
    return branches.list_branches(visit.database, visit.rights, path, "", PAGE_ITEMS).items


def _range(ends: list[Any], is_longitude: bool) -> str:
    if is_longitude and ends == [-180, 180]:
        return "all round the Earth"
    if is_longitude and len(ends) == 4 and ends[::3] == [-180, 180]:
        return f"{ends[2]:g} east to {ends[1]:g}, across the date line"
    texts = (
        end.removesuffix("Z").removesuffix("T00:00:00") if isinstance(end, str) else f"{end:g}"
        for end in ends[:1] + ends[1:][-1:]
    )
    return " to ".join(texts)
