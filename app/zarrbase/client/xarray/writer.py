"""`zarrbase.to_zarr`, which writes xarray data and keeps the types of its attributes.

xarray turns numpy values into Python ones, and zarr refuses most others, before any Store sees
them. So xarray is given plain values, and a Store subclass adds the types back to each document.
"""

import json
import random
import time
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from zarr.core.buffer import Buffer

from zarrbase.client.store.store import Store, from_url
from zarrbase.client.transaction.context import Transaction
from zarrbase.client.transport.batches import Put
from zarrbase.errors import AccessError, ConflictError, InvalidValueError
from zarrbase.formats import keys
from zarrbase.formats.metadata import consolidated, documents
from zarrbase.formats.metadata.rewrites import spelling
from zarrbase.values import jsontext
from zarrbase.values.typed import Attributes

if TYPE_CHECKING:
    import xarray as xr

type _Encodings = Mapping[Hashable, Mapping[str, Any]]

# xarray keeps these in `.encoding`, and writes them as attributes.
_ENCODED = ("scale_factor", "add_offset", "missing_value", "_FillValue")
_ATTEMPTS = 20
_random = random.Random()  # The user's own seeded sequence must not be disturbed.


class _TypedStore(Store):
    """A Store that adds the attributes' types to the documents that xarray writes through it."""

    nodes: dict[str, Attributes]  # The typed attributes to be written, by node path.
    consolidates: bool

    def _document(self, key: str, value: Buffer) -> Put:
        inner = key[len(keys.prefix_of(self.path)) :]
        node = self.nodes.get(keys.parent_of(inner))
        if node is None or keys.name_of(key) not in (keys.ZARR_JSON, keys.ZATTRS):
            return super()._document(key, value)
        text = value.to_bytes().decode()
        attributes = documents.attributes_in(key, json.loads(text))
        types = {
            name: node.types.get(name)
            for name in node.plain.keys() & attributes.keys()
            # xarray encodes some values its own way and must read them back so: leave those
            # untyped.
            if spelling(attributes[name]) == spelling(node.plain[name])
        }
        if self.consolidates and inner == keys.ZARR_JSON:
            text = consolidated.attach(text, consolidated.UNLISTED)
        return Put.of(key, "set", text.encode(), jsontext.dumps(types))

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask's workers write chunks only, and need no copy of the attributes.
        state = {k: v for k, v in vars(self).items() if k not in _TypedStore.__annotations__}
        return _plain_store, (state,)


def _plain_store(state: dict[str, Any]) -> Store:
    store = Store.__new__(Store)
    vars(store).update(state)
    return store


def to_zarr(data: xr.Dataset | xr.DataTree, store: Store | str, **options: Any) -> Any:
    """Write a Dataset or a DataTree to a zarrbase `Store` or URL, keeping every attribute's type.

    `options` are those of xarray's own `to_zarr`, such as `mode`, `group`, `append_dim`, `region`
    and `encoding`, and the result is xarray's too. To read the types back, open the data with
    `engine="zarrbase"`.

    The write is one transaction, unless it has a `region` or `compute=False`. If another writer
    changes the same keys meanwhile, it starts again, and after 20 attempts raises `ConflictError`.

    Raises `InvalidError`, and stores nothing, for an attribute that cannot be stored, for values
    that would not read back as they are given, and for variables or coordinates that do not line up
    with the stored ones.
    """
    import xarray as xr

    if not isinstance(store := from_url(store), Store) or not isinstance(
        data, xr.Dataset | xr.DataTree
    ):
        raise InvalidValueError("to_zarr takes an xarray Dataset or DataTree, and a zarrbase Store")
    # Region writers run in parallel, and `compute=False` writes later: neither is a transaction.
    is_whole = options.get("region") is None and options.get("compute", True)
    if not is_whole or store.endpoint.scope or store.read_only:
        return _write(data, store, options)
    try:
        return _write_atomically(data, store, options)
    except AccessError:
        if not (group := keys.clean_path(options.get("group") or "")):
            raise
    # The user may have a grant on the group alone, so begin the transaction there.
    inner = Store.at(store.endpoint, keys.join(store.path, group))
    return _write_atomically(data, inner, options | {"group": None})


