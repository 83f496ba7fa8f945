"""The pictures that pages load: previews, the values under the pointer, and thumbnails."""

import base64
import re
from typing import Annotated

from fastapi import Depends, Query, Response
from markupsafe import Markup

from zarrbase.formats import keys
from zarrbase.server.http import routes
from zarrbase.server.previews.pictures import View
from zarrbase.server.previews.thumbnails import Thumbnails
from zarrbase.server.web import renderer, visits
from zarrbase.server.web.visits import Visit, Visitor

router = visits.router()

Width = Annotated[int, Query(ge=100, le=2000)]
_Share = Annotated[float, Query(ge=0, le=1)]


def numbers_in(text: str) -> list[int]:
    return list(map(int, re.findall(r"[0-9]{1,19}", text)))


async def _view(
    at: str = "", zoom: Annotated[int, Query(ge=0)] = 0, channels: str = "", width: Width = 640
) -> View:
    return View(numbers_in(at) or None, zoom, numbers_in(channels), width)


_Viewed = Annotated[View, Depends(_view)]


@router.get(f"/preview/{routes.PATH}")
async def preview(visit: Visitor, path: str, view: _Viewed) -> Response:
    picture = await visit.previews.picture_of(visit.scope, path := keys.clean_path(path), view)
    return visit.page("preview", path=path, picture=picture)


@router.get(f"/value/{routes.PATH}")
async def value(visit: Visitor, path: str, view: _Viewed, x: _Share = 0, y: _Share = 0) -> Response:
    """Say what lies at a point of a preview, which is given as shares of its width and height."""
    text = await visit.previews.value_at(visit.scope, keys.clean_path(path), view, [y, x])
    return visit.page("text", text=text)


@router.get(f"/ends/{routes.PATH}")
async def ends(visit: Visitor, path: str) -> Response:
    return visit.page("text", text=await visit.previews.ends_of(visit.scope, keys.clean_path(path)))


@router.get(f"/thumbnail/{routes.PATH}")
async def thumbnail(visit: Visitor, path: str) -> Response:
    image = await _thumbnails(visit).image_of(visit.database, visit.scope, keys.clean_path(path))
    return Response(image, 200 if image else 204, renderer.HEADERS, "image/webp")


def sources(visit: Visit, paths: list[str]) -> dict[str, str]:
    """Return the URL of each path's thumbnail, or "" if it has none.

    A thumbnail that is ready goes into the page itself, which spares a request for each.
    """
    ready = _thumbnails(visit).ready(visit.database, visit.scope, paths)
    return {
        path: _as_url(ready[path]) if path in ready else visit.url("thumbnail", path)
        for path in paths
    }


def _as_url(image: bytes) -> str:
    return Markup(f"data:image/webp;base64,{base64.b64encode(image).decode()}" if image else "")


def _thumbnails(visit: Visit) -> Thumbnails:
    found: Thumbnails = visit.request.app.state.thumbnails
    return found
