"""The codec pipeline: how a selection is batched, what stops it, and who else gets it."""

import asyncio
import pickle
import signal
import threading

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.core.codec_pipeline import BatchedCodecPipeline, FusedCodecPipeline
from zarr.experimental.cache_store import CacheStore
from zarr.storage import MemoryStore, WrapperStore

import zarrbase
from tests.support.matrix import examples
from tests.support.proxy import Proxy
from zarrbase.client.store.pipeline.pipeline import Pipeline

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
    send, waiting, most = zarrbase.client.transport.batches.send, [], 0

    async def slow(endpoint, puts):
        nonlocal most
        waiting.extend(puts)
        await asyncio.sleep(0.2)
        most = max(most, len(waiting))
        del waiting[: len(puts)]
        return await send(endpoint, puts)

    monkeypatch.setattr("zarrbase.client.transport.batches.send", slow)
    if way == "assigned":
        zarr.create_array(store, shape=(100,), chunks=(1,), dtype="i8")[:] = DATA[:100]
    else:
        zarr.create_array(store, data=DATA[:100], chunks=(1,))
    assert (most > 10, waiting) == (True, [])


@pytest.mark.parametrize("concurrency", [1, 2, 10])
@pytest.mark.parametrize("refused", [0, 57, 199])
def test_any_chunks_failure_fails_the_assignment(store, path, monkeypatch, concurrency, refused):
    array = zarr.create_array(store, shape=(200,), chunks=(1,), dtype="i8")
    send = zarrbase.client.transport.batches.send

    async def failing(endpoint, puts):
        if any(put.write.key == f"{path}/c/{refused}" for put in puts):
            raise zarrbase.UnavailableError("lost")
        return await send(endpoint, puts)

    monkeypatch.setattr("zarrbase.client.transport.batches.send", failing)
    with (
        zarr.config.set({"async.concurrency": concurrency}),
        pytest.raises(zarrbase.UnavailableError, match="lost"),
    ):
        array[:] = DATA[:200]


@pytest.mark.parametrize("way", ["assigned", "given at creation"])
def test_a_failed_assignment_does_not_go_on_over_a_later_one(store, path, monkeypatch, way):
    send, doomed = zarrbase.client.transport.batches.send, {f"{path}/c/20"}

    async def failing_once(endpoint, puts):
        if doomed & {put.write.key for put in puts}:
            doomed.clear()
            raise zarrbase.UnavailableError("lost")
        await asyncio.sleep(0.02)
        return await send(endpoint, puts)

    def assign():
        zarr.create_array(store, shape=(1000,), chunks=(1,), dtype="i8")[:] = DATA

    monkeypatch.setattr("zarrbase.client.transport.batches.send", failing_once)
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


def test_nothing_that_was_read_serves_a_later_selection(lab, store, path):
    array = zarr.create_array(store, data=DATA[:300], chunks=(1,))
    for step in range(3):
        zarr.open_array(lab.store(path))[:] = step
        assert np.array_equal(array[:], np.full(300, step))


@pytest.mark.parametrize("options", [{}, {"shards": (4, 4)}, {"zarr_format": 2}])
def test_any_run_of_selections_agrees_with_numpy(store, options):
    array = zarr.create_array(store, shape=(23, 21), chunks=(2, 2), dtype="i2", **options)
    model = np.zeros(array.shape, "i2")
    slices = st.builds(slice, st.integers(0, 6), st.integers(15, 25), st.integers(1, 3))

    @settings(max_examples=examples(12))
    @given(st.tuples(slices, slices), st.tuples(slices, slices), st.integers(0, 2))
    def step(written, read, value):
        array[written] = model[written] = value
        assert np.array_equal(array[read], model[read])

    step()


@pytest.mark.parametrize("index_location", ["start", "end"])
@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore], ids=["plain", "wrapped"])
def test_every_kind_of_selection_in_shards_agrees_with_numpy(store, index_location, wrap):
    shards = {"shape": (8, 12), "index_location": index_location}
    array = zarr.create_array(wrap(store), shape=(23, 21), chunks=(2, 3), shards=shards, dtype="i2")
    model, chance = np.zeros(array.shape, "i2"), np.random.default_rng(0)
    for step in range(1, 6):
        rows, columns = (np.sort(chance.choice(n, 3, replace=False)) for n in model.shape)
        mask = chance.random(model.shape) < 0.02
        array.oindex[rows, columns] = model[np.ix_(rows, columns)] = step
        array.vindex[rows[::-1], columns] = model[rows[::-1], columns] = -step
        array.vindex[mask] = model[mask] = 9
        assert np.array_equal(array.oindex[rows, columns], model[np.ix_(rows, columns)])
        assert np.array_equal(array.oindex[rows, 1::5], model[rows, 1::5])
        assert np.array_equal(array.oindex[rows[0], mask[0]], model[rows[0], mask[0]])
        assert np.array_equal(array.vindex[rows[::-1], columns], model[rows[::-1], columns])
        assert np.array_equal(array.vindex[mask], model[mask])
        assert np.array_equal(array[rows[1], 2:19], model[rows[1], 2:19])
    assert np.array_equal(array[:], model)


