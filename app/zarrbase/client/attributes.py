"""A node's attributes, with their types."""

import copy
import sys
from collections.abc import (
    Awaitable,
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from functools import partial
from typing import TYPE_CHECKING, Any

from zarrbase.client.transport import typed_requests
from zarrbase.client.transport.channels import Channel
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import run
from zarrbase.errors import InvalidError, InvalidValueError, NoNodeError
from zarrbase.formats import keys
from zarrbase.values import typed

if TYPE_CHECKING:
    import zarr

type Mirror = Callable[[Mapping[str, Any], Iterable[str] | None], None]


class Attributes(MutableMapping[str, Any]):
    """What goes in comes out, in value and in type. Each operation is one request to the server.

    Raises KeyError for a missing attribute, and InvalidError for a value that cannot be stored.
    """

    def __init__(
        self,
        channel: Channel,
        path: str,
        *,
        zarr_format: int | None = None,
        read_only: bool = False,
        mirror: Mirror | None = None,
    ) -> None:
        self._channel = channel
        self._path = keys.clean_path(path)
        self._query: dict[str, str | int] = {"zarr_format": zarr_format} if zarr_format else {}
        self._read_only = read_only
        self._tell_handle = mirror
        self._copy: _Copy | None = None

    def __repr__(self) -> str:
        return f"<zarrbase attributes of {self._path or '/'}: {self.asdict()!r}>"

    def asdict(self) -> dict[str, Any]:
        """All the attributes as they are at one moment."""
        return dict(self._call("GET", "attributes")["attributes"])

    def __getitem__(self, name: str) -> Any:
        if self._copy is not None and self._copy.includes(name, _caller()):
            return self._copy.take(name, self.asdict)
        self._copy = None
        if not isinstance(name, str):
            raise KeyError(name)
        return self._call("GET", "attribute", name)["value"]

    def get(self, name: str, default: Any = None) -> Any:
        """As for a dict, except that a missing node is an error and not a missing attribute."""
        try:
            return self[name]
        except NoNodeError:
            raise
        except KeyError:
            return default

    def pop(self, name: str, *default: Any) -> Any:
        if default and name not in self:
            return default[0]
        return super().pop(name)

    def __contains__(self, name: object) -> bool:
        missing = object()
        return isinstance(name, str) and self.get(name, missing) is not missing

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __delitem__(self, name: str) -> None:
        if not isinstance(name, str):
            raise KeyError(name)
        self._call("DELETE", "attribute", name)
        self._mirror({}, [name])

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Set several attributes at once: all of them, or none."""
        self.patch(dict(other, **more))

    def patch(self, values: Mapping[str, Any], remove: Iterable[str] = ()) -> None:
        """Set `values` and remove those of the names in `remove` that exist, all at once."""
        removed = [remove] if isinstance(remove, str) else list(remove)
        self._call("PATCH", "attributes", message={"attributes": values, "remove": removed})
        self._mirror(values, removed)

    def put(self, values: Mapping[str, Any]) -> None:
        """Replace all the attributes at once."""
        self._call("PUT", "attributes", message={"attributes": values})
        self._mirror(values, None)

    def clear(self) -> None:
        self.put({})

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def keys(self) -> KeysView[str]:
        names = self._names()
        self._copy = _Copy(names, _caller())
        return dict.fromkeys(names).keys()

    def items(self) -> ItemsView[str, Any]:
        return self.asdict().items()

    def values(self) -> ValuesView[Any]:
        return self.asdict().values()

    def _names(self) -> list[str]:
        return list(self._call("GET", "attribute-names")["names"])

    def _call(
        self,
        method: str,
        route: str,
        name: str | None = None,
        message: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        if method != "GET" and self._read_only:
            raise InvalidError(f"{self._path or '/'} was opened in read-only mode")
        query = self._query if name is None else self._query | {"name": name}

        def send(endpoint: Endpoint) -> Awaitable[dict[str, Any]]:
            return typed_requests.exchange(
                endpoint, method, f"/{route}/{self._path}", query, message
            )

        async def call() -> dict[str, Any]:
            if method == "GET":
                return await send(await self._channel.ready())
            holders = [keys.join(self._path, name) for name in (keys.ZARR_JSON, keys.ZATTRS)]
            return await self._channel.change(holders, send)

        return run(call())

    def _mirror(self, values: Mapping[str, Any], removed: list[str] | None) -> None:
        if self._tell_handle is not None:
            self._tell_handle(copy.deepcopy(typed.Attributes.of(values).plain), removed)


class _Copy:
    """Lets `dict(attributes)` take two requests, where it would take one for each name.

    `dict`, `update` and `**` call `keys` and then look up each name, all within one instruction of
    their caller. Only those lookups share a fetch; any other goes to the server.
    """

    def __init__(self, names: list[str], caller: tuple[int, int]) -> None:
        self._names, self._caller = set(names), caller
        self._values: dict[str, Any] | None = None

    def includes(self, name: str, caller: tuple[int, int]) -> bool:
        return caller == self._caller and name in self._names

    def take(self, name: str, fetch: Callable[[], dict[str, Any]]) -> Any:
        self._names.remove(name)
        if self._values is None:
            self._values = fetch()
        return self._values.pop(name)


def _caller() -> tuple[int, int]:
    frame = sys._getframe(2)
    return id(frame), frame.f_lasti


def attrs(
    node: zarr.Array[Any] | zarr.Group | zarr.AsyncArray[Any] | zarr.AsyncGroup,
) -> Attributes:
    """The typed attributes of an array or group that was opened on a zarrbase Store."""
    from zarrbase.client.store import handle_state
    from zarrbase.client.store.store import Store

    store = getattr(node, "store", None)
    if not isinstance(store, Store):
        raise InvalidValueError(f"{node!r} is not a zarr array or group on a zarrbase Store")
    return Attributes(
        store.channel,
        keys.join(store.path, node.path),
        zarr_format=node.metadata.zarr_format,
        read_only=store.read_only,
        mirror=partial(handle_state.mirror, node),
    )
