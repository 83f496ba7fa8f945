import asyncio
import multiprocessing
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from zarr.core.sync import collect_aiterator, sync
from zarr.testing.stateful import ZarrHierarchyStateMachine, ZarrStoreStateMachine

import zarrbase
from tests.support.matrix import examples
from zarrbase import ConflictError, ExpiredError
from zarrbase.client.transaction import overlay

pytestmark = pytest.mark.databases("postgres")


@pytest.fixture(params=[3, 2], ids=["v3", "v2"])
def root(request, store):
    group = zarr.create_group(store, zarr_format=request.param)
    group.create_array("a", data=np.arange(4), chunks=(2,), attributes={"n": 0})
    return group


@pytest.fixture(params=["remembering", "forgetting"])
def memory(request, monkeypatch):
    if request.param == "forgetting":
        monkeypatch.setattr(overlay, "_MOST_KEYS", 2)


def test_it_reads_its_own_writes_and_publishes_them_as_one_revision(root, lab, path, memory):
    with lab.transaction(path, message="recalibrate") as store:
        group = zarr.open_group(store)
        group["a"].append(np.array([4, 5]))
        made = group.create_array("g/b", data=np.ones(3))
        made.attrs["x"] = 1
        zarrbase.attrs(made)["gain"] = np.float32(0.1)
        store.store_meta(
            "m/zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": {"k": np.int8(1)}}
        )
        assert group["a"][:].tolist() == list(range(6))
        assert group["g/b"].attrs["gain"] == pytest.approx(0.1)
        assert store.load_meta("m/zarr.json")["attributes"]["k"].dtype == "i1"
        assert {"a", "g", "m"} <= set(collect_aiterator(store.list_dir("")))
        assert zarr.open_group(store, mode="r")["g/b"][0] == 1
        assert (list(root), root["a"].shape, list(lab.search("x = 1", under=path))) == (
            ["a"],
            (4,),
            [],
        )
    assert root["a"][:].tolist() == list(range(6))
    assert [n.attrs["gain"].dtype for n in lab.search("x = 1", under=path)] == ["f4"]
    event = lab.history(path)[0]
    assert (event.revision, event.action, event.message) == (
        store.revision,
        "transaction",
        "recalibrate",
    )
    assert made[0] == 1
    with pytest.raises(ExpiredError, match="has ended"):
        made[:] = 2


def test_an_exception_publishes_nothing(root, lab, path):
    def work():
        with lab.transaction(path) as store:
            zarr.create_array(store, data=np.ones(5000), chunks=(1,), overwrite=True)
            raise ZeroDivisionError

    before = lab.history(path)
    with pytest.raises(ZeroDivisionError):
        work()
    assert (lab.history(path), root["a"][3]) == (before, 3)