def test_a_chunk_within_a_shard_takes_one_request(proxy, path):
    data = np.arange(1 << 20, dtype="i4").reshape(1024, 1024)
    options = {"chunks": (32, 32), "shards": (512, 512), "compressors": None}
    array = zarr.create_array(proxy.lab.store(path), data=data, **options)
    proxy.reset()
    assert np.array_equal(array[500:520, 40], data[500:520, 40])
    assert (len(proxy.requests), proxy.received < 20_000) == (1, True)


@pytest.mark.parametrize("later", ["assignment", "part", "bytes", "restore"])
@pytest.mark.parametrize("way", ["assigned", "given at creation"])
def test_an_interrupted_assignment_does_not_land_on_a_later_write(
    lab, store, path, monkeypatch, way, later
):
    send, layout = zarrbase.client.transport.batches.send, {"chunks": (2,), "compressors": None}
    data, created = DATA[:20], []

    async def slow(endpoint, puts):
        if puts[0].write.guard and not created:
            created.append(await zarrbase.client.transport.folders.pin(endpoint, path, None))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.sleep(0.3)
        return await send(endpoint, puts)

    def assign():
        zarr.create_array(store, shape=data.shape, dtype="i8", **layout)[:] = data

    monkeypatch.setattr("zarrbase.client.transport.batches.send", slow)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with zarr.config.set({"async.concurrency": 1}), pytest.raises(KeyboardInterrupt):
        assign() if way == "assigned" else zarr.create_array(store, data=data, **layout)
    signal.signal(signal.SIGINT, previous)
    array = zarr.open_array(lab.store(path))
    if later == "bytes":
        store.store_bytes("c/9", np.zeros(2, "i8"))
    elif later == "restore":
        lab.restore(path, as_of=created[0])
    else:
        array[-2 if later == "assignment" else -1 :] = 0
    zarr.core.sync.sync(calls_have_ended())
    assert array[-1] == 0


async def calls_have_ended():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    await asyncio.gather(*others, return_exceptions=True)


async def test_a_cancelled_assignment_stops_and_does_not_land_on_a_later_one(store, monkeypatch):
    array = zarr.create_array(store, shape=(1000,), chunks=(1,), dtype="i8").async_array
    send, began = zarrbase.client.transport.batches.send, asyncio.Event()

    async def slow(endpoint, puts):
        if not began.is_set():
            began.set()
            await asyncio.sleep(0.1)
        return await send(endpoint, puts)

    monkeypatch.setattr("zarrbase.client.transport.batches.send", slow)
    with zarr.config.set({"async.concurrency": 1}):
        assigning = asyncio.create_task(array.setitem(..., DATA))
        await began.wait()
        assigning.cancel()
    await array.setitem(0, -1)
    await calls_have_ended()
    assert (await array.getitem(0), await array.getitem(999)) == (-1, 0)


def test_other_stores_keep_the_pipeline_that_the_user_chose(store):
    def kinds():
        ours = zarr.create_array(store, shape=1, dtype="i1", overwrite=True)
        others = zarr.create_array({}, shape=1, dtype="i1")
        return [type(array.async_array.codec_pipeline) for array in (ours, others)]

    assert kinds() == [Pipeline, BatchedCodecPipeline]
    with zarr.config.set({"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}):
        assert kinds() == [Pipeline, FusedCodecPipeline]
    assert kinds() == [Pipeline, BatchedCodecPipeline]


def test_the_pipeline_comes_back_after_zarrs_config_is_reset(store):
    zarr.create_array(store, name="a", shape=1, dtype="i1")
    group = pickle.loads(pickle.dumps(zarr.open_group(store, mode="r")))
    zarr.config.reset()
    assert isinstance(group["a"].async_array.codec_pipeline, Pipeline)


def test_a_wrapper_may_rename_keys_and_change_bytes(lab, store, path):
    class Reversing(WrapperStore):
        def turned(self, key, value):
            is_chunk = value is not None and not key.endswith("zarr.json")
            return type(value).from_bytes(value.to_bytes()[::-1]) if is_chunk else value

        async def get(self, key, prototype, byte_range=None):
            return self.turned(key, await self._store.get(f"in/{key}", prototype, byte_range))

        async def set(self, key, value):
            await self._store.set(f"in/{key}", self.turned(key, value))

    zarr.create_array(Reversing(store), shape=4, dtype="i2", compressors=None)[0] = 1
    (array := zarr.open_array(Reversing(lab.store(path))))[1] = 2
    assert array[:].tolist() == [1, 2, 0, 0]
    assert store.load_bytes("in/c/0") == np.array([1, 2, 0, 0], "<i2").tobytes()[::-1]
    lab.delete(f"{path}/in")
    with pytest.raises(zarrbase.ConflictError):
        array[2] = 3


def test_an_outdated_cache_undoes_no_cell(lab, store, path):
    zarr.create_array(store, data=np.ones(4, "i4"))
    cached = zarr.open_array(CacheStore(store, cache_store=MemoryStore()))
    cached[0] = 2
    zarr.open_array(lab.store(path))[1] = 3
    with pytest.raises(zarrbase.ConflictError, match="other cells"):
        cached[2] = 4
    assert zarr.open_array(store)[:].tolist() == [2, 3, 1, 1]
