"""Concurrent edits through plain zarr."""

import asyncio
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr
import zarr.api.asynchronous as async_zarr
from zarr.core.buffer import cpu
from zarr.core.sync import sync
from zarr.storage import LocalStore

import zarrbase
from zarrbase import ConflictError
from zarrbase.client.store import merge_base


def now(store):
    return zarr.open_array(store, path="a", mode="r")


def test_edits_to_different_attributes_both_survive(mine, theirs, store):
    theirs.attrs["b"] = 2
    del theirs.attrs["gain"]
    mine.attrs["c"] = 3
    assert dict(now(store).attrs) == {"kept": 0, "b": 2, "c": 3}


def test_an_edit_and_an_append_both_survive(mine, theirs, store):
    theirs.append(np.array([10, 11]))
    mine.attrs["c"] = 3
    assert now(store)[:].tolist() == list(range(12))
    theirs.append(np.array([12]))
    assert (now(store).shape, now(store).attrs["c"]) == ((13,), 3)


@pytest.mark.parametrize("edit", ["set", "delete", "same as read"])
def test_another_value_for_one_attribute_is_refused(mine, theirs, store, ana, lab, path, edit):
    theirs.attrs["gain"] = 2
    lab.attrs(f"{path}/a")["later"] = True
    with pytest.raises(ConflictError, match=f"{ana.user} changed .*'gain' of {path}/a") as caught:
        mine.attrs.pop("gain") if edit == "delete" else mine.attrs.update(
            gain=3 if edit == "set" else 1
        )
    error = caught.value
    assert (error.path, error.field, error.author) == (f"{path}/a", "gain", ana.user)
    mine.attrs["other"] = 1
    assert dict(now(store).attrs) == {"kept": 0, "gain": 2, "later": True, "other": 1}
    with pytest.raises(ConflictError):
        mine.attrs["gain"] = 3
    zarr.open_array(store, path="a").attrs["gain"] = 3
    assert now(store).attrs["gain"] == 3


def test_the_same_value_is_no_conflict(mine, theirs, store):
    theirs.attrs["gain"] = 2
    mine.attrs["gain"] = 2
    mine.attrs["gain"] = 4
    assert now(store).attrs["gain"] == 4


@pytest.mark.parametrize("length", [3, 12, 20])
def test_a_second_resize_is_refused_and_deletes_nothing(mine, theirs, store, ana, length):
    theirs.append(np.array([10, 11]))
    with pytest.raises(ConflictError, match=f"{ana.user} changed the shape") as caught:
        mine.resize((length,))
    assert caught.value.field == "shape"
    assert now(store)[:].tolist() == list(range(12))


def test_shrinking_deletes_the_chunks_that_are_left_out(mine, store):
    mine.resize((4,))
    mine.resize((8,))
    assert now(store)[:].tolist() == [0, 1, 2, 3, 0, 0, 0, 0]


@pytest.mark.parametrize("fate", ["deleted", "moved", "replaced", "replaced alike"])
def test_an_edit_does_not_bring_back_a_node(mine, ana, store, path, version, fate):
    if fate == "deleted":
        ana.delete(f"{path}/a")
    elif fate == "moved":
        ana.move(f"{path}/a", f"{path}/b")
    else:
        alike = {"shape": (10,), "chunks": (2,), "dtype": "i8" if "alike" in fate else "f4"}
        zarr.create_array(ana.store(path), name="a", zarr_format=version, overwrite=True, **alike)
    before = ana.revision()
    for edit in (lambda: mine.attrs.update(c=3), lambda: mine.resize((4,))):
        with pytest.raises(ConflictError, match=f"{ana.user} .*{fate.split()[0]}.* {path}/a"):
            edit()
    assert all(event.revision <= before for event in ana.history(path))


def test_a_handle_does_not_outlive_its_own_stores_overwrite(mine, store, version):
    group = zarr.open_group(store)
    del group["a"]
    with pytest.raises(ConflictError, match="deleted"):
        mine.attrs["c"] = 3
    new = group.create_array("a", shape=(10,), chunks=(2,), dtype="f4")
    with pytest.raises(ConflictError, match="replaced"):
        mine.attrs["c"] = 3
    new.attrs["d"] = 4
    assert dict(now(store).attrs) == {"d": 4}


