"""Handles whose array has been rewritten, resized, replaced or moved since they were opened."""

import asyncio
import pickle

import numpy as np
import pytest
import xarray as xr
import zarr
import zarr.api.asynchronous as async_zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.storage import WrapperStore

import zarrbase
from tests.conftest import new_user
from tests.support.matrix import examples
from zarrbase import ConflictError
from zarrbase.client.transport.server_transaction import ServerTransaction


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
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


OPENERS = {
    "for writing": lambda store: zarr.open_array(store, path="a"),
    "for reading": lambda store: zarr.open_array(store, path="a", mode="r"),
    "in a consolidated group": lambda store: zarr.open_group(store, mode="r")["a"],
    "listed": lambda store: dict(zarr.open_group(store).members())["a"],
    "with a config": lambda store: zarr.open_array(store, path="a").with_config({"order": "F"}),
    "pickled": lambda store: pickle.loads(pickle.dumps(zarr.open_group(store, mode="r")["a"])),
    "async": lambda store: zarr.Array(asyncio.run(async_zarr.open_array(store=store, path="a"))),
    "async, in a group": lambda store: zarr.Array(
        asyncio.run(asyncio.run(async_zarr.open_group(store, mode="r")).getitem("a"))
    ),
}


@pytest.mark.parametrize("dtype", ["i4", "f4"], ids=["other type", "alike"])
def test_a_handle_of_an_overwritten_array_never_meets_the_new_one(working, setting, version, dtype):
    options = {"name": "a", "chunks": (2,), "zarr_format": version, "overwrite": True}
    with working() as store:
        handles = {"created": zarr.create_array(store, data=np.ones(4, "f4"), **options)}
        handles |= {way: opener(store) for way, opener in OPENERS.items()}
        zarr.create_array(store, data=np.full(4, 7, dtype), **options)
        for way, old in handles.items():
            if setting == "transaction":
                with pytest.raises(ConflictError, match="replaced"):
                    old[:]
            else:
                assert old[:].tolist() == [1] * 4, way
            for selection in () if old.read_only else (slice(None), 1):
                with pytest.raises(ConflictError, match="replaced"):
                    old[selection] = 2.5
    with working() as store:
        assert zarr.open_array(store, path="a")[:].tolist() == [7] * 4


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_a_lazy_dataset_can_be_written_over_itself(working, setting, store, version, name):
    data = xr.Dataset({"a": ("x", np.arange(4.0))}, {"x": np.arange(4)})
    options = {"zarr_format": version, "consolidated": False}
    data.chunk(2).to_zarr(store, **options)

    def rewrite():
        with working() as inner:
            (xr.open_zarr(inner, **options) + 1).rename(a=name).to_zarr(inner, mode="w", **options)

    if setting == "transaction":
        with pytest.raises(ConflictError):
            rewrite()
    else:
        rewrite()
        data = (data + 1).rename(a=name)
    xr.testing.assert_equal(xr.open_zarr(store, **options).load(), data)


def test_a_restricted_reader_keeps_the_array_until_it_is_purged(lab, store, path):
    zarr.create_array(store, name="a", data=np.ones(4))
    old = zarr.open_array(new_user(lab, {f"{path}/a": "read"}).store(f"{path}/a"), mode="r")
    zarr.create_array(store, name="a", data=np.zeros(4), fill_value=9, overwrite=True)
    assert old[:].tolist() == [1] * 4
    lab.delete(f"{path}/a")
    with pytest.raises(ConflictError, match="deleted or moved"):
        old[:]


def test_a_handle_made_from_metadata_is_checked_against_the_stored_array(created, store, version):
    def handle(dtype):
        model = zarr.create_array({}, shape=10, chunks=(2,), dtype=dtype, zarr_format=version)
        place = zarr.storage.StorePath(store, "a")
        return zarr.Array(zarr.AsyncArray(model.metadata, place))

    assert handle("i8")[:].tolist() == list(range(10))
    with pytest.raises(ConflictError, match="replaced"):
        handle("f8")[:]


@pytest.mark.parametrize("layout", [{"chunks": (2,)}, {"chunks": (1,), "shards": (2,)}])
def test_what_a_shrink_cuts_off_does_not_come_back(working, layout):
    with working() as store:
        array = zarr.create_array(store, data=np.ones(4, "i4"), **layout)
        old = zarr.open_array(store)
        array.resize((1,))
        for selection in (3, 1, slice(2, 4), slice(None)):
            with pytest.raises(ConflictError, match="changed the shape"):
                old[selection] = 5
        array.resize((4,))
        assert array[:].tolist() == [1, 0, 0, 0]
        array.resize((1,))
        old[0] = 6
    with working() as store:
        assert zarr.open_array(store)[:].tolist() == [6]


