"""Differences between versions, the events of the history, and undoing one of them."""

import numpy as np
import pytest
import zarr

from tests.client.branches.conftest import append, days, opened
from tests.conftest import new_user
from zarrbase import AccessError, ConflictError, InvalidError

pytestmark = pytest.mark.databases("sqlite", "postgres")


def brief(changes, top):
    return [(change.path.removeprefix(top), change.kind) for change in changes]


def test_a_diff_has_nodes_attributes_shapes_and_regions(lab, clim):
    group = zarr.open_group(lab.store(clim))
    group.create_array("raw/a", data=np.arange(4), chunks=(2,))
    lab.attrs(clim).update(gain=np.float32(1), gone="x")
    lab.tag(clim, "v1")
    append(lab.store(clim), 6)
    group["temp"][0, 0] = -1
    lab.attrs(clim).put({"gain": np.float64(1), "new": 2})
    lab.move(f"{clim}/raw", f"{clim}/cooked")
    group["cooked/a"][3] = 9
    del group["x"]
    lab.store(clim).store_bytes("notes.txt", b"")
    lab.tag(clim, "v2")
    group.attrs["later"] = 1
    found = lab.diff(clim, "v1", "v2")
    assert brief(found, clim) == [
        *(("", kind) for kind in ("removed", "changed", "added")),
        *(("/cooked", "moved"), ("/cooked/a", "written"), ("/notes.txt", "written")),
        *((name, kind) for name in ("/temp", "/time") for kind in ("resized", "written")),
        ("/x", "deleted"),
    ]
    assert (type(found[1].old), type(found[1].new)) == (np.float32, np.float64)
    assert (found[3].old, found[4].regions) == (f"{clim}/raw", [(slice(2, 4),)])
    assert (found[6].old, found[6].new) == ((6, 4), (7, 4))
    assert found[7].regions == [np.s_[0:4, 0:2], np.s_[4:7, 0:4]]
    assert ("/x", "created") in brief(lab.diff(clim, "v2", "v1"), clim)
    assert [change.attribute for change in lab.diff(clim, "v2")] == ["later"]
    hidden = new_user(lab, {f"{clim}/cooked": "read"}).diff(clim, "v1", "v2")
    assert {change.kind for change in hidden} == {"created", "written"}


def test_tags_can_be_compared_after_their_revisions_have_expired(own_lab):
    array = zarr.create_array(own_lab.store("a"), data=np.arange(6), chunks=(2,))
    for name, index in (("v1", 2), ("v2", 4)):
        own_lab.tag("a", name)
        array[index] = -1
    own_lab.gc(retention=0)
    assert own_lab.diff("a", "v1", "v2")[0].regions == [(slice(2, 4),)]


@pytest.mark.parametrize("chunks", [None, {"x": 2}])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_each_write_by_xarray_is_one_event_that_names_its_arrays(lab, path, chunks, zarr_format):
    for start in range(3):
        data = days(start).chunk(chunks) if chunks else days(start)
        options = {"append_dim": "time"} if start else {"zarr_format": zarr_format}
        data.to_zarr(lab.store(path), **options)
    zarr.open_array(lab.store(path), path="temp")[0] = -1
    corrected, appended, _, created = lab.history(path)
    assert brief(appended.changes, path) == [("/temp", "resized"), ("/time", "resized")]
    assert {f"{path}/temp", f"{path}/time"} <= {chunks.path for chunks in appended.arrays}
    assert [chunks.path for chunks in corrected.arrays] == [f"{path}/temp"]
    assert sum(change.kind == "created" for change in created.changes) == 4
    assert lab.history(path, limit=2) == [corrected, appended]
    lab.revert(appended)
    assert opened(lab.store(path)).temp[:, 0].values.tolist() == [-1, 100]


def test_a_revert_keeps_later_work_in_the_same_chunk_and_document(lab, ana, clim):
    temp = zarr.open_array(lab.store(clim), path="temp")
    with lab.transaction(clim) as store:
        zarr.open_array(store, path="temp")[4] = -1
        zarr.open_array(store, path="temp").attrs["oops"] = 1
    append(ana.store(clim), 6)
    temp.attrs["units"] = "K"
    revision = lab.revert(lab.history(clim)[2])
    assert opened(lab.store(clim)).equals(days(0, 7))
    assert "oops" not in lab.attrs(f"{clim}/temp")
    assert lab.attrs(f"{clim}/temp")["units"] == "K"
    undone = lab.history(clim)[0]
    assert (undone.revision, undone.action) == (revision, "revert")
    lab.revert(undone)
    assert temp[4, 0] == -1


def test_a_revert_names_what_stands_in_its_way(lab, ana, clim):
    append(lab.store(clim), 6)
    appended, created = lab.history(clim)
    zarr.open_array(ana.store(clim), path="temp")[6, 0] = 1
    with pytest.raises(ConflictError, match=f"temp: the shape; one side cut.*{ana.user}"):
        lab.revert(appended)
    with pytest.raises(ConflictError, match="it would be deleted"):
        lab.revert(created)
    with pytest.raises(InvalidError, match="takes an event"):
        lab.revert(appended.revision)
    for grants in ({clim: "read"}, {clim: "read", f"{clim}/temp": "write"}):
        with pytest.raises(AccessError):
            new_user(lab, grants).revert(appended)
    lab.revert(lab.history(clim)[0])
    with pytest.raises(ConflictError, match="its dimension time"):
        lab.revert(lab.history(f"{clim}/time")[0])
    lab.revert(appended)
    assert opened(lab.store(clim)).equals(days(0, 6))


def test_a_revert_undoes_a_deletion_and_moves_a_folder_back_with_its_later_edits(lab, clim):
    lab.delete(f"{clim}/x")
    lab.revert(lab.history(clim)[0])
    assert lab.trash(clim) == []
    lab.move(clim, f"{clim}-new")
    lab.attrs(f"{clim}-new")["n"] = 1
    moved = lab.history(clim)[0]
    lab.revert(moved)
    assert opened(lab.store(clim)).identical(days(0, 6).assign_attrs(n=1))
    with pytest.raises(ConflictError, match="deleted, moved or replaced"):
        lab.revert(moved)


def test_an_overwritten_dataset_is_not_mixed_into_the_new_one(lab, clim):
    days(9).to_zarr(lab.store(clim), mode="w")
    created, deleted, _ = lab.history(clim)
    with pytest.raises(ConflictError, match="created anew"):
        lab.revert(deleted)
    lab.revert(created)
    lab.revert(deleted)
    assert opened(lab.store(clim)).equals(days(0, 6))


def test_a_revert_leaves_the_groups_above_its_path_alone(lab, path):
    for month in ("jan", "feb"):
        days(0).to_zarr(lab.store(path), group=f"2026/{month}", mode="a")
    theirs = new_user(lab, {f"{path}/2026/jan": "write"})
    theirs.revert_revisions(path, 0, lab.revision())
    assert [node.name for node in lab.ls(f"{path}/2026")] == ["feb"]
    assert opened(lab.store(f"{path}/2026/feb")).equals(days(0))


def test_a_conflict_names_no_hidden_variable(lab, clim):
    append(lab.store(clim), 6)
    theirs = new_user(lab, {f"{clim}/temp": "write"})
    with pytest.raises(ConflictError) as raised:
        theirs.revert(theirs.history(clim)[0])
    assert [conflict.path for conflict in raised.value.conflicts] == [f"{clim}/temp"]
