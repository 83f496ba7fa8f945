"""Parses and builds `zarrbase://host/path`, where a name such as `@as_of=v1` picks a version."""

from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from zarrbase.errors import InvalidError
from zarrbase.formats import keys

SCHEME = "zarrbase://"
_SELECTORS = "@prefix", "@as_of", "@branch"


@dataclass(frozen=True, slots=True)
class Address:
    """A path on the server at `host`, which is empty for the default server.

    `as_of` and `branch` were named for `folder`. `prefix` is where the server is mounted.
    """

    host: str
    path: str
    folder: str = ""
    prefix: str | None = None
    as_of: str | None = None
    branch: str | None = None


def is_url(value: object) -> bool:
    return isinstance(value, str) and value.startswith(SCHEME)


def parse(text: str) -> Address:
    """Parse a URL, with or without its scheme. Raises InvalidError."""
    host, *parts = text.removeprefix(SCHEME).split("/")
    names, folder, chosen = list[str](), "", dict[str, str]()
    for part in filter(None, parts):
        name, _, value = part.partition("=")
        if name not in _SELECTORS or not value:
            names.append(part)
        elif name[1:] in chosen:
            raise InvalidError(f"the URL gives {name} twice")
        else:
            chosen[name[1:]], folder = unquote(value), "/".join(names)
    return Address(host, keys.clean_path("/".join(names)), folder, **chosen)


def url_of(server: str, path: str, as_of: object = None, branch: str | None = None) -> str:
    """Return the URL of a path on the server whose HTTP URL is `server`."""
    parts = urlsplit(server)
    chosen = {"prefix": parts.path.strip("/") or None, "branch": branch, "as_of": as_of}
    named = {n: f"@{n}={quote(str(v), '')}" for n, v in chosen.items() if v is not None}
    return SCHEME + "/".join(
        filter(None, [parts.netloc, named.pop("prefix", ""), path, *named.values()])
    )
