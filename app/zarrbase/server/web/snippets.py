"""Code that opens a node, to copy. A path is quoted for each language, so it stays text."""

import shlex
from typing import Any
from urllib.parse import quote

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
    if listed and (image := ome.image_in(attributes.plain)):
        path, listed = keys.join(path, image.levels[0].path), None
    opening = f"lab.store({path!r}), engine='zarrbase'"
    if not listed:
        return f"open_dataarray({opening})"
    arrays = [*summary.coordinates, *summary.variables] if (summary := listed.summary) else []
    if not arrays or any(map(_stops_xarray, arrays)):
        return None
    is_odd = any(cf.has_odd_times(array["attributes"]) for array in arrays)
    return f"open_dataset({opening}{', decode_times=False' * is_odd})"


def _stops_xarray(array: dict[str, Any]) -> bool:
    """Whether xarray would refuse a whole group for this array's attributes."""
    own = array["attributes"]
    fill = own.get("_FillValue")
    is_spelled = array["format"] == 3 and fill in ("NaN", "Infinity", "-Infinity")
    is_typed = "_FillValue" in array["types"]  # The Store then spells it as xarray does.
    is_struct = isinstance(fill, dict) or str(array["dtype"]).startswith("struct")
    return (
        (is_spelled and not is_typed)
        or is_struct
        or not isinstance(own.get("coordinates", ""), str)
    )


def _curl(visit: Visit, node: dict[str, Any]) -> str:
    path, is_array = node["path"], node["kind"] == "array"
    name = keys.ZARR_JSON if node["format"] == 3 else keys.ZARRAY if is_array else keys.ZGROUP
    token = f"$(zarrbase token show --url {shlex.quote(visit.address)})"
    header = "" if visit.rights.is_guest else f'-H "Authorization: Bearer {token}" \\\n  '
    url = shlex.quote(f"{visit.address}/zarr/{quote(keys.join(path, name))}")
    return f"curl {header}{url}"
