"""The history, the past, tags and undoing."""

import pickle
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xarray as xr
import zarr

import zarrbase
from tests.support.stores import contents
from zarrbase import ConflictError, ExpiredError, InvalidError, NotFoundError

pytestmark = pytest.mark.databases("sqlite", "postgres")


@pytest.fixture(params=[3, 2], ids=["v3", "v2"])
def root(request, store):
    group = zarr.create_group(store, zarr_format=request.param, attributes={"site": "x"})
    for name in ("one", "two"):
        group.create_array(f"{name}/data", data=np.arange(6), chunks=(2,), attributes={"of": name})
    return group


def told(event):
    return [(c.path.partition("/")[2], c.kind, c.attribute, c.old, c.new) for c in event.changes]


def test_the_history_says_who_changed_which_attribute_from_what_to_what(root, lab, ana, path):
    start = datetime.now(UTC)
    lab.attrs(f"{path}/one")["gain"] = np.float32(0.1)
    zarr.open_group(ana.store(path))["one"].attrs["gain"] = 2
    root["one/data"].resize((8,))
    del lab.attrs(f"{path}/one")["gain"]
    events = lab.history(f"{path}/one", limit=4)
    assert [told(event) for event in events] == [
        [("one", "removed", "gain", 2, None)],
        [("one/data", "resized", None, (6,), (8,))],
        [("one", "changed", "gain", np.float32(0.1), 2)],
        [("one", "added", "gain", None, np.float32(0.1))],
    ]
    assert events[2].changes[0].old.dtype == "f4"
    assert [event.author for event in events] == ["admin", "admin", ana.user, "admin"]
    assert start <= events[3].time <= events[0].time <= datetime.now(UTC)
    assert all("two" not in c.path for e in lab.history(f"{path}/one") for c in e.changes)


def test_chunk_writes_are_summarised_and_a_rewrite_stands_apart(store, lab, path):
    array = zarr.create_array(
        store, name="a", shape=(40, 10), chunks=(1, 1), dtype="i2", compressors=None
    )
    array[:] = 1
    array[:30] = 2
    array[0] = 0
    erased, rewritten, written, _ = lab.history(path)
    assert (erased.chunks.written, erased.chunks.deleted) == (0, 10)
    chunks = rewritten.chunks, written.chunks
    assert [(c.path, c.written, c.bytes) for c in chunks] == [
        (f"{path}/a", 300, 600),
        (f"{path}/a", 400, 800),
    ]
    lab.restore(f"{path}/a", as_of=rewritten.before)
    assert (array[:] == 1).all()


def test_the_history_is_the_same_in_pages_of_any_size(root, http, lab, path):
    for number in range(7):
        root.attrs["n"] = "x" * 10**number
    root["two/data"][:] = 5
    whole, paged, after = list(lab.history_json(path, None)), [], ""
    while after is not None:
        page = http.get("/api/v1/history", params={"path": path, "limit": 2, "after": after}).json()
        paged, after = paged + page["items"], page["next"]
    assert paged == whole
    assert lab.history(path)[1].changes[0].new is ...


def test_the_past_is_read_at_a_revision_a_time_and_a_tag(root, store, lab, path, http):
    lab.attrs(path)["gain"] = np.float32(0.1)
    before, revision = contents(store), lab.revision()
    lab.tag(path, "paper-v1", message="As submitted")
    moment = datetime.now(UTC)
    time.sleep(0.01)
    root["one/data"][:] = 9
    lab.attrs(path)["gain"] = 2
    del root["two"]
    root.create_group("three")
    local, numpy = (
        moment.astimezone().replace(tzinfo=None),
        np.datetime64(moment.replace(tzinfo=None)),
    )
    for as_of in (
        revision,
        np.int64(revision),
        "paper-v1",
        moment,
        local,
        numpy,
        moment.isoformat(),
    ):
        then = pickle.loads(pickle.dumps(lab.store(path, as_of=as_of)))
        assert contents(then) == before
        assert lab.attrs(path, as_of=as_of)["gain"].dtype == "f4"
    group = zarr.open_group(then, mode="r")
    assert (sorted(group), group["one/data"][:].tolist()) == (["one", "two"], list(range(6)))
    assert zarr.open(lab.store(f"{path}/two/data", as_of="paper-v1"), mode="r")[5] == 5
    key = next(key for key in before if key.startswith("two/data/") and key.endswith("0"))
    assert http.get(f"/zarr/{path}/{key}?as_of=paper-v1").content == before[key]
    assert [(t.name, t.revision, t.message) for t in lab.tags(f"{path}/one")] == [
        ("paper-v1", revision, "As submitted")
    ]


