"""Writes small netCDF archives, and compares imported data."""

import warnings

import netCDF4
import numpy as np
import xarray as xr
import zarr

from zarrbase.client.transport.event_loops import run
from zarrbase.transfer.sources.catalog_folder import Remote


def write_day(file, start, steps=2, *, units="days since 2020-01-01", per_day=1, **options):
    """A file of `steps` days. `options` are for the variable `tas`, or else name what to change."""
    file.parent.mkdir(exist_ok=True)
    lat, format_ = options.pop("lat", np.arange(4.0)), options.pop("format", "NETCDF4")
    attributes, dtype = options.pop("attributes", {}), options.pop("dtype", "f4")
    epoch, extra = options.pop("epoch", 0), options.pop("extra", True)
    if format_ == "NETCDF4":
        options = {"zlib": True, "chunksizes": (1, 2, 3)} | options
    days = np.arange(start, start + steps)
    with netCDF4.Dataset(file, "w", format=format_) as data:
        data.title, data.gain = f"day {start}", np.float32(0.1)
        for name, length in {"time": None, "lat": len(lat), "lon": 6, "ends": 2}.items():
            data.createDimension(name, length)
        time = data.createVariable("time", "f8", ["time"])
        time.units, time.bounds, time[:] = units, "time_bnds", (days - epoch) * per_day
        bounds = data.createVariable("time_bnds", "f8", ["time", "ends"])
        bounds[:] = (days[:, None] + [0, 1] - epoch) * per_day
        data.createVariable("lat", "f8", ["lat"])[:] = lat
        data.createVariable("mask", "i1", ["lat", "lon"])[:] = 1
        tas = data.createVariable("tas", dtype, ["time", "lat", "lon"], **options)
        tas.setncatts({"units": "K"} | attributes)
        values = days[:, None, None] * 30 + np.arange(len(lat) * 6).reshape(-1, 6)
        tas[:] = np.ma.masked_where((values % 7 == 3) & ("fill_value" in options), values)
        if extra:
            data.createVariable("count", "i2", ["time", "lat", "lon"])[:] = values
    return file


def opened(store):
    return xr.open_zarr(store, consolidated=False, chunks=None)


def assert_equals_mfdataset(store, files, **options):
    with xr.set_options(use_new_combine_kwarg_defaults=True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parts = [xr.load_dataset(file, engine="netcdf4") for file in files]
        parts.sort(key=lambda part: part.time.values.ravel()[0])
        expected = xr.concat(parts, "time", **options)
        found = opened(store).load()
    xr.testing.assert_equal(found, expected)
    return found, expected


def linked_keys(store):
    return {item.key for item in Remote(store.endpoint, store.path).listed() if item.linked}


def assert_same_nodes(lab, first, second):
    """Both paths have the same nodes, values, data types, dimensions and typed attributes."""
    one, other = (zarr.open_group(lab.store(path), mode="r") for path in (first, second))
    members = dict(one.members(max_depth=None))
    assert members.keys() == dict(other.members(max_depth=None)).keys()
    for name, node in ({"": one} | members).items():
        ours, theirs = (lab.attrs(f"{path}/{name}").asdict() for path in (first, second))
        assert repr(ours) == repr(theirs), name
        if isinstance(node, zarr.Array):
            twin = other[name]
            assert node.metadata.dimension_names == twin.metadata.dimension_names
            assert (node.dtype, node.shape) == (twin.dtype, twin.shape), name
            np.testing.assert_array_equal(node[...], twin[...], name, strict=True)


def post(lab, route, **members):
    from zarrbase.client.transport import http

    return run(http.post(lab.endpoint, route, **members))
