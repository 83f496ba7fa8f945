import numpy as np
import pytest
import xarray as xr


def days(start, count=1):
    time = np.arange(start, start + count)
    temp = (100.0 * time[:, None] + np.arange(4)).astype("f4")
    return xr.Dataset({"temp": (("time", "x"), temp)}, {"time": time, "x": np.arange(4)})


def append(store, start):
    days(start).to_zarr(store, append_dim="time")


def opened(store):
    return xr.open_zarr(store, chunks=None).load()


@pytest.fixture
def clim(lab, path):
    """Six days, in chunks of four, so that an append shares a chunk with the last two."""
    encoding = {"temp": {"chunks": (4, 2)}, "time": {"chunks": (4,)}}
    days(0, 6).to_zarr(lab.store(path), encoding=encoding)
    return path