def test_xarray_reads_the_past_with_its_types(store, lab, path):
    data = xr.Dataset({"t": ("x", [1.0], {"gain": np.float32(2)})})
    zarrbase.to_zarr(data, store)
    lab.tag(path, "v1")
    zarrbase.to_zarr(xr.Dataset(), store, mode="w")
    found = xr.open_dataset(lab.store(path, as_of="v1"), engine="zarrbase")
    assert found.identical(data)
    assert found.t.attrs["gain"].dtype == "f4"


def test_the_past_cannot_be_written(root, lab, path, http):
    then = lab.store(path, as_of=lab.revision())
    for write in (lambda: then.store_bytes("k", b""), lambda: then.with_read_only(False)):
        with pytest.raises(ValueError, match=r"read-only|past"):
            write()
    assert http.put(f"/zarr/{path}/k?as_of=1", content=b"").status_code == 400
    assert http.get(f"/api/v1/node/{path}?as_of=1").status_code == 400


@pytest.mark.parametrize(
    ("as_of", "kind", "message"),
    [
        (datetime(2001, 1, 1), ExpiredError, "older than the history"),
        (datetime(2999, 1, 1), InvalidError, "is in the future"),
        (10**12, InvalidError, "no revision"),
        (-1, InvalidError, "not a revision"),
        ("nothing", InvalidError, "no tag 'nothing'"),
        ("2026-13-01", InvalidError, "not a time"),
        (1.5, InvalidError, "takes a tag"),
        ("", InvalidError, "must be printable text"),
    ],
)
def test_a_moment_that_is_not_kept_is_an_error(store, lab, path, as_of, kind, message):
    store.store_bytes("k", b"")
    with pytest.raises(kind, match=message):
        lab.store(path, as_of=as_of)


def test_a_tag_never_moves(root, lab, path):
    first = lab.tag(f"{path}/one", "v1")
    root["two"].attrs["x"] = 1
    assert lab.tag(f"{path}/one", "v1") == first
    root["one"].attrs["x"] = 1
    with pytest.raises(ConflictError, match="never moves"):
        lab.tag(f"{path}/one", "v1")
    with pytest.raises(InvalidError, match="there is one on"):
        lab.store(path, as_of="v1")
    for name in ("12", "2026-03-01", "a\n"):
        with pytest.raises(InvalidError):
            lab.tag(path, name)
    with pytest.raises(NotFoundError, match="nothing to tag"):
        lab.tag(f"{path}/typo", "v1")
    lab.untag(f"{path}/one", "v1")
    assert lab.tags(path) == []


def test_a_deleted_folder_is_restored_and_other_work_is_left_alone(root, lab, ana, path):
    lab.attrs(f"{path}/one")["gain"] = np.float32(0.1)
    before, handle = contents(lab.store(f"{path}/one")), root["one/data"]
    with pytest.raises(InvalidError, match=f"{path}/one has 1 child; pass recursive=True"):
        lab.delete(f"{path}/one")
    revision = ana.delete(f"{path}/one", recursive=True)
    root["two/data"][:] = 7
    [item] = lab.trash(path)
    assert (item.path, item.revision, item.author, item.keys) == (
        f"{path}/one",
        revision,
        ana.user,
        len(before),
    )
    with pytest.raises(NotFoundError, match=f"but it has {path}/one"):
        lab.restore(path)
    lab.restore(f"{path}/one")
    assert contents(lab.store(f"{path}/one")) == before
    assert (root["two/data"][0], lab.trash(path)) == (7, [])
    assert [n.attrs["gain"].dtype for n in lab.search("gain = 0.1", under=path)] == ["f4"]
    handle.attrs["back"] = True
    with pytest.raises(NotFoundError, match="was undone"):
        lab.restore(f"{path}/one")
    assert root["one/data"].attrs["back"]


@pytest.mark.parametrize("new_format", [2, 3])
def test_an_accidental_overwrite_is_undone(root, store, lab, path, new_format):
    before = contents(store)
    new = zarr.open_group(store, mode="w", zarr_format=new_format)
    new.create_array("one/data", data=np.ones(40), chunks=(2,))
    new.create_array("two", data=np.ones(4))
    new.create_array("other", data=np.ones(4))
    overwritten = contents(store)
    revision = lab.restore(path)
    assert contents(store) == before
    assert sorted(n.name for n in lab.search("@kind = 'array'", under=path)) == [
        "data",
        "data",
    ]
    lab.restore(path, as_of=revision - 1)
    assert contents(store) == overwritten


