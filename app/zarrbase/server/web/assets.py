"""The stylesheets, the scripts and the icon."""

from importlib import resources

from fastapi import Response
from xxhash import xxh3_64_hexdigest

from zarrbase.errors import RouteError
from zarrbase.server.http import routes

router = routes.router("Assets", "/static", is_api=False)

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FOLDER = resources.files(__package__) / "static"
_FILES = dict(sorted((file.name, file.read_bytes()) for file in _FOLDER.iterdir()))
_HEADERS = {"cache-control": "max-age=31536000, immutable", "x-content-type-options": "nosniff"}
VERSION = xxh3_64_hexdigest(b"".join(_FILES.values()))  # In their URLs, so caches follow upgrades.


@router.get("/{version}/{name}")
async def get_asset(version: str, name: str) -> Response:
    if name not in _FILES:
        raise RouteError(f"there is no asset {name!r}")
    return Response(_FILES[name], headers=_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])
