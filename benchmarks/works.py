"""Work to do through zarr-python and xarray on any store. Each checks what it reads back."""

import numpy as np
import xarray as xr
import zarr
from zarr.core.common import concurrent_map
from zarr.core.sync import sync

import zarrbase


def chunks(label, count, size, compressors=None):
    def work(contender, name, timed):
        with timed(f"write {label}"), contender.open(name, True) as store:
            zarr.create_array(store, data=data, chunks=(1, size // 2), compressors=compressors)
        with timed(f"read {label}"), contender.open(name, False) as store:
            result = zarr.open_array(store, mode="r")[:]
        np.testing.assert_array_equal(result, data)

    data = np.random.default_rng(0).integers(0, 4096, (count, size // 2), np.uint16)
    return work


def shards(contender, name, timed):
    """16 shards of 8 MiB, each of 256 chunks."""
    chance = np.random.default_rng(0)
    data = chance.integers(0, 4096, (8192, 8192), np.uint16)
    with timed("write 16 shards of 8 MiB"), contender.open(name, True) as store:
        zarr.create_array(
            store, data=data, chunks=(128, 128), shards=(2048, 2048), compressors=None
        )
    corners = chance.integers(0, 64, (30, 2)) * 128
    places = [np.s_[y : y + 128, x : x + 128] for y, x in corners]
    for row, some in {
        "read 30 chunks in shards, one by one": places,
        "read a band across shards": [np.s_[1000:3000, 100:8000]],
    }.items():
        with timed(row), contender.open(name, False) as store:
            array = zarr.open_array(store, mode="r")
            results = [array[place] for place in some]
        assert all(map(np.array_equal, results, (data[place] for place in some)))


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