@pytest.mark.parametrize("mine", ["created", "opened", "unpickled", "async"], indirect=True)
def test_a_writer_never_conflicts_with_itself(mine, theirs, store):
    steps = [
        (lambda: mine.attrs.update(x=1), {"kept": 0, "gain": 1, "x": 1}),
        (lambda: mine.attrs.update(x=2), {"kept": 0, "gain": 1, "x": 2}),
        (lambda: mine.append(np.array([1])), {"kept": 0, "gain": 1, "x": 2}),
        (lambda: mine.attrs.pop("x"), {"kept": 0, "gain": 1}),
        (lambda: zarrbase.attrs(mine).update(x=np.int8(5)), {"kept": 0, "gain": 1, "x": 5}),
        (lambda: mine.attrs.update(x=[6]), {"kept": 0, "gain": 1, "x": [6]}),
        (
            lambda: (mine.attrs["x"].append(7), mine.update_attributes({})),
            {"kept": 0, "gain": 1, "x": [6, 7]},
        ),
        (lambda: mine.append(np.array([1])), {"kept": 0, "gain": 1, "x": [6, 7]}),
        (lambda: mine.attrs.put({"y": 1}), {"y": 1}),
        (lambda: mine.attrs.clear(), {}),
    ]
    for number, (step, expected) in enumerate(steps):
        theirs.attrs["turn"] = number
        step()
        assert dict(now(store).attrs) == expected | {"turn": number}
    assert now(store).shape == (12,)


def test_it_holds_after_the_store_has_read_the_node_again(mine, theirs, store, version):
    theirs.attrs["b"] = 2
    theirs.append(np.array([10]))
    assert zarr.open_array(mine.store, path="a").attrs["b"] == 2
    with pytest.raises(ConflictError):
        mine.append(np.array([99]))
    mine.attrs["c"] = 3
    assert dict(now(store).attrs) == {"kept": 0, "gain": 1, "b": 2, "c": 3}
    assert now(store)[:].tolist() == list(range(11))


def test_a_reread_hides_no_conflict(store, ana, path, version):
    zarr.create_group(store, zarr_format=version).create_group("g", attributes={"gain": 1})
    handles = [zarr.open_group(store, path="g"), dict(zarr.open_group(store).members())["g"]]
    ana.attrs(f"{path}/g")["gain"] = 2
    handles[0].create_group("child")
    assert zarr.open_group(store)["g"].attrs["gain"] == 2
    for mine in handles:
        with pytest.raises(ConflictError):
            mine.attrs["gain"] = 3


def test_two_handles_on_one_store(mine, store):
    other = zarr.open_array(mine.store, path="a")
    other.attrs["x"] = 1
    mine.attrs["y"] = 2
    other.attrs["z"] = 3
    with pytest.raises(ConflictError, match="'x'"):
        mine.attrs["x"] = 9
    assert dict(now(store).attrs) == {"kept": 0, "gain": 1, "x": 1, "y": 2, "z": 3}


def test_a_fresh_handle_for_each_step_acts_as_in_plain_zarr(created, store):
    root = zarr.open_group(store)
    assert root["a"].shape == (10,)
    root["a"].attrs["x"] = 1
    del root["a"].attrs["x"]
    assert "x" not in now(store).attrs
    root["a"].attrs["gain"] = 2
    root["a"].update_attributes({"gain": 1, "y": 1})
    assert dict(now(store).attrs) == {"kept": 0, "gain": 1, "y": 1}
    root["a"].attrs.put({"kept": 0, "gain": 1, "z": 1})
    assert dict(now(store).attrs) == {"kept": 0, "gain": 1, "z": 1}


def test_a_handle_whose_base_is_forgotten_changes_only_what_it_names(
    created, theirs, store, monkeypatch
):
    monkeypatch.setattr(merge_base, "_MOST_PICKLED_BYTES", 0)
    mine = pickle.loads(
        pickle.dumps(zarr.Array(asyncio.run(async_zarr.open_array(store=store, path="a"))))
    )
    theirs.attrs["b"] = 2
    mine.attrs["gain"] = 5
    del mine.attrs["kept"]
    assert dict(now(store).attrs) == {"gain": 5, "b": 2}


def test_types_survive_an_old_handles_edit(mine, lab, path):
    lab.attrs(f"{path}/a").update(gain=np.float32(0.1), taken=np.datetime64("2026-03-01"))
    mine.attrs["c"] = float("nan")
    mine.resize((20,))
    found = lab.attrs(f"{path}/a").asdict()
    assert (found["gain"].dtype, found["taken"].dtype) == ("f4", "M8[D]")
    assert np.isnan(found["c"])


async def test_async_handles_merge(created, store, lab, path):
    handles = [await async_zarr.open_array(store=store, path="a") for _ in range(30)]
    await asyncio.gather(*(h.update_attributes({f"n{n}": n}) for n, h in enumerate(handles)))
    with pytest.raises(ConflictError):
        await handles[0].update_attributes({"n1": -1})
    assert len(lab.attrs(f"{path}/a")) == 32


