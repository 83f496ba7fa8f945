"""Concurrent writes of chunks through plain zarr."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from zarr.storage import WrapperStore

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
    mine[:] = 9
    assert zarr.open_array(store)[:].tolist() == [9, 9, 9, 4, 5]


@pytest.mark.parametrize("layout", [{"chunks": (60,)}, {"chunks": (1,), "shards": (60,)}])
def test_threads_that_share_a_chunk_all_succeed(lab, path, layout):
    zarr.create_array(lab.store(path), shape=(60,), dtype="i4", **layout)

    def work(first):
        array = zarr.open_array(lab.store(path))
        for index in range(first, 60, 4):
            array[index] = index + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert zarr.open_array(lab.store(path))[:].tolist() == list(range(1, 61))


@pytest.mark.parametrize(
    "layout", [{"shards": (40,), "chunks": (1,)}, {"serializer": zarrbase.VlenCodec()}]
)
@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore], ids=["plain", "wrapped"])
def test_a_shard_that_is_rewritten_between_its_index_and_its_parts_is_not_torn(
    lab, path, layout, wrap
):
    old = np.array([f"old {n}" for n in range(40)], "T")
    array = zarr.create_array(lab.store(path), data=old, compressors=None, **layout)
    store = lab.store(path, read_only=True)
    reader, original = zarr.open_array(wrap(store), mode="r"), store.channel.read_many

    async def rewriting(*arguments):
        fetched, store.channel.read_many = await original(*arguments), original
        await array.async_array.setitem(..., np.array(["a longer text"] * 40, "T"))
        return fetched

    store.channel.read_many = rewriting
    assert reader[30] in ("old 30", "a longer text")
    assert reader[30] == "a longer text"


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