def test_a_crash_publishes_nothing(server, lab, path):
    code = f"""if True:
        import os, zarrbase
        with zarrbase.connect({server.url!r}, {server.token!r}).transaction({path!r}) as store:
            store.store_bytes("k", bytes(5 << 20))
            assert store.load_meta_many([]) == {{}}
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert lab.usage(path).keys == 0


def test_it_reads_one_moment_and_merges_what_others_did(root, lab, ana, path):
    with lab.transaction(path) as store:
        theirs = zarr.open_group(ana.store(path))
        theirs["a"].append(np.array([4, 5]))
        zarrbase.attrs(theirs["a"])["b"] = np.int8(2)
        theirs.create_group("shared/theirs")
        mine = zarr.open_group(store)
        assert (mine["a"].shape, list(mine)) == ((4,), ["a"])
        mine["a"][:2] = 9
        zarrbase.attrs(mine["a"])["c"] = np.float32(3)
        mine.create_group("shared/mine")
    assert root["a"][:].tolist() == [9, 9, 2, 3, 4, 5]
    assert {k: type(v) for k, v in lab.attrs(f"{path}/a").items()} == {
        "n": int,
        "b": np.int8,
        "c": np.float32,
    }
    assert sorted(root["shared"]) == ["mine", "theirs"]


def add_one(group):
    group["a"].attrs["n"] += 1


def write_chunk(group):
    group["a"][0] = 7


def append(group):
    group["a"].resize((9,))


def delete(group):
    del group["a"]


def overwrite(group):
    group.create_array("a", shape=(4,), chunks=(2,), dtype="i8", overwrite=True)


def create(dtype):
    return lambda group: group.create_array("new", shape=(1,), dtype=dtype)


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        (add_one, add_one),
        (write_chunk, write_chunk),
        (append, append),
        (write_chunk, delete),
        (write_chunk, overwrite),
        (add_one, overwrite),
        (delete, add_one),
        (overwrite, write_chunk),
        (create("i1"), create("f4")),
        (lambda group: group.create_group("new/child"), create("f4")),
        (write_chunk, lambda group: group["a"].resize((3,))),
        (lambda group: zarrbase.attrs(group["a"]).update(n=np.int8(0)), add_one),
    ],
)
@pytest.mark.databases("sqlite", "postgres")
def test_a_conflict_publishes_nothing(root, lab, ana, path, mine, theirs):
    def work():
        with lab.transaction(path) as store:
            store.store_bytes("unrelated", b"x")
            mine(zarr.open_group(store))
            theirs(zarr.open_group(ana.store(path)))

    with pytest.raises(ConflictError, match=f"{ana.user} .*{path}/(a|new)"):
        work()
    assert lab.history(path)[0].author == ana.user


def test_an_overwrite_within_it_can_be_undone(root, lab, path, memory):
    data = xr.Dataset({"t": ("x", np.arange(9.0), {"gain": np.float32(1)})}).chunk(x=2)
    with lab.transaction(path) as store:
        zarrbase.to_zarr(data, store, mode="w")
    found = xr.open_dataset(lab.store(path), engine="zarrbase")
    assert found.identical(data)
    assert (found.t.attrs["gain"].dtype, [n.name for n in lab.ls(path)]) == ("f4", ["t"])
    lab.restore(path)
    assert root["a"][:].tolist() == [0, 1, 2, 3]


def test_creating_nodes_waits_for_no_round_trip(proxy, path):
    with proxy.lab.transaction(path) as store:
        root = zarr.create_group(store)
        for number in range(100):
            root.create_array(f"g{number % 5}/a{number}", data=np.ones(2)).attrs["n"] = number
    assert not any("/batch/read" in request for request in proxy.requests)
    assert len(proxy.requests) < 20
    assert proxy.lab.search("n >= 0", under=path).count() == 100


def test_it_holds_little_in_memory_and_copies_what_it_is_given(lab, path):
    data = bytearray(2 << 20)
    tracemalloc.start()
    try:
        with lab.transaction(path) as store:
            for number in range(100):
                data[0] = number
                store.store_bytes(f"k{number}", data)
            assert [store.load_bytes(f"k{number}")[0] for number in (0, 98, 99)] == [0, 98, 99]
        assert tracemalloc.get_traced_memory()[1] < 60 << 20
    finally:
        tracemalloc.stop()
    assert lab.usage(path).bytes == 200 << 20


def fill(array, index):
    array[index] = array[0] + index


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.sampled(1)
def test_other_processes_write_within_it(lab, path, method):
    with lab.transaction(path) as store:
        array = zarr.create_array(store, shape=(3,), chunks=(1,), dtype="i4")
        array[0] = 10
        context = multiprocessing.get_context(method)
        workers = [context.Process(target=fill, args=(array, index)) for index in (1, 2)]
        for step in ("start", "join"):
            for worker in workers:
                getattr(worker, step)()
        assert (array[:].tolist(), lab.usage(path).keys) == ([10, 11, 12], 0)
    assert zarr.open_array(lab.store(path))[:].tolist() == [10, 11, 12]


async def test_it_works_in_async_code(lab, path):
    async with lab.transaction(path) as store:
        await asyncio.gather(*(store.store_bytes_async(f"k{n}", b"%d" % n) for n in range(100)))
        assert await store.load_bytes_async("k7") == b"7"
    assert lab.usage(path).keys == 100


def test_a_conflict_between_its_own_handles_is_raised_at_once(root, lab, path):
    with lab.transaction(path) as store:
        first, second = zarr.open_group(store), zarr.open_group(store)
        array, first.attrs["x"] = first["a"], 1
        del first["a"]
        for edit in (lambda: second.attrs.update(x=2), lambda: array.attrs.update(x=2)):
            with pytest.raises(ConflictError, match="another handle in this transaction"):
                edit()
    assert lab.attrs(path).asdict() == {"x": 1}


def test_a_failed_write_fails_the_commit_even_if_it_is_caught(lab, path):
    def work():
        with lab.transaction(path) as store:
            store.store_bytes("fine", b"")
            store.store_bytes("zarr.json", b"[" * 200 + b"]" * 200)
            with pytest.raises(zarrbase.LimitError):
                sync(store.getsize_prefix(""))

    with pytest.raises(zarrbase.LimitError):
        work()
    assert lab.usage(path).keys == 0


def test_an_interrupt_at_its_end_leaves_the_outcome_known(lab, path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    transaction = lab.transaction(path)
    store = transaction.__enter__()
    store.store_meta_many({f"{n}/.zattrs": {"n": n} for n in range(5000)})
    threading.Timer(
        0.02, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)
    ).start()
    with pytest.raises(KeyboardInterrupt):
        transaction.__exit__(None, None, None)
    assert lab.usage(path).keys == (0 if store.revision is None else 5000)


def test_it_is_refused_if_a_group_above_it_has_gone(root, lab, path):
    def work():
        with lab.transaction(f"{path}/new") as store:
            zarr.create_group(store)
            lab.move(path, f"{path}-moved")

    with pytest.raises(ConflictError, match=f"moved or replaced {path} "):
        work()


def test_it_is_its_owners_and_covers_only_its_path(http, ana, path):
    own = {
        "transaction": http.post("/api/v1/transactions", json={"path": path}).json()["transaction"]
    }
    assert http.put(f"/zarr/{path}/k", params=own, content=b"x").status_code == 204
    assert http.put(f"/zarr/{path}2/k", params=own, content=b"x").status_code == 400
    assert (
        http.post("/api/v1/move", params=own, json={"source": path, "target": "x"}).status_code
        == 400
    )
    hers = {"Authorization": f"Bearer {ana.endpoint.token}"}
    assert http.get(f"/zarr/{path}/k", params=own, headers=hers).status_code == 410
    route = f"/api/v1/transactions/{own['transaction']}"
    assert http.post(f"{route}/commit", headers=hers).status_code == 410
    replies = [http.post(f"{route}/commit"), http.post(f"{route}/commit"), http.delete(route)]
    assert len({reply.json()["revision"] for reply in replies}) == 1
    assert http.get(f"/zarr/{path}/k").content == b"x"
    assert http.put(f"/zarr/{path}/k", params=own, content=b"y").status_code == 410


def test_a_pinned_reader_never_sees_half_a_transaction(lab, path):
    stop, names = threading.Event(), [f"w{number}" for number in range(3)]

    def write(name, once=False):
        for turn in range(1, 2 if once else 10**9):
            with lab.transaction(f"{path}/{name}") as store:
                for part in "ab":
                    options = {"chunks": (1,), "attributes": {"turn": turn}, "overwrite": True}
                    zarr.create_array(store, name=part, data=np.full(12, turn), **options)
            if stop.is_set():
                return

    def read(revision):
        seen = []
        for name in names:
            arrays = [
                zarr.open_array(lab.store(f"{path}/{name}/{p}", as_of=revision)) for p in "ab"
            ]
            [turn] = {n for array in arrays for n in (array.attrs["turn"], *array[:].tolist())}
            seen.append(turn)
        return seen

    for name in names:
        write(name, once=True)
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, name) for name in names]
        try:
            seen = {(revision := lab.revision()): read(revision) for _ in range(15)}
        finally:
            stop.set()
        assert [writer.result() for writer in writers] == [None] * 3
    assert len(set(map(tuple, seen.values()))) > 3
    assert all(read(revision) == turns for revision, turns in seen.items())


@pytest.mark.parametrize("machine", [ZarrStoreStateMachine, ZarrHierarchyStateMachine])
def test_zarrs_state_machines_hold_within_it(lab, path, machine, memory):
    with lab.transaction(path) as store:
        run_state_machine_as_test(
            lambda: machine(store),
            settings=settings(max_examples=examples(5), stateful_step_count=30),
        )
        inside = sorted(collect_aiterator(store.list()))
    assert sorted(collect_aiterator(lab.store(path).list())) == inside
