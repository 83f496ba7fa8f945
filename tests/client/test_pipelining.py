"""Reading ahead and writing behind, within one selection of an array."""

import asyncio

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.storage import WrapperStore

import zarrbase
from tests.support.proxy import Proxy

DATA = np.arange(1, 1001)


def test_many_small_chunks_take_few_round_trips(server, lab, path):
    with Proxy(server.port, delay=0.05) as far:
        store = zarrbase.connect(far.url, server.token).store(path)
        array = zarr.create_array(store, data=DATA, chunks=(1,))
        assert lab.usage(path).keys == 1001
        array[:] = -DATA
        far.reset()
        assert np.array_equal(array[:], -DATA)
        assert len(far.requests) <= 8


@pytest.mark.parametrize("way", ["assigned", "given at creation"])
def test_the_chunks_of_one_assignment_do_not_wait_in_tens(store, monkeypatch, way):
    send, waiting, most = zarrbase.client.batches.send, [], 0

    async def slow(endpoint, puts):
        nonlocal most
        waiting.extend(puts)
        await asyncio.sleep(0.2)
        most = max(most, len(waiting))
        del waiting[: len(puts)]
        return await send(endpoint, puts)

    monkeypatch.setattr("zarrbase.client.batches.send", slow)
    if way == "assigned":
        zarr.create_array(store, shape=(100,), chunks=(1,), dtype="i8")[:] = DATA[:100]
    else:
        zarr.create_array(store, data=DATA[:100], chunks=(1,))
    assert (most > 10, waiting) == (True, [])


@pytest.mark.parametrize("concurrency", [1, 2, 10])
@pytest.mark.parametrize("refused", [0, 57, 199])
def test_any_chunks_failure_fails_the_assignment(store, path, monkeypatch, concurrency, refused):
    array = zarr.create_array(store, shape=(200,), chunks=(1,), dtype="i8")
    send = zarrbase.client.batches.send

    async def failing(endpoint, puts):
        if any(put.write.key == f"{path}/c/{refused}" for put in puts):
            raise zarrbase.UnavailableError("lost")
        return await send(endpoint, puts)

    monkeypatch.setattr("zarrbase.client.batches.send", failing)
    with (
        zarr.config.set({"async.concurrency": concurrency}),
        pytest.raises(zarrbase.UnavailableError, match="lost"),
    ):
        array[:] = DATA[:200]


@pytest.mark.parametrize("way", ["assigned", "given at creation"])
def test_a_failed_assignment_does_not_go_on_over_a_later_one(store, path, monkeypatch, way):
    send, doomed = zarrbase.client.batches.send, {f"{path}/c/20"}

    async def failing_once(endpoint, puts):
        if doomed & {put.write.key for put in puts}:
            doomed.clear()
            raise zarrbase.UnavailableError("lost")
        await asyncio.sleep(0.02)
        return await send(endpoint, puts)

    def assign():
        zarr.create_array(store, shape=(1000,), chunks=(1,), dtype="i8")[:] = DATA

    monkeypatch.setattr("zarrbase.client.batches.send", failing_once)
    with pytest.raises(zarrbase.UnavailableError):
        assign() if way == "assigned" else zarr.create_array(store, data=DATA, chunks=(1,))
    (array := zarr.open_array(store))[-10:] = -1
    zarr.core.sync.sync(others_have_ended())
    assert array[-10:].tolist() == [-1] * 10


async def others_have_ended():
    others = [t for t in asyncio.all_tasks() if "concurrent" in t.get_coro().__qualname__]
    await asyncio.gather(*others, return_exceptions=True)


def test_shards_that_are_read_in_part_are_not_fetched_whole(proxy, path):
    data = np.ones((40 * 8, 2048), "f4")
    options = {"shards": (8, 2048), "chunks": (1, 2048), "compressors": None}
    array = zarr.create_array(proxy.lab.store(path), data=data, **options)
    proxy.reset()
    assert array.oindex[[*range(8), *range(8, 320, 8)], :].all()
    assert proxy.received < data.nbytes / 3


def test_behind_a_wrapper_each_call_is_durable_by_itself(lab, store, path):
    class Checking(WrapperStore):
        async def set(self, key, value):
            await super().set(key, value)
            assert await lab.store(path).exists(key)

    zarr.create_array(Checking(store), data=DATA[:100], chunks=(1,))
    assert lab.usage(path).keys == 101


def test_nothing_that_was_read_ahead_serves_a_later_selection(lab, store, path):
    array = zarr.create_array(store, data=DATA[:300], chunks=(1,))
    for step in range(3):
        zarr.open_array(lab.store(path))[:] = step
        assert np.array_equal(array[:], np.full(300, step))


@pytest.mark.parametrize("options", [{}, {"shards": (4, 4)}, {"zarr_format": 2}])
def test_any_run_of_selections_agrees_with_numpy(store, options):
    array = zarr.create_array(store, shape=(23, 21), chunks=(2, 2), dtype="i2", **options)
    model = np.zeros(array.shape, "i2")
    slices = st.builds(slice, st.integers(0, 6), st.integers(15, 25), st.integers(1, 3))

    @settings(max_examples=12)
    @given(st.tuples(slices, slices), st.tuples(slices, slices), st.integers(0, 2))
    def step(written, read, value):
        array[written] = model[written] = value
        assert np.array_equal(array[read], model[read])

    step()
