"""The roots of AnnData, MuData, NWB and NeXus."""

from collections.abc import Mapping
from typing import Any

from zarrbase.conventions.interface import Convention


class Containers(Convention):
    def is_root(self, attributes: Mapping[str, Any]) -> bool:
        return (
            attributes.get("encoding-type") in ("anndata", "MuData")
            or attributes.get("neurodata_type") == "NWBFile"
            # Many NeXus files do not mark their root, and each entry is then a dataset.
            or attributes.get("NX_class") in ("NXroot", "NXentry")
            or "NeXus_version" in attributes
        )
