import asyncio
import warnings

import numpy as np
import pytest
import tensorstore
import zarr
from zarr.abc.store import RangeByteRequest
from zarr.core.sync import sync

import zarrbase

DATA = np.random.default_rng(0).normal(size=(300, 200))


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2},
        {"zarr_format": 3},
        {"shards": (150, 200)},
        {"shards": (300, 200), "compressors": None},
    ],
    ids=["v2", "v3", "sharded", "sharded raw"],
)
def test_zarr_writes_and_zarr_and_tensorstore_read(stack, path, options):
    store = zarrbase.Store(stack.url, path, token=stack.token)
    array = zarr.create_array(store, shape=DATA.shape, chunks=(50, 50), dtype="f8", **options)
    array[:] = DATA
    array[60:70, 10:20] = 0
    array.attrs["missing"] = float("nan")
    expected = DATA.copy()
    expected[60:70, 10:20] = 0
    reader = zarr.open_array(store, mode="r")
    np.testing.assert_array_equal(reader[:], expected)
    np.testing.assert_array_equal(reader[120:170, 151], expected[120:170, 151])
    assert np.isnan(reader.attrs["missing"])

    kvstore = {"driver": "http", "base_url": f"{stack.url}/zarr/{path}/"}
    kvstore["headers"] = [f"Authorization: Bearer {stack.token}"]
    driver = "zarr" if options.get("zarr_format") == 2 else "zarr3"
    other = tensorstore.open({"driver": driver, "kvstore": kvstore}).result()
    np.testing.assert_array_equal(other.read().result(), expected)
    np.testing.assert_array_equal(other[120:170, 151].read().result(), expected[120:170, 151])


def test_a_large_value_comes_back_whole_and_in_parts(stack, path):
    store = zarrbase.Store(stack.url, path, token=stack.token)
    data = np.random.default_rng(0).bytes(35_000_001)
    store.store_bytes("big", data)
    assert store.load_bytes("big") == data
    for start, end in [(0, 1), (65_535, 65_537), (1, 20_000_000), (34_999_999, 2**70)]:
        part = sync(store.get("big", None, RangeByteRequest(start, end)))
        assert part.to_bytes() == data[start:end]


def test_chunks_travel_in_batches(proxy, path):
    array = zarr.create_array(
        proxy.lab.store(path), shape=(200,), chunks=(1,), dtype="i4", compressors=None
    )
    proxy.reset()
    array[:] = np.arange(1, 201)
    assert len(proxy.requests) <= 2
    proxy.reset()
    np.testing.assert_array_equal(array[:], np.arange(1, 201))
    assert len(proxy.requests) <= 2


async def test_calls_that_are_made_together_share_a_request(proxy, path):
    store, names = proxy.lab.store(path), [f"k{n}" for n in range(200)]
    await asyncio.gather(*(store.store_bytes_async(name, name.encode()) for name in names))
    found = await asyncio.gather(*map(store.load_bytes_async, names))
    assert found == [name.encode() for name in names]
    assert proxy.requests == ["POST /api/v1/batch/write", "POST /api/v1/batch/read"]


def readable_arrays(store, folder):
    for file in [*folder.rglob("zarr.json"), *folder.rglob(".zarray")]:
        node = "/".join(file.parent.relative_to(folder).parts)
        zarr_format = 3 if file.name == "zarr.json" else 2
        try:
            local = zarr.open_array(folder, path=node, mode="r", zarr_format=zarr_format)
            corner = (slice(64),) * local.ndim
            expected = local[corner]
        except Exception:
            continue
        yield zarr.open_array(store, path=node, mode="r", zarr_format=zarr_format)[corner], expected


def test_real_stores_read_back_equal(store, lab, corpus):
    folders = [f for f in sorted(corpus.glob("*/*")) if f.is_dir()]
    compared = 0
    for number, folder in enumerate(folders):
        copy = lab.store(f"{store.path}/{number}")
        files = {
            f.relative_to(folder).as_posix(): f.read_bytes()
            for f in folder.rglob("*")
            if f.is_file()
        }

        async def copy_and_read(copy=copy, files=files):
            await asyncio.gather(*(copy.store_bytes_async(k, data) for k, data in files.items()))
            kept = [key async for key in copy.list()]
            return dict(
                zip(kept, await asyncio.gather(*map(copy.load_bytes_async, kept)), strict=True)
            )

        # Consolidated metadata is the one thing that is not kept as it was given.
        originals = {k: data for k, data in files.items() if not k.endswith(".zmetadata")}
        stored = sync(copy_and_read())
        assert stored.keys() == originals.keys()
        assert all(
            data == originals[k] or b"consolidated_metadata" in originals[k]
            for k, data in stored.items()
        )
        with warnings.catch_warnings(action="ignore"):
            for actual, expected in readable_arrays(copy, folder):
                np.testing.assert_array_equal(actual, expected, strict=True)
                compared += 1
    assert compared > 200
