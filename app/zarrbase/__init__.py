"""A lab's shared Zarr catalog. Start with `zarrbase.connect()`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zarrbase.errors import (
    AccessError,
    ConflictError,
    CorruptionError,
    ExpiredError,
    IncompleteError,
    InvalidError,
    LimitError,
    NotFoundError,
    QueryError,
    QuotaError,
    SchemaError,
    UnavailableError,
    ZarrbaseError,
)

if TYPE_CHECKING:
    from zarrbase.client.attributes import Attributes, attrs
    from zarrbase.client.catalog import Catalog, connect
    from zarrbase.client.login import login
    from zarrbase.client.nodes import Node
    from zarrbase.client.store.store import Store
    from zarrbase.client.xarray.writer import to_zarr
    from zarrbase.extensions.json_values import create_json_array, json_values
    from zarrbase.extensions.vlen import VlenCodec
    from zarrbase.transfer.exporter import export_data
    from zarrbase.transfer.importer import import_data
    from zarrbase.transfer.migration import migrate
    from zarrbase.transfer.virtual import link_virtual

__all__ = [
    "AccessError",
    "Attributes",
    "Catalog",
    "ConflictError",
    "CorruptionError",
    "ExpiredError",
    "IncompleteError",
    "InvalidError",
    "LimitError",
    "Node",
    "NotFoundError",
    "QueryError",
    "QuotaError",
    "SchemaError",
    "Store",
    "UnavailableError",
    "VlenCodec",
    "ZarrbaseError",
    "attrs",
    "connect",
    "create_json_array",
    "export_data",
    "import_data",
    "json_values",
    "link_virtual",
    "login",
    "migrate",
    "to_zarr",
]

# Loaded on first use, so that the server and `zarrbase --help` do not import zarr.
_HOMES = {
    "Attributes": "zarrbase.client.attributes",
    "attrs": "zarrbase.client.attributes",
    "Catalog": "zarrbase.client.catalog",
    "Node": "zarrbase.client.nodes",
    "Store": "zarrbase.client.store.store",
    "connect": "zarrbase.client.catalog",
    "VlenCodec": "zarrbase.extensions.vlen",
    "create_json_array": "zarrbase.extensions.json_values",
    "json_values": "zarrbase.extensions.json_values",
    "export_data": "zarrbase.transfer.exporter",
    "login": "zarrbase.client.login",
    "import_data": "zarrbase.transfer.importer",
    "link_virtual": "zarrbase.transfer.virtual",
    "migrate": "zarrbase.transfer.migration",
    "to_zarr": "zarrbase.client.xarray.writer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'zarrbase' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
