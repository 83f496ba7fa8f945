"""Concurrent writes of chunks through plain zarr."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import zarr

import zarrbase
from zarrbase import ConflictError


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
@pytest.mark.parametrize("mine", ["created", "opened", "unpickled"], indirect=True)
def test_chunks_do_not_go_into_another_array(mine, ana, store, path, version, fate):
    ana.delete(f"{path}/a")
    if fate == "replaced":
        zarr.create_array(ana.store(path), name="a", shape=10, dtype="f4", zarr_format=version)
    before = ana.usage(path)
    with pytest.raises(ConflictError, match=f"{ana.user} {fate}"):
        mine[:] = 9
    assert ana.usage(path) == before


def test_an_old_handle_does_not_blank_the_cells_that_were_appended(store, ana, path):
    mine = zarr.create_array(store, data=np.array([1, 2, 3]), chunks=(10,))
    mine[:] = 8
    zarr.open_array(ana.store(path)).append(np.array([4, 5]))
    with pytest.raises(ConflictError, match=f"{ana.user} has written other cells"):
        mine[:] = 9
    mine[:2] = 9
    assert zarr.open_array(store)[:].tolist() == [9, 9, 8, 4, 5]


@pytest.mark.parametrize("layout", [{"chunks": (60,)}, {"chunks": (1,), "shards": (60,)}])
def test_no_write_to_a_shared_chunk_is_lost_without_an_error(lab, path, layout):
    zarr.create_array(lab.store(path), shape=(60,), dtype="i4", **layout)

    def work(first):
        array = zarr.open_array(lab.store(path))
        for index in range(first, 60, 4):
            for _ in range(1000):
                with suppress(ConflictError):
                    array[index] = index + 1
                    break

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert zarr.open_array(lab.store(path))[:].tolist() == list(range(1, 61))


@pytest.mark.parametrize(
    "layout", [{"shards": (40,), "chunks": (1,)}, {"serializer": zarrbase.VlenCodec()}]
)
def test_a_shard_that_is_rewritten_between_its_index_and_its_parts_is_not_torn(
    lab, proxy, path, layout
):
    old = np.array([f"old {n}" for n in range(40)], "T")
    array = zarr.create_array(lab.store(path), data=old, compressors=None, **layout)
    reader = zarr.open_array(proxy.lab.store(path), mode="r")
    original = reader.store.channel.read

    async def rewriting(view, item):
        fetched, reader.store.channel.read = await original(view, item), original
        await array.async_array.setitem(..., np.array(["a longer text"] * 40, "T"))
        return fetched

    reader.store.channel.read = rewriting
    assert (reader[30], reader[30]) == ("old 30", "a longer text")


@pytest.mark.parametrize(
    "layout", [{"chunks": (1,)}, {"chunks": (50,)}, {"chunks": (5,), "shards": (50,)}]
)
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_array_that_has_gone_is_not_read_as_fill_values(lab, store, path, layout, mode):
    zarr.create_array(store, shape=100, dtype="i4", **layout)[:10] = 7
    array = zarr.open_array(store, mode=mode)
    assert array[:].sum() == 70
    lab.move(path, f"{path}-moved")
    for selection in (slice(None), 3):
        with pytest.raises(zarrbase.ConflictError, match=f"{path} has been deleted or moved"):
            array[selection]
    lab.move(f"{path}-moved", path)
    assert array[:].sum() == 70
