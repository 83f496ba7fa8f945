import asyncio
import re

import numpy as np
import pytest
import zarr
from zarr.core.buffer import cpu
from zarr.core.sync import collect_aiterator as collect
from zarr.core.sync import sync

import zarrbase

NAMES = [
    "a b",
    "a+b",
    "a%20b",
    "a#b",
    "a?b=c&d",
    "A",
    "a",
    "é",
    "e\u0301",
    "温度",
    "🔬",
    "'; --",
    "_",
    "%",
    "\ufffd",
]


def test_odd_names_stay_distinct(lab, path):
    for number, name in enumerate(NAMES):
        array = zarr.create_array(
            lab.store(f"{path}/{name}"), name=name, data=np.array([number + 1])
        )
        zarrbase.attrs(array)[name] = number
    assert sorted(collect(lab.store(path).list_dir(""))) == sorted(NAMES)
    for number, name in enumerate(NAMES):
        store = lab.store(f"{path}/{name}")
        array = zarr.open_group(store, mode="r")[name]
        assert (array[0], dict(array.attrs)) == (number + 1, {name: number})
        assert len(collect(store.list())) == 3


@pytest.mark.parametrize(
    "key", ["", "/a", "a/", "a//b", "../a", "a/./b", "a\x00", "a\n", "\ud800", "é" * 1025]
)
def test_a_key_that_cannot_be_stored_is_refused_by_name(store, key):
    with pytest.raises(zarrbase.InvalidError, match=re.escape(repr(f"{store.path}/{key}")[:40])):
        store.store_bytes(key, b"x")
    assert collect(store.list()) == ()


def test_the_longest_key_is_stored(store):
    name = np.random.default_rng(0).bytes(1024).hex()[: 2048 - len(store.path) - 11]
    for _ in range(2):
        store.store_meta(f"{name}/zarr.json", {})
    assert collect(store.list()) == (f"{name}/zarr.json",)


def test_a_folder_is_not_its_neighbours(store):
    others = ["a", "a b/x", "a-b/x", "a.b/x", "a0/x", "ab/x", "A/x"]
    for key in [*others, "a/x", "a/y/z"]:
        store.store_bytes(key, b"12")
    assert collect(store.list_prefix("a")) == ("a/x", "a/y/z")
    assert collect(store.list_dir("a")) == ("x", "y")
    assert sorted(collect(store.list_dir(""))) == ["A", "a", "a b", "a-b", "a.b", "a0", "ab"]
    assert sync(store.getsize_prefix("a")) == 4
    sync(store.delete_dir("a"))
    assert collect(store.list()) == tuple(sorted(others))


async def test_a_listing_follows_its_pages(store):
    names = [f"{number:05}" for number in range(10_050)]
    await asyncio.gather(*(store.store_bytes_async(name, b"") for name in names))
    assert [key async for key in store.list()] == names
    assert [name async for name in store.list_dir("")] == names


async def test_of_racing_creators_one_wins(store):
    async def create_and_read(number):
        await asyncio.sleep(number / 2000)
        await store.set_if_not_exists("k", cpu.Buffer.from_bytes(bytes([number])))
        return await store.load_bytes_async("k")

    assert len(set(await asyncio.gather(*map(create_and_read, range(30))))) == 1


def test_store_bytes_takes_any_buffer(store):
    grid = np.arange(6, dtype="<u2").reshape(2, 3)
    for data in (bytearray(b"ab"), memoryview(b"abcd")[::2], grid, grid.T, grid[:0]):
        store.store_bytes("k", data)
        assert store.load_bytes("k") == bytes(data)
    with pytest.raises(zarrbase.InvalidError, match="takes bytes, not str"):
        store.store_bytes("k", "text")
