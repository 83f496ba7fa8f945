"""Code that opens a node, to copy. A path is quoted for each language, so it stays text."""

import shlex
from typing import Any
from urllib.parse import quote

import numpy as np

from zarrbase.conventions import cf, ome
from zarrbase.formats import keys
from zarrbase.server.web.contents import Contents
from zarrbase.server.web.visits import Visit
from zarrbase.values.typed import Attributes


def for_node(
    visit: Visit, node: dict[str, Any], attributes: Attributes, listed: Contents | None
) -> dict[str, str]:
    """Return the snippets by their labels. None reads an array's values until they are used."""
    path, kind, found = node["path"], node["kind"], {}
    connect = f"lab = zarrbase.connect({visit.address!r})"
    if call := _xarray_call(path, attributes, listed):
        found["xarray"] = f"import xarray as xr, zarrbase\n\n{connect}\ndata = xr.{call}"
    found["zarr (the values as stored)"] = (
        f"import zarr, zarrbase\n\n{connect}\n"
        f"{kind} = zarr.open_{kind}(lab.store({path!r}), mode='r')"
    )
    return found | {"curl": _curl(visit, node)}


def _xarray_call(path: str, attributes: Attributes, listed: Contents | None) -> str | None:
    """Return the call that opens a node in xarray, if there is one that is known to work."""
    function, described = "open_dataarray", [attributes.plain]
    if listed and (image := ome.image_in(attributes.plain)):
        path = keys.join(path, image.levels[0].path)
    elif listed and (summary := listed.summary):
        function = "open_dataset"
        described = [array["attributes"] for array in (*summary.coordinates, *summary.variables)]
    elif listed:
        return None
    # xarray refuses units such as "months since 2000".
    is_odd = any(cf.is_time(own) and cf.dates(np.zeros(1), own) is None for own in described)
    return f"{function}(lab.store({path!r}), engine='zarrbase'{', decode_times=False' * is_odd})"


def _curl(visit: Visit, node: dict[str, Any]) -> str:
    path, is_array = node["path"], node["kind"] == "array"
    name = keys.ZARR_JSON if node["format"] == 3 else keys.ZARRAY if is_array else keys.ZGROUP
    token = f"$(zarrbase token show --url {shlex.quote(visit.address)})"
    header = "" if visit.rights.is_guest else f'-H "Authorization: Bearer {token}" \\\n  '
    url = shlex.quote(f"{visit.address}/zarr/{quote(keys.join(path, name))}")
    return f"curl {header}{url}"