def test_threads_may_share_a_handle(mine, store):
    def work(number):
        for step in range(10):
            mine.update_attributes({f"t{number}": step})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert dict(now(store).attrs) == {"kept": 0, "gain": 1, "t0": 9, "t1": 9, "t2": 9, "t3": 9}


def test_nodes_from_create_hierarchy_merge(store, ana, path):
    zarr.create_group(store, path="model", attributes={"gain": 1})
    nodes = {"twin": zarr.open_group(store, path="model").metadata}
    twin = dict(zarr.create_hierarchy(store=store, nodes=nodes))["twin"]
    ana.attrs(f"{path}/twin").update(gain=2, b=1)
    twin.attrs["c"] = 3
    with pytest.raises(ConflictError):
        twin.attrs["gain"] = 4
    assert ana.attrs(f"{path}/twin").asdict() == {"gain": 2, "b": 1, "c": 3}


def test_nothing_of_the_mechanism_is_stored_or_given_out(store, lab, http, path):
    zarr.create_group(store).create_array("a", shape=(1,), dtype="i1")
    group, array = zarr.open_group(store), zarr.open_array(store, path="a")
    group.attrs["x"] = array.attrs["x"] = 1
    zarr.consolidate_metadata(store)
    store.store_meta("b/zarr.json", array.metadata.to_dict())
    for key in ("zarr.json", "a/zarr.json", "b/zarr.json"):
        forms = [store.load_bytes(key), http.get(f"/zarr/{path}/{key}").content]
        forms += [sync(s.get(key)).to_bytes() for s in (store, store.with_read_only(True))]
        assert not any(b"zarrbase" in form or b'must_understand":false}' in form for form in forms)
    assert zarr.open_array(store, path="a", mode="r").metadata.extra_fields == {}


def test_handles_equal_each_other_and_their_metadata_is_plain(created, store, tmp_path):
    opened = zarr.open_group(store)["a"]
    assert opened.metadata == created.metadata == now(store).metadata
    dict(zarr.create_hierarchy(store=LocalStore(tmp_path), nodes={"a": opened.metadata}))
    assert not any(b"zarrbase" in file.read_bytes() for file in tmp_path.glob("a/*"))


def test_the_handles_of_a_consolidated_group_build_on_each_other(created, store):
    group = zarr.consolidate_metadata(store)
    for value in (2, 3):
        group["a"].attrs["gain"] = value
    assert now(store).attrs["gain"] == 3


def test_an_edit_whose_outcome_is_unknown_is_no_conflict_for_the_next(created, proxy, path):
    impatient = zarrbase.connect(proxy.url, proxy.lab.endpoint.token, retry_seconds=0)
    mine = zarr.open_array(impatient.store(path), path="a")
    proxy.cut_after = 1
    with pytest.raises(zarrbase.UnavailableError):
        mine.attrs["gain"] = 2
    mine.attrs["gain"] = 3
    assert proxy.lab.attrs(f"{path}/a")["gain"] == 3


