"""Work to do through zarr-python and xarray on any store. Each checks what it reads back."""

import numpy as np
import xarray as xr
import zarr
from zarr.core.common import concurrent_map
from zarr.core.sync import sync

import zarrbase


def noise(*shape):
    """Like a detector's counts. zstd halves it."""
    return np.random.default_rng(0).poisson(100, shape).astype(np.uint16)


def for_arrays(work):
    work.needs_zarr = False
    return work


def array(label, data, reads=None, **layout):
    """Write it and read it whole, and then make each list of `reads`."""

    @for_arrays
    def work(contender, name, timed):
        with timed(f"write {label}"):
            contender.write_array(name, data, **layout)
        for row, places in ({f"read {label}": [np.s_[:]]} | (reads or {})).items():
            with timed(row):
                results = contender.read_array(name, places)
            assert all(
                map(np.array_equal, results, (data[place] for place in places), strict=False)
            )

    return work


def chunks(label, count, size, compressors=None):
    return array(label, noise(count, size // 2), chunks=(1, size // 2), compressors=compressors)


def shards():
    """16 shards, each of 256 chunks of 32 KiB."""
    corners = np.random.default_rng(0).integers(0, 64, (30, 2)) * 128
    reads = {
        "read 30 chunks in shards, one by one": [
            np.s_[y : y + 128, x : x + 128] for y, x in corners
        ],
        "read a band across shards": [np.s_[1000:3000, 100:8000]],
    }
    layout = {"chunks": (128, 128), "shards": (2048, 2048)}
    return array("16 shards, zstd", noise(8192, 8192), reads, **layout)


def creating_with_data(label, count, size):
    def work(contender, name, timed):
        with timed(f"create_array with {label}"), contender.open(name, True) as store:
            zarr.create_array(store, data=data, chunks=(1, size // 2))
        np.testing.assert_array_equal(contender.read_array(name, [np.s_[:]])[0], data)

    data = noise(count, size // 2)
    return work


def weather(days, first=0):
    """Five float32 variables on a grid of 90 x 180."""
    chance, dimensions = np.random.default_rng(first), ("time", "lat", "lon")
    variables = {
        f"v{n}": (dimensions, chance.normal(280, 9, (days, 90, 180)).astype("f4")) for n in range(5)
    }
    time = (np.datetime64("2026-01-01") + np.arange(first, first + days)).astype("M8[ns]")
    return xr.Dataset(variables, {"time": time, "lat": np.arange(90.0), "lon": np.arange(180.0)})


def climate(days, appends):
    """A day to a chunk, through xarray's own functions and Dask's threads."""
    data, later = weather(days), [weather(1, days + n) for n in range(appends)]

    def opened(store, **options):
        return xr.open_zarr(store, consolidated=store.supports_consolidated_metadata, **options)

    def work(contender, name, timed):
        with timed("xarray and Dask: write"), contender.open(name, True) as store:
            data.chunk(time=1).to_zarr(store)
        with timed("xarray and Dask: mean"), contender.open(name, False) as store:
            mean = opened(store).v0.mean().compute()
        with timed("xarray: one point's series"), contender.open(name, False) as store:
            series = opened(store, chunks=None).v1[:, 40, 70].values
        with timed(f"xarray: {appends} daily appends"):
            for day in later:
                with contender.open(name, True) as store:
                    day.to_zarr(store, append_dim="time")
        np.testing.assert_allclose(mean, data.v0.mean(), 1e-5)
        np.testing.assert_array_equal(series, data.v1[:, 40, 70])
        with contender.open(name, False) as store:
            end = opened(store, chunks=None).isel(time=slice(days, None)).load()
        xr.testing.assert_equal(end, xr.concat(later, "time"))

    return work


def atomic_climate(days):
    """As the first step of `climate`, but through `zarrbase.to_zarr` where there is a choice."""
    data = weather(days)

    def work(contender, name, timed):
        with (
            timed("xarray and Dask: write, by zarrbase.to_zarr"),
            contender.open(name, True) as store,
        ):
            write = zarrbase.to_zarr if isinstance(store, zarrbase.Store) else xr.Dataset.to_zarr
            write(data.chunk(time=1), store)
        with contender.open(name, False) as store:
            found = xr.open_zarr(store, consolidated=False, chunks=None)
            np.testing.assert_array_equal(found.v4, data.v4)

    return work


def create_tree(store, runs=10, scans=20):
    root = zarr.create_group(store)
    for run in range(runs):
        group = root.create_group(f"run{run}", attributes={"run": run})
        for scan in range(scans):
            group.create_array(f"scan{scan}", shape=(100,), dtype="f4", attributes={"n": scan})


def creating(contender, name, timed):
    with timed("create 211 nodes"), contender.open(name, True) as store:
        create_tree(store)


def walking(runs, scans):
    """The tree is copied in at once, which is not timed."""
    model = {}
    create_tree(zarr.storage.MemoryStore(model), runs, scans)

    def work(contender, name, timed):
        with contender.open(name, True) as store:
            sync(concurrent_map(list(model.items()), store.set, 100))
        with timed(f"open and walk {len(model):,} nodes"), contender.open(name, False) as store:
            members = zarr.open_group(store, mode="r").members(max_depth=None)
        assert sum(node.attrs.get("n", 0) for _, node in members) == runs * sum(range(scans))

    return work


def editing(times):
    def work(contender, name, timed):
        with contender.open(name, True) as store:
            create_tree(store, 1, 1)
        with timed("open an array, set an attribute", per=times):
            for step in range(times):
                with contender.open(name, True) as store:
                    zarr.open_array(store, path="run0/scan0").attrs["step"] = step
        with contender.open(name, False) as store:
            assert zarr.open_array(store, path="run0/scan0", mode="r").attrs["step"] == times - 1

    return work


def dataset(count):
    chance = np.random.default_rng(0)
    variables = {
        f"v{n}": (("y", "x"), chance.normal(size=(50, 40)), {"units": "K"}) for n in range(count)
    }
    data = xr.Dataset(variables, {"y": np.arange(50), "x": np.arange(40)})

    def work(contender, name, timed):
        with timed(f"to_zarr of {count} variables"), contender.open(name, True) as store:
            if isinstance(store, zarrbase.Store):
                zarrbase.to_zarr(data, store)
            else:
                data.to_zarr(store, consolidated=store.supports_consolidated_metadata)
        with contender.open(name, False) as store:
            found = xr.open_zarr(store, consolidated=store.supports_consolidated_metadata)
            xr.testing.assert_identical(found.load(), data)

    return work