def test_a_write_past_the_end_of_a_restored_array_is_refused(lab, store, path):
    array = zarr.create_array(store, data=np.ones(3, "i4"), chunks=(2,))
    before = lab.revision()
    array.append(np.full(3, 2))
    lab.restore(path, as_of=before)
    for index in (3, 5):
        with pytest.raises(ConflictError, match="changed the shape"):
            array[index] = 9
    (now := zarr.open_array(store)).resize((6,))
    assert now[:].tolist() == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (3, 2), "fill_value": 7},
        {"chunks": (1, 2), "shards": (3, 4)},
        {"chunks": (3, 2), "zarr_format": 2, "fill_value": None},
        {"chunks": [[1, 3, 2], [4, 2]]},
    ],
    ids=["regular", "shards", "v2", "rectilinear"],
)
def test_any_run_of_resizes_agrees_with_numpy(store, options):
    @settings(max_examples=examples(4))
    @given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=2, max_size=4))
    def run(shapes):
        model = np.arange(1, 37).reshape(6, 6)
        array = zarr.create_array(store, data=model, overwrite=True, **options)
        for shape in [*shapes, (8, 8)]:
            array.resize(shape)
            kept = tuple(map(slice, map(min, shape, model.shape, strict=False)))
            model, before = np.full(shape, options.get("fill_value") or 0), model
            model[kept] = before[kept]
            assert np.array_equal(array[:], model)

    with zarr.config.set({"array.rectilinear_chunks": True}):
        run()


def test_a_shrink_keeps_a_write_that_lands_while_it_runs(store, ana, path, monkeypatch):
    array = zarr.create_array(store, data=np.ones(4, "i4"), chunks=(4,))
    theirs, commit = zarr.open_array(ana.store(path)).async_array, ServerTransaction.commit

    async def late(staging):
        monkeypatch.setattr(ServerTransaction, "commit", commit)
        await theirs.setitem(slice(None), np.array([5, 6, 7, 8]))
        return await commit(staging)

    monkeypatch.setattr(ServerTransaction, "commit", late)
    array.resize((2,))
    array.resize((4,))
    assert array[:].tolist() == [5, 6, 0, 0]


def test_an_old_handle_reads_no_fill_values_past_a_shrink(working):
    with working() as store:
        array = zarr.create_array(store, data=np.ones(6, "i4"), chunks=(2,))
        old = zarr.open_array(store)
        array.resize((3,))
        assert old[:3].tolist() == old[[0, 2, 1]].tolist() == [1, 1, 1]
        for selection in (3, slice(None), [0, 5]):
            with pytest.raises(ConflictError, match="resized since it was opened"):
                old[selection]


@pytest.fixture
def rectilinear(store):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        yield zarr.create_array(store, data=np.ones(6, "i4"), chunks=[[2, 4]])


def test_a_rectilinear_handle_works_through_appends_and_within_a_shrink(rectilinear, store):
    zarr.open_array(store).append(np.full(3, 2))
    rectilinear[5] = 5
    zarr.open_array(store).resize((4,))
    rectilinear[3] = 7
    with pytest.raises(ConflictError, match="changed the shape"):
        rectilinear[4] = 7
    assert rectilinear[:4].tolist() == [1, 1, 1, 7]


def test_a_rectilinear_handle_with_other_edges_is_refused(rectilinear, lab, store, path):
    before = lab.revision()
    rectilinear.append(np.full(1, 2)), rectilinear.append(np.full(2, 2))
    lab.restore(path, as_of=before)
    (now := zarr.open_array(store)).append(np.full(2, 3)), now.append(np.full(2, 4))
    with pytest.raises(ConflictError):
        rectilinear[7:9]
    with pytest.raises(ConflictError):
        rectilinear[7:9] = 9
    assert now[6:].tolist() == [3, 3, 4, 4]


def test_a_handle_from_a_large_pickled_group_does_not_take_a_new_array(lab, store, path):
    root = zarr.create_group(store, attributes={"long": "x" * 100_000})
    for name in "ab":
        root.create_array(name, data=np.ones(2))
    copy = pickle.loads(pickle.dumps(zarr.open_group(lab.store(path), mode="r")))
    root.create_array("a", data=np.zeros(2), overwrite=True)
    assert copy["b"][0] == 1
    with pytest.raises(ConflictError, match="replaced"):
        copy["a"][0]
