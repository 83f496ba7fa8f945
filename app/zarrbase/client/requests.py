"""The blocking requests that the methods of `Catalog` share."""

from typing import Any

import msgspec

from zarrbase.client.transport import folders, http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import each_blocking, run
from zarrbase.formats import keys, versions
from zarrbase.formats.versions import Version


class Requests:
    endpoint: Endpoint

    def _on(self, path: str, branch: str | None) -> Endpoint:
        """Return the endpoint of the branch that covers `path`, or of the main line."""
        return folders.on_branch(self.endpoint, keys.clean_path(path), branch)

    def _ask(self, method: str, route: str, **query: str) -> Any:
        request = http.Request(method, route, query, writes=method != "GET")
        return run(http.call_json(self.endpoint, request))

    def _items[T](self, route: str, shape: type[T], /, **query: str) -> T:
        return msgspec.convert(self._ask("GET", route, **query)["items"], shape)

    def _change(self, route: str, **members: object) -> int:
        return self._post(route, dict[str, int], **members)["revision"]

    def _post[T](self, route: str, shape: type[T], /, **members: object) -> T:
        for name in members.keys() & {"path", "source", "target"}:
            members[name] = keys.clean_path(members[name])  # type: ignore[arg-type]
        return msgspec.convert(run(http.post(self.endpoint, route, **members)), shape)

    def _list[T](self, route: str, path: str, shape: type[T]) -> T:
        pages = folders.pages(self.endpoint, route, path=keys.clean_path(path))
        return msgspec.convert(list(each_blocking(pages)), shape)


def version_text(as_of: Version | None) -> str | None:
    return None if as_of is None else versions.spell(as_of)