def test_a_part_of_a_deleted_folder_is_restored(root, lab, path):
    before = contents(lab.store(f"{path}/two"))
    lab.delete(path, recursive=True)
    assert [item.path for item in lab.trash(f"{path}/two")] == [path]
    assert lab.trash(f"{path}/never") == []
    lab.restore(f"{path}/two")
    assert contents(lab.store(f"{path}/two")) == before
    assert list(zarr.open_group(lab.store(path))) == ["two"]
    root["two/data"][:] = 9
    lab.restore(path)
    assert (root["one/data"][5], root["two/data"][5], lab.trash(path)) == (5, 9, [])


def test_a_write_that_runs_on_into_an_earlier_ones_chunks_is_undone_whole(store, lab, path):
    array = zarr.create_array(store, shape=(200,), chunks=(1,), dtype="i1")
    array[100:] = 7
    array[:] = -1
    lab.restore(path, as_of=lab.history(path)[0].before)
    assert array[:].tolist() == [0] * 100 + [7] * 100


def test_a_move_and_a_copy_write_no_bytes_and_leave_the_original_alone(own_lab, own_server):
    lab, chunks = own_lab, own_server.folder / "data" / "chunks"
    zarr.create_group(lab.store("a")).create_array("x", data=np.arange(6), chunks=(2,))
    lab.attrs("a/x")["gain"] = np.float32(0.1)
    before, files = contents(lab.store("a")), {f: f.stat().st_size for f in chunks.rglob("*")}
    lab.copy("a", "é/b")
    lab.move("a", "c", message="tidy")
    assert files == {f: f.stat().st_size for f in chunks.rglob("*")}
    assert [contents(lab.store(p)) for p in ("a", "é/b", "c")] == [{}, before, before]
    assert [node.path for node in lab.search("gain = 0.1 and @name = 'x'")] == ["c/x", "é/b/x"]
    zarr.open_array(lab.store("é/b/x"))[:] = 0
    assert contents(lab.store("c")) == before
    event = lab.history("a")[0]
    assert (event.action, event.source, event.path, event.message) == ("move", "a", "c", "tidy")
    assert lab.trash() == []
    lab.copy("a", "old", as_of=event.before)
    assert contents(lab.store("old")) == before


@pytest.mark.parametrize("verb", ["move", "copy"])
def test_a_refused_move_or_copy_changes_nothing(root, store, lab, path, verb):
    store.store_bytes("one/" + "k" * 1000, b"")
    before = contents(store)
    for source, target, message in [
        ("one", "two", f"exists; give the whole new path, such as {path}/two/one"),
        ("one", "one/inner", "inside itself"),
        ("none", "new", "no array, group or folder"),
        ("one", "two/data/inner", "inside the array"),
        ("one", "é" * 600, "over the limit"),
        ("one", "a/../b", "'..'"),
    ]:
        with pytest.raises(zarrbase.ZarrbaseError, match=message):
            getattr(lab, verb)(f"{path}/{source}", f"{path}/{target}")
    assert contents(store) == before


def test_expired_history_is_an_error_and_a_tag_outlasts_it(own_lab):
    lab, store = own_lab, own_lab.store("a")
    array = zarr.create_array(store, data=np.arange(4), chunks=(1,))
    lab.tag("a", "cited")
    array[:] = 1
    revision, moment, reader = (
        lab.revision(),
        datetime.now(UTC),
        lab.store("a", as_of=lab.revision()),
    )
    opened = zarr.open_array(reader, mode="r")
    lab.delete("a")
    assert lab.gc().versions == 0
    assert opened[0] == 1
    assert lab.gc(retention=timedelta(0)).versions == 4
    for read in (
        lambda: lab.store("a", as_of=revision),
        lambda: lab.store("a", as_of=moment),
        lambda: opened[:],
        lambda: contents(reader),
    ):
        with pytest.raises(ExpiredError, match="older than the history"):
            read()
    assert (lab.trash(), lab.history()) == ([], [])
    lab.restore("a", as_of="cited")
    assert array[:].tolist() == [0, 1, 2, 3]
