"""Stores a VirtualiZarr dataset, whose arrays are references to parts of files."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from zarrbase.client.store.store import Store
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata.chunk_keys import Layout
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.data_files import attributes
from zarrbase.transfer.data_files.nodes import FileNode
from zarrbase.transfer.ingest import array_checks
from zarrbase.transfer.ingest.job import Job, store_tree
from zarrbase.transfer.report import Report
from zarrbase.transfer.sources import zarr_scan
from zarrbase.transfer.sources.kerchunk import Reference, References
from zarrbase.transfer.trees import Listing

_LOCATION = "a virtual dataset"
# xarray keeps these in a variable's encoding, and a Zarr array has them as attributes.
_ENCODING = "_FillValue", "missing_value", "scale_factor", "add_offset", "units", "calendar"


def link_virtual(
    dataset: Any,
    store: Store,
    *,
    checksums: bool = True,
    overwrite: bool = False,
    dry_run: bool = False,
    message: str | None = None,
) -> Report:
    """Store a virtual `Dataset` or `DataTree` from VirtualiZarr, and return a `Report`.

    Its references become links, so their files must lie under a link root. Variables that were
    loaded are copied, and attributes keep their types. The other arguments, the errors and a
    repeated call are as for `import_data` with `link=True`.
    """
    if not hasattr(dataset, "variables"):
        raise InvalidError(f"a {type(dataset).__name__} is not a Dataset or a DataTree of xarray")
    job, report = Job(store, store.path, True, checksums, overwrite, dry_run, message), Report()
    job.check_place()
    source = _Virtual(dataset)
    with closing(Listing(source, source.walk(report))) as listing:
        tree = zarr_scan.scan(source, listing, report)
        for node in source.nodes:
            if document := tree.documents.get(key := keys.join(node.path, keys.ZARR_JSON)):
                typed = attributes.of(node, report)
                tree.documents[key] = document.replacing(document.attributes.patched(typed, []))
        # The dataset has no location, so its first file stands for it when it is linked again.
        location = min((link[0] for value in listing if (link := value.link)), default=_LOCATION)
        store_tree(job, array_checks.checked(tree, report), location, report)
    return report.whole("the import left data out, and stored the rest")


class _Virtual(References):
    """The keys of a virtual dataset. `nodes` has its typed attributes, once they have been read."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(_LOCATION)
        self._dataset, self.nodes = dataset, list[FileNode]()

    def references(self) -> Iterator[tuple[str, Reference]]:
        if not hasattr(self._dataset, "subtree_with_keys"):
            yield from self._group("", self._dataset)
            return
        for path, node in self._dataset.subtree_with_keys:
            yield from self._group("" if path == "." else path, node.to_dataset(False))

    def _group(self, path: str, dataset: Any) -> Iterator[tuple[str, Reference]]:
        from zarr.storage import MemoryStore

        virtual = {n: v for n, v in dataset.variables.items() if hasattr(v.data, "manifest")}
        written: dict[str, Any] = {}
        loaded = dataset.drop_vars(virtual).reset_coords().drop_attrs(deep=False).copy()
        for name, variable in loaded.variables.items():
            own, variable.attrs = variable.attrs, {}
            kept = {n: v for n, v in own.items() if n in (*_ENCODING, "bounds")}
            variable.attrs = kept
            self.nodes.append(FileNode(keys.join(path, str(name)), _without(own, kept)))
        loaded.to_zarr(MemoryStore(written), zarr_format=3, consolidated=False)
        yield from ((keys.join(path, key), data.to_bytes()) for key, data in written.items())
        others = " ".join(str(name) for name in dataset.coords if name not in dataset.dims)
        self.nodes.append(
            FileNode(path, dataset.attrs | ({"coordinates": others} if others else {}))
        )
        for name, variable in virtual.items():
            yield from self._array(keys.join(path, str(name)), variable)

    def _array(self, path: str, variable: Any) -> Iterator[tuple[str, Reference]]:
        encoding = {
            name: variable.encoding[name] for name in _ENCODING if name in variable.encoding
        }
        self.nodes.append(FileNode(path, encoding | variable.attrs))
        content = variable.data.metadata.to_dict() | {
            "attributes": {},
            "dimension_names": list(map(str, variable.dims)),
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        }
        yield (key := keys.join(path, keys.ZARR_JSON)), json.dumps(content).encode()
        layout = Layout.of(Document(key, "", content))
        assert layout is not None
        for position, entry in variable.data.manifest.iter_refs():
            name = keys.join(path, layout.name(position[: variable.ndim]))
            yield name, entry.get("data") or [entry["path"], entry["offset"], entry["length"]]


def _without(members: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if name not in names}