def _write_atomically(data: xr.Dataset | xr.DataTree, store: Store, options: dict[str, Any]) -> Any:
    """Write in a transaction, and retry conflicts, since all writers write the coordinates."""

    def attempt() -> Any:
        with Transaction(store.endpoint, store.path, None) as staged:
            return _write(data, staged, options, is_atomic=True)

    for count in range(1, _ATTEMPTS):
        start = time.monotonic()
        with suppress(ConflictError):
            return attempt()
        time.sleep(_random.uniform(0, min(count * (time.monotonic() - start), 10)))
    return attempt()


def _write(
    data: xr.Dataset | xr.DataTree, store: Store, options: dict[str, Any], is_atomic: bool = False
) -> Any:
    import xarray as xr

    from zarrbase.client.xarray import encodings

    typed_store = _TypedStore.__new__(_TypedStore)
    vars(typed_store).update(
        vars(store), nodes={}, consolidates=options.get("consolidated") is not False
    )
    encoding, unchecked = options.get("encoding") or {}, []

    def prepared(path: str, dataset: xr.Dataset, given: _Encodings) -> xr.Dataset:
        fitted = encodings.fit(store, path, dataset, given, options)
        unchecked.extend(fitted.unchecked)
        dataset = _with_variables(dataset.drop_vars(fitted.unchanged), fitted.variables)
        _make_plain(typed_store, path, dataset, given, fitted.existing)
        return dataset

    plain: Any
    if isinstance(data, xr.Dataset):
        plain = prepared(keys.clean_path(options.get("group") or ""), data, encoding)
    else:
        plain = data.copy()
        for path, original in data.subtree_with_keys:
            inherit = options.get("write_inherited_coords", False) or original is data
            dataset, given = original.to_dataset(inherit=inherit), encoding.get(original.path, {})
            plain[path].dataset = prepared("" if original is data else path, dataset, given)
    if unchecked and not is_atomic:
        # With no transaction to abort, lazy values are computed once more, before any is stored.
        from dask.base import compute

        compute(  # type: ignore[no-untyped-call]
            *(a.map_blocks(_empty_block, chunks=(0,) * a.ndim, meta=a._meta) for a in unchecked)
        )
    # The server consolidates. xarray would do so again for each group, in quadratic time.
    return plain.to_zarr(typed_store, **options | {"consolidated": False})


def _empty_block(block: Any) -> Any:
    return np.empty((0,) * block.ndim, block.dtype)


def _with_variables(dataset: xr.Dataset, variables: Mapping[Hashable, Any]) -> xr.Dataset:
    """Return a shallow copy with these variables. An index is kept unless its dtype changes."""
    copy = dataset.copy()
    for name, variable in variables.items():
        if name not in copy.coords:
            copy[name] = variable
        elif name in copy.xindexes and variable.dtype == copy[name].dtype:
            copy.variables[name].attrs = variable.attrs
            copy.variables[name].encoding = variable.encoding
        else:
            copy.coords[name] = variable
    return copy


def _make_plain(
    store: _TypedStore,
    path: str,
    dataset: xr.Dataset,
    encoding: _Encodings,
    existing: Collection[str],
) -> None:
    """Replace the attributes of `dataset` with plain values, and give `store` the typed ones."""
    store.nodes[path] = _flatten(dataset.attrs, {}, f"{path or 'dataset'}.attrs")
    dataset.attrs = store.nodes[path].plain
    for name, variable in dataset.variables.items():
        given = encoding.get(name, variable.encoding)
        node = _flatten(variable.attrs, given, f"{keys.join(path, str(name))}.attrs")
        # xarray encodes a fill value its own way, and needs the original value for that.
        variable.attrs = {
            key: value if key == "_FillValue" else node.plain[key]
            for key, value in variable.attrs.items()
        }
        if name not in existing:  # xarray leaves the attributes of the others as they are.
            store.nodes[keys.join(path, str(name))] = node


def _flatten(attrs: Mapping[Hashable, Any], encoding: Mapping[str, Any], place: str) -> Attributes:
    encoded = {
        k: encoding[k]
        for k in _ENCODED
        if isinstance(encoding.get(k), np.generic | np.ndarray | bytes)
    }
    values: dict[Any, Any] = dict([*encoded.items(), *attrs.items()])
    return Attributes.of(values, place)