def test_a_cancelled_shrink_deletes_nothing_then_or_later(created, store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store.handles, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            created.resize((2,))
    created.resize((8,))
    assert now(store)[:].tolist() == list(range(8))


def test_a_v2_group_and_array_are_not_both_made_at_one_path(lab, path):
    async def race():
        options = {"store": lab.store(path), "zarr_format": 2}
        made = async_zarr.create_group(**options), async_zarr.create(shape=1, **options)
        return await asyncio.gather(*made, return_exceptions=True)

    assert sum(isinstance(each, ConflictError) for each in sync(race())) == 1


def test_a_users_own_set_replaces_the_document(created, store, version):
    key = "a/zarr.json" if version == 3 else "a/.zarray"
    document = json.loads(sync(store.get(key)).to_bytes()) | {"shape": [3]}
    sync(store.clear())
    sync(store.set(key, cpu.Buffer.from_bytes(json.dumps(document).encode())))
    assert store.load_meta(key) == document


def test_racing_creators_of_one_node_join_it_or_are_refused(lab, path, version):
    async def race(*options):
        made = (async_zarr.create(store=lab.store(path), zarr_format=version, **o) for o in options)
        return await asyncio.gather(*made, return_exceptions=True)

    alike = [{"path": "a", "shape": 4, "attributes": {name: 1}} for name in "xy"]
    for number, handle in enumerate(sync(race(*alike))):
        zarr.Array(handle).attrs[f"n{number}"] = 1
    assert sorted(lab.attrs(f"{path}/a")) == ["n0", "n1", "x", "y"]
    first, second = sync(
        race({"path": "b", "shape": 4}, {"path": "b", "shape": 5, "attributes": {"z": 1}})
    )
    assert isinstance(second, ConflictError)
    assert lab.node(f"{path}/b").shape == first.shape
    assert lab.attrs(f"{path}/b").asdict() == {}


def test_xarrays_append_keeps_an_edit_made_meanwhile(store, lab, path, version):
    data = xr.Dataset({"t": ("time", [1.0])}, attrs={"n": np.int8(1)})
    zarrbase.to_zarr(data, store, zarr_format=version)
    lab.attrs(path)["gain"] = np.float32(0.1)
    old = zarr.open_array(store, path="t")
    data.to_zarr(store, append_dim="time", consolidated=False)
    old.attrs["units"] = "K"
    found = xr.open_dataset(store, engine="zarrbase")
    assert (found.sizes["time"], found.t.attrs["units"]) == (2, "K")


def set_fifty(array, worker):
    for number in range(50):
        array.attrs[f"w{worker}.{number}"] = number


def open_and_work(store, version, worker):
    set_fifty(zarr.open_array(store, path="a"), worker)
    shared = zarr.open_group(store, path="new/parent", mode="a", zarr_format=version)
    shared.attrs[f"w{worker}"] = worker
    shared.require_group("deep").create_array(f"own{worker}", data=np.array([worker]))
    zarr.open_array(store, path="a")[worker // 2 * 2 : worker // 2 * 2 + 2] = -1


@pytest.mark.sampled(1)
def test_eight_processes_set_fifty_attributes_each_and_share_a_new_parent(
    created, store, version, eight
):
    list(eight.map(open_and_work, [store] * 8, [version] * 8, range(8)))
    expected = {f"w{worker}.{number}": number for worker in range(8) for number in range(50)}
    assert dict(now(store).attrs) == expected | {"kept": 0, "gain": 1}
    assert now(store)[:].tolist() == [-1] * 8 + [8, 9]
    shared = zarr.open_group(store, path="new/parent", mode="r")
    assert dict(shared.attrs) == {f"w{worker}": worker for worker in range(8)}
    assert [shared[f"deep/own{worker}"][0] for worker in range(8)] == list(range(8))


@pytest.mark.sampled(1)
def test_copies_of_one_handle_in_eight_processes_all_count(created, store, eight):
    created.attrs["x"] = 1
    list(eight.map(set_fifty, [created] * 8, range(8)))
    assert len(now(store).attrs) == 403


@pytest.mark.parametrize("edit", ["attribute", "grow", "shrink"])
def test_an_edit_changes_only_what_the_user_changed(working, store, version, edit):
    key = "zarr.json" if version == 3 else ".zarray"
    model = zarr.create_array({}, shape=4, chunks=(2,), dtype="f4", zarr_format=version)
    document = json.loads(model.metadata.to_buffer_dict(cpu.buffer_prototype)[key].to_bytes())
    document |= {"fill_value": "0x7fc00001"} if version == 3 else {"fill_value": 1, "unknown": 1}
    document.pop("storage_transformers", None)
    store.store_meta(key, document)
    with working() as inner:
        array = zarr.open_array(inner)
        if edit == "attribute":
            array.attrs["a"] = 1
            document |= {"attributes": {"a": 1}} if version == 3 else {}
        else:
            array.resize(shape := [9 if edit == "grow" else 1])
            document["shape"] = shape
    assert json.dumps(store.load_meta(key), sort_keys=True) == json.dumps(document, sort_keys=True)


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_zarrs_repair_of_an_invalid_chunk_size_is_stored(store):
    document = {"zarr_format": 2, "shape": [0], "chunks": [0], "dtype": "<i4", "fill_value": 0}
    store.store_meta(".zarray", document | {"order": "C", "compressor": None, "filters": None})
    zarr.open_array(store).append(np.array([1, 2], "i4"))
    assert store.load_meta(".zarray")["chunks"] != [0]
    assert zarr.open_array(store)[:].tolist() == [1, 2]


async def test_an_async_group_does_not_overwrite_what_it_has_not_seen(store, lab, path, version):
    await async_zarr.create_group(store=lab.store(path), zarr_format=version, attributes={"n": 1})
    old = await async_zarr.open_group(store)
    lab.attrs(path)["n"] = 2
    await async_zarr.open_group(store)
    with pytest.raises(ConflictError, match="'n'"):
        await old.update_attributes({"n": 3})
    for value in (4, 5):
        await (await async_zarr.open_group(store)).update_attributes({"n": value})
    assert lab.attrs(path)["n"] == 5
