"""Reads a version or a branch from the path of a plain Zarr URL.

Zarr readers append keys to a URL, which would break a query string. So `clim/@as_of=v1/t/zarr.json`
means the key `clim/t/zarr.json` at the tag `v1` of `clim`, and `@branch=NAME` names a branch.
"""

from dataclasses import dataclass
from urllib.parse import unquote

from fastapi import Request

from zarrbase.errors import InvalidError

IN_PATH = "zarrbase.in_path"  # Where a request keeps its `InPath`.


@dataclass(frozen=True, slots=True)
class InPath:
    """What a URL's path names for `folder`."""

    folder: str
    as_of: str | None = None
    branch: str | None = None


def split(request: Request, key: str) -> str:
    """Return the key without any version or branch, which are left in the request."""
    if "@" not in key:
        return key
    named, folder = dict[str, str](), ""
    # The raw path keeps an encoded slash in a name apart from the slashes between names.
    for segment in map(unquote, request.scope["raw_path"].decode("latin-1").split("/")):
        name, _, value = segment.partition("=")
        before, found, after = f"/{key}/".partition(f"/{segment}/")
        if name in ("@as_of", "@branch") and value and found:
            if name[1:] in named or name[1:] in request.query_params:
                raise InvalidError(f"the URL gives {name[1:]} twice")
            named[name[1:]], folder, key = value, before[1:], f"{before}/{after}"[1:-1]
    if "as_of" in named and request.method not in ("GET", "HEAD"):
        raise InvalidError("a past version cannot be written; leave out @as_of")
    if named:
        request.scope[IN_PATH] = InPath(folder, **named)
    return key
