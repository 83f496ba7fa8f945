"""`Attributes`, a mapping that reads and writes a node's attributes with their exact types."""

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

from zarrbase.client.notebooks import tables
from zarrbase.client.transport import typed_requests
from zarrbase.client.transport.channels import Channel
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import run
from zarrbase.errors import InvalidError, InvalidValueError, NoNodeError
from zarrbase.formats import keys
from zarrbase.values import typed

if TYPE_CHECKING:
    import zarr

type OnChange = Callable[[Mapping[str, Any], Iterable[str] | None], None]


class Attributes(MutableMapping[str, Any]):
    """The attributes of an array or group, as a mutable mapping that keeps each value's type.

    Get one from `zarrbase.attrs(node)` or `Catalog.attrs(path)`. Values may be Python or numpy
    scalars, times, bytes, numpy arrays, or dicts, lists and tuples of those.

    Nothing is cached: every call goes to the server. Setting one attribute leaves the others alone.
    A value that you read is a copy, so to change a part of it, assign it again.

    Raises `KeyError` for a missing attribute, and `NotFoundError` (also a `KeyError`) if the node
    does not exist. Raises `InvalidError` for a value that cannot be stored, or for a write to a
    read-only mapping.
    """

    def __init__(
        self,
        channel: Channel,
        path: str,
        *,
        zarr_format: int | None = None,
        read_only: bool = False,
        on_change: OnChange | None = None,
    ) -> None:
        self._channel = channel
        self._path = keys.clean_path(path)
        self._query: dict[str, str | int] = {"zarr_format": zarr_format} if zarr_format else {}
        self._read_only = read_only
        self._on_change = on_change
        self._bulk: _BulkRead | None = None

    def __repr__(self) -> str:
        return f"<zarrbase attributes of {self._path or '/'}: {self.asdict()!r}>"

    def _table(self) -> tables.Table:
        return tables.of_attributes(f"Attributes of {self._path or '/'}", self.asdict())

    _repr_html_, _repr_pretty_ = tables.methods(_table)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def asdict(self) -> dict[str, Any]:
        """Return all the attributes as a dict, read atomically in one request."""
        return dict(self._call("GET", "attributes")["attributes"])

    def __getitem__(self, name: str) -> Any:
        if self._bulk is not None and self._bulk.includes(name, _call_site()):
            return self._bulk.take(name, self.asdict)
        self._bulk = None
        if not isinstance(name, str):
            raise KeyError(name)
        return self._call("GET", "attribute", name)["value"]

    def get(self, name: str, default: Any = None) -> Any:
        """Return the attribute `name`, or `default` if the node has no such attribute.

        Raises `NotFoundError` if the node itself does not exist.
        """
        try:
            return self[name]
        except NoNodeError:
            raise
        except KeyError:
            return default

    def pop(self, name: str, *default: Any) -> Any:
        """Remove the attribute `name` and return its value, in separate requests.

        If there is no such attribute, returns `default` if it is given, or raises `KeyError`.
        """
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
        self._notify({}, [name])

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Set several attributes atomically. Takes the same arguments as `dict.update`."""
        self.patch(dict(other, **more))

    def patch(self, values: Mapping[str, Any], remove: Iterable[str] = ()) -> None:
        """Set `values` and remove the attributes named in `remove`, in one atomic request.

        Names in `remove` that do not exist are ignored.
        """
        removed = [remove] if isinstance(remove, str) else list(remove)
        self._call("PATCH", "attributes", message={"attributes": values, "remove": removed})
        self._notify(values, removed)

    def put(self, values: Mapping[str, Any]) -> None:
        """Replace all the attributes with `values`, in one atomic request."""
        self._call("PUT", "attributes", message={"attributes": values})
        self._notify(values, None)

    def clear(self) -> None:
        """Remove all the attributes, in one atomic request."""
        self.put({})

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def keys(self) -> KeysView[str]:
        """Return the attributes' present names, without fetching their values."""
        names = self._names()
        self._bulk = _BulkRead(names, _call_site())
        return dict.fromkeys(names).keys()

    def items(self) -> ItemsView[str, Any]:
        """Return the present `(name, value)` pairs, read atomically in one request."""
        return self.asdict().items()

    def values(self) -> ValuesView[Any]:
        """Return the attributes' present values, read atomically in one request."""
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
        target = f"/{route}/{self._path}"
        query = self._query if name is None else self._query | {"name": name}

        def send(endpoint: Endpoint) -> Awaitable[dict[str, Any]]:
            return typed_requests.exchange(endpoint, method, target, query, message)

        async def call() -> dict[str, Any]:
            if method == "GET":
                return await send(await self._channel.ready())
            written = [keys.join(self._path, name) for name in (keys.ZARR_JSON, keys.ZATTRS)]
            return await self._channel.change(written, send)

        return run(call())

    def _notify(self, values: Mapping[str, Any], removed: list[str] | None) -> None:
        if self._on_change is not None:
            self._on_change(copy.deepcopy(typed.Attributes.of(values).plain), removed)


class _BulkRead:
    """Lets `dict(attributes)` take two requests, instead of one for each name.

    `dict`, `update` and `**` call `keys` and then look up each name, all within one bytecode
    instruction of their caller. Only those lookups share a fetch; any other goes to the server.
    """

    def __init__(self, names: list[str], caller: tuple[int, int]) -> None:
        self._names, self._call_site = set(names), caller
        self._values: dict[str, Any] | None = None

    def includes(self, name: str, caller: tuple[int, int]) -> bool:
        return caller == self._call_site and name in self._names

    def take(self, name: str, fetch: Callable[[], dict[str, Any]]) -> Any:
        self._names.remove(name)
        if self._values is None:
            self._values = fetch()
        return self._values.pop(name)


def _call_site() -> tuple[int, int]:
    """Identify the frame and the bytecode instruction that called the mapping's method."""
    frame = sys._getframe(2)
    return id(frame), frame.f_lasti


def attrs(
    node: zarr.Array[Any] | zarr.Group | zarr.AsyncArray[Any] | zarr.AsyncGroup,
) -> Attributes:
    """Return the attributes of a zarr array or group, as a mapping that keeps each value's type.

    zarr's own `node.attrs` refuses values such as `np.float32`. A change made through this mapping
    also shows in `node.attrs`, in its plain JSON form. Raises `InvalidError` unless `node` was
    opened directly on a zarrbase `Store` or URL.
    """
    from zarrbase.client.store import handle_state
    from zarrbase.client.store.pipeline import registry
    from zarrbase.client.store.store import Store

    store = registry.behind_url(getattr(node, "store", None))
    if not isinstance(store, Store):
        raise InvalidValueError(f"{node!r} is not a zarr array or group on a zarrbase Store")
    return Attributes(
        store.channel,
        keys.join(store.path, node.path),
        zarr_format=node.metadata.zarr_format,
        read_only=store.read_only,
        on_change=partial(handle_state.update_attributes, node),
    )
