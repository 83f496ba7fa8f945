"""The pages' URLs. A server may be mounted under a prefix, which is their `base`."""

from dataclasses import dataclass
from urllib.parse import quote, urlencode


@dataclass(frozen=True, slots=True)
class Urls:
    base: str

    def __call__(self, view: str, path: str | None = None, /, **query: object) -> str:
        """Return a view's URL, for `path` if the view takes one. Empty parameters are left out."""
        own = f"{self.base}/{view}" if path is None else f"{self.base}/{view}/{quote(path)}"
        given = {name: value for name, value in query.items() if value not in ("", None)}
        return f"{own}?{urlencode(given, safe='/,@', errors='surrogatepass')}" if given else own

    def node(self, path: str, /, **query: object) -> str:
        return self("browse", path, **query) if path else self("", **query)
