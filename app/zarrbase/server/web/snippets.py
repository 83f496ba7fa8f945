"""Code that opens a node, to copy. A path is quoted for each language, so it stays text."""

import shlex
from typing import Any
from urllib.parse import quote

from zarrbase.formats import keys
from zarrbase.server.web.visits import Visit


def for_node(visit: Visit, node: dict[str, Any]) -> dict[str, str]:
    path, is_array = node["path"], node["kind"] == "array"
    connect = f"lab = zarrbase.connect({visit.address!r})"
    found = {
        "zarr": f"import zarr, zarrbase\n\n{connect}\n"
        f"{node['kind']} = zarr.open_{node['kind']}(lab.store({path!r}), mode='r')"
    }
    opening = f"import xarray as xr, zarrbase\n\n{connect}\n"
    dims = node.get("dims")
    if not is_array:
        found["xarray"] = f"{opening}data = xr.open_dataset(lab.store({path!r}), engine='zarrbase')"
    else:
        named = f", dims={dims!r}" if dims and all(dims) else ""
        found["xarray"] = (
            f"{opening.replace('xr,', 'xr, zarr,', 1)}"
            f"array = zarr.open_array(lab.store({path!r}), mode='r')\n"
            f"data = xr.DataArray(array[...]{named}, attrs=dict(zarrbase.attrs(array)))"
        )
    name = keys.ZARR_JSON if node["format"] == 3 else keys.ZARRAY if is_array else keys.ZGROUP
    token = f"$(zarrbase token show --url {shlex.quote(visit.address)})"
    header = "" if visit.rights.is_guest else f'-H "Authorization: Bearer {token}" \\\n  '
    url = shlex.quote(f"{visit.address}/zarr/{quote(keys.join(path, name))}")
    return found | {"curl": f"curl {header}{url}"}
