"""Writers of different cells of one chunk all succeed."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import zarr

from tests.conftest import new_user

pytestmark = pytest.mark.databases("postgres")

LAYOUTS = {"chunk": {"chunks": (64, 4)}, "shard": {"chunks": (4, 4), "shards": (64, 4)}}
ROWS = np.arange(1, 65).repeat(4).reshape(64, 4)
RECORD = np.dtype([("x", "i4"), ("y", "f8")])


def in_threads(work, count):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loops", ["zarr's loop", "a loop each"])
@pytest.mark.sampled(1)
def test_eight_threads_write_different_rows(working, store, layout, loops):
    zarr.create_array(store, shape=ROWS.shape, dtype="i4", **LAYOUTS[layout])

    async def write_rows(array, first):
        for row in range(first, 64, 8):
            await array.setitem(row, row + 1)

    run = zarr.core.sync.sync if loops == "zarr's loop" else asyncio.run
    with working() as inner:
        in_threads(lambda first: run(write_rows(zarr.open_array(inner).async_array, first)), 8)
    assert np.array_equal(zarr.open_array(store)[:], ROWS)


def write_rows(array, first):
    for row in range(first, 64, 8):
        array[row] = row + 1


@pytest.mark.parametrize("setting", ["plain", "transaction"])
@pytest.mark.sampled(1)
def test_eight_processes_write_different_rows(working, store, eight):
    zarr.create_array(store, shape=ROWS.shape, dtype="i4", chunks=(32, 2))
    with working() as inner:
        list(eight.map(write_rows, [zarr.open_array(inner)] * 8, range(8)))
    assert np.array_equal(zarr.open_array(store)[:], ROWS)


@pytest.mark.parametrize("options", [{}, {"chunks": (2,), "shards": (4,)}, {"zarr_format": 2}])
def test_writers_of_different_fields_keep_both(working, store, options):
    zarr.create_array(store, shape=(8,), dtype=RECORD, **({"chunks": (4,)} | options))
    together = threading.Barrier(2)

    def work(number):
        array = zarr.open_array(inner)
        for step in range(1, 6):
            together.wait(20)
            array.set_basic_selection(slice(None), step, fields="xy"[number])
            together.wait(20)
            assert array[:].tolist() == [(step, step)] * 8

    with working() as inner:
        in_threads(work, 2)
    assert zarr.open_array(store)[:].tolist() == [(5, 5)] * 8


async def test_records_that_were_read_earlier_are_written_whole(store):
    array = zarr.create_array(store, data=np.ones(4, RECORD)).async_array
    records = await array.getitem(...)
    await array.setitem(..., np.full(4, 2, RECORD))
    await array.setitem(..., records)
    assert (await array.getitem(...)).tolist() == [(1, 1)] * 4


def test_unaligned_dask_writes_lose_nothing(working, store):
    data = np.arange(30 * 20).reshape(30, 20)
    with working() as inner:
        array = zarr.create_array(inner, shape=data.shape, dtype=data.dtype, chunks=(8, 8))
        da.store(da.from_array(data, chunks=(7, 3)), array, lock=False, num_workers=8)
    assert np.array_equal(zarr.open_array(store)[:], data)


def test_a_user_who_may_write_one_array_can_share_its_chunks_and_shrink_it(lab, store, path):
    mine = zarr.create_array(store, name="a", data=np.ones(4, "i4"))
    theirs = zarr.open_array(new_user(lab, {f"{path}/a": "write"}).store(f"{path}/a"))
    mine[0], theirs[1] = 2, 3
    theirs.resize((2,))
    theirs.resize((4,))
    assert mine[:].tolist() == [2, 3, 0, 0]
