"""A branch is an ordinary Store that no one else's work shows in."""

import pickle

import dask.array as da
import httpx
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.core.sync import collect_aiterator

import zarrbase
from tests.client.branches.conftest import append, days, opened
from tests.conftest import new_user, settings_of
from tests.support.programs import Zarrbase
from zarrbase import AccessError, ConflictError, ExpiredError, InvalidError, NotFoundError
from zarrbase.catalog.maintenance import backups
from zarrbase.catalog.settings import Settings

pytestmark = pytest.mark.databases("sqlite", "postgres")


def test_a_branch_and_the_main_line_do_not_see_each_other(lab, clim):
    made = lab.branch(clim, "fix", message="March")
    side = lab.store(clim, branch="fix")
    zarr.open_array(side, path="temp")[1] = -1
    zarr.create_group(side, path="extra", attributes={"where": clim})
    lab.attrs(clim, branch="fix")["gain"] = np.float32(0.5)
    append(lab.store(clim), 6)
    assert opened(side).temp[:, 0].values.tolist() == [0, -1, 200, 300, 400, 500]
    assert opened(lab.store(clim)).identical(days(0, 7))
    assert type(lab.attrs(clim, branch="fix")["gain"]) is np.float32
    assert not lab.search(f"where = '{clim}'")
    assert "extra" not in [node.name for node in lab.ls(clim)]
    assert ("extra", "admin") in [(node.name, node.author) for node in lab.ls(clim, branch="fix")]
    assert lab.node(f"{clim}/temp", branch="fix").shape == (6, 4)
    found = lab.search("gain = 0.5 or @shape[0] = 6", under=clim, branch="fix")
    assert [node.path[len(clim) :] for node in found] == ["", "/temp", "/time"]
    assert found.facets("@kind")["@kind"].values == [("array", 2), ("group", 1)]
    assert "extra" in collect_aiterator(side.list_dir(""))
    assert lab.branches(clim) == [made] == lab.branches(f"{clim}/temp")
    assert (made.name, made.author, made.message) == ("fix", "admin", "March")
    assert all(event.action == "write" for event in lab.history(clim))


def test_a_branch_starts_from_the_past_and_has_a_history_of_its_own(lab, clim):
    lab.tag(clim, "v1")
    append(lab.store(clim), 6)
    lab.branch(clim, "old", as_of="v1")
    side = lab.store(clim, branch="old")
    zarr.open_array(side, path="temp")[0, :2] = 7
    lab.attrs(clim, branch="old")["n"] = 1
    del zarr.open_group(side)["x"]
    deleted, edited, written, began = lab.history(clim, branch="old")
    assert (deleted.action, deleted.changes[0].kind, began.action) == (
        "delete",
        "deleted",
        "branch",
    )
    assert (edited.changes[0].new, written.arrays[0].path) == (1, f"{clim}/temp")
    assert opened(lab.store(clim, branch="old", as_of=written.before)).identical(days(0, 6))
    lab.revert(deleted)
    lab.revert(written)
    assert opened(side).identical(days(0, 6).assign_attrs(n=1))
    assert xr.open_dataset(lab.store(clim), engine="zarrbase", branch="old").attrs == {"n": 1}
    assert xr.open_dataset(lab.store(clim), engine="zarrbase", as_of="v1").sizes["time"] == 6
    for version in ("v1", began.before):
        with pytest.raises(InvalidError, match=r"main line|began in"):
            lab.store(clim, branch="old", as_of=version)


def test_edits_and_transactions_on_a_branch_merge_as_on_the_main_line(lab, ana, clim):
    lab.branch(clim, "fix")
    mine, hers = (zarr.open_group(who.store(clim, branch="fix")) for who in (lab, ana))
    hers.attrs["a"] = 1
    mine.attrs["b"] = 2
    with pytest.raises(ConflictError, match=ana.user):
        mine.attrs["a"] = 3
    with lab.transaction(clim, branch="fix") as store:
        append(store, 6)
        hers.attrs["c"] = 3
        assert opened(ana.store(clim, branch="fix")).sizes["time"] == 6
    assert opened(store).equals(days(0, 7))
    with pytest.raises(ConflictError, match=ana.user), lab.transaction(clim, branch="fix") as store:  # noqa: PT012
        zarr.open_array(store, path="temp")[0] = 1
        hers["temp"][0] = 2
    zarrbase.to_zarr(days(7), lab.store(clim, branch="fix"), append_dim="time")
    assert dict(lab.attrs(clim, branch="fix")) == {"a": 1, "b": 2, "c": 3}
    assert [opened(lab.store(clim, branch=b)).sizes["time"] for b in ("fix", None)] == [8, 6]


def test_dask_writes_shards_on_a_branch_through_a_pickled_store(lab, path):
    zarr.create_array(lab.store(path), shape=(8, 8), chunks=(2, 2), shards=(4, 4), dtype="i4")
    lab.branch(path, "fill")
    side = zarr.open_array(pickle.loads(pickle.dumps(lab.store(path, branch="fill"))))
    da.store(da.arange(64, chunks=8).reshape(8, 8), side, lock=False)
    side.resize((7, 8))
    assert not zarr.open_array(lab.store(path))[:].any()
    lab.merge(path, "fill")
    assert zarr.open_array(lab.store(path))[:].ravel().tolist() == list(range(56))


def test_a_deleted_branch_raises_and_is_never_taken_for_a_new_one(lab, clim):
    lab.branch(clim, "fix")
    side = zarr.open_array(lab.store(clim, branch="fix"), path="temp")
    side[0] = 1
    with pytest.raises(ExpiredError), lab.transaction(clim, branch="fix") as store:  # noqa: PT012
        store.store_bytes("note", b"")
        lab.delete_branch(clim, "fix")
    lab.branch(clim, "fix")
    for use in (
        lambda: side[:],
        lambda: side.set_basic_selection(slice(4), 1),
        side.store.list_dir("").__anext__,
    ):
        with pytest.raises(InvalidError, match="has been deleted"):
            zarr.core.sync.sync(use())
    assert opened(lab.store(clim, branch="fix")).identical(days(0, 6))


def test_mistakes_are_named(lab, clim):
    lab.branch(clim, "fix")
    for call, error, text in [
        (lambda: lab.store(clim, branch="fxi"), InvalidError, "no branch 'fxi'"),
        (lambda: lab.store("", branch="fix"), InvalidError, "no branch 'fix' on /"),
        (lambda: lab.branch(f"{clim}/temp", "fix"), ConflictError, "already"),
        (lambda: lab.branch(f"{clim}/temp/c", "part"), InvalidError, "part of the array"),
        (lambda: lab.branch(f"{clim}/none", "new"), NotFoundError, "nothing to branch"),
        (lambda: lab.branch(clim, "12"), InvalidError, "reads as a revision"),
        (lambda: lab.branch(clim, "main"), InvalidError, "main line"),
        (lambda: lab.merge(f"{clim}/temp", "fix"), InvalidError, f"is on {clim};"),
        (lambda: lab.merge(clim, "fix", prefer="ours"), InvalidError, "'branch' or 'main'"),
        (lambda: lab.diff(clim), InvalidError, "give the version"),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_a_branch_follows_the_grants_of_its_folder_but_guests_see_none(lab, clim, http):
    made = lab.branch(clim, "fix", message="about other folders")
    reader, writer = (new_user(lab, {f"{clim}/temp": role}) for role in ("read", "write"))
    zarr.open_array(writer.store(f"{clim}/temp", branch="fix"))[0] = 5
    side = zarr.open_array(reader.store(f"{clim}/temp", branch="fix"))
    assert side[0, 0] == 5
    assert [change.path for change in reader.diff(clim, branch="fix")] == [f"{clim}/temp"]
    assert reader.branches(clim)[0].message is None
    assert reader.history(clim, branch="fix")[-1].message is None
    assert reader.diff(clim, made.base, branch="fix") == reader.diff(clim, branch="fix")
    for call in (
        lambda: side.attrs.update(n=1),
        lambda: writer.store(clim, branch="fix").load_bytes("x/c/0"),
        lambda: writer.merge(clim, "fix"),
        lambda: new_user(lab, {clim: "write"}).delete_branch(clim, "fix"),
    ):
        with pytest.raises(AccessError):
            call()
    outside = http.put(f"/zarr/{clim}-other/k", params={"branch": made.id}, content=b"x")
    assert "outside" in outside.text
    lab.grant("public", clim, "read")
    for base in (f"{lab.url}/zarr/{clim}", lab.share(clim)):
        for rest in ("@branch=fix/zarr.json", f"zarr.json?branch={made.id}"):
            assert httpx.get(f"{base}/{rest}", trust_env=False).status_code in (401, 403)
    lab.revoke("public", clim)


def test_a_branch_outlasts_gc_and_holds_only_its_own_folder(own_lab):
    lab = own_lab
    arrays = [zarr.create_array(lab.store(p), data=np.arange(4), chunks=(2,)) for p in "ab"]
    start = lab.branch("a", "fix").base
    side = zarr.open_array(lab.store("a", branch="fix"))
    side[:2] = 8
    side[:2] = 9
    for array in arrays:
        array[2:] = -1
    [hold] = lab.gc(retention=0).holds
    assert (hold.kind, hold.path, hold.name) == ("branch", "a", "fix")
    assert side[:].tolist() == [9, 9, 2, 3]
    assert lab.usage("b").history_bytes == 0
    assert [change.regions for change in lab.diff("a", branch="fix")] == [[(slice(0, 2),)]]
    lab.merge("a", "fix")
    lab.gc(retention=0)
    assert arrays[0][:].tolist() == side[:].tolist() == [9, 9, -1, -1]
    with pytest.raises(ExpiredError):
        lab.store("a", as_of=start)
    assert (lab.usage("a").history_bytes, lab.check().damaged) == (0, 0)


def test_a_purge_reaches_branches(own_server, own_lab):
    lab = own_lab
    for name in ("old", "kept"):
        lab.store("d").store_bytes(f"{name}/k", b"first")
    lab.branch("d", "above")
    lab.branch("d/old", "within")
    for name in ("above", "within"):
        lab.store("d/old", branch=name).store_bytes("k", b"the secret")
    lab.store("d", branch="above").store_bytes("only/k", b"the secret")
    lab.move("d/old", "d/new")
    lab.purge("d/new")
    lab.purge("d/only")
    assert [branch.name for branch in lab.branches()] == ["above"]
    assert collect_aiterator(lab.store("d", branch="above").list()) == ("kept/k",)
    files = (own_server.folder / "data").rglob("*")
    assert not any(b"the secret" in file.read_bytes() for file in files if file.is_file())


@pytest.mark.sampled(1)
def test_a_branch_outlasts_a_backup_and_merges_after_the_recovery(own_server, own_lab, tmp_path):
    array = zarr.create_array(own_lab.store("a"), data=np.arange(4), chunks=(2,))
    own_lab.branch("a", "fix")
    zarr.open_array(own_lab.store("a", branch="fix"))[:2] = 9
    array[2:] = -1
    own_lab.gc(retention=0)
    with settings_of(own_server).existing() as catalog:
        backups.back_up(catalog, tmp_path / "backup", 10)
    backups.recover(tmp_path / "backup", Settings(tmp_path / "new/data"))
    with Zarrbase(tmp_path / "new", token=own_server.token) as server:
        lab = zarrbase.connect(server.url, server.token)
        assert zarr.open_array(lab.store("a", branch="fix"))[:].tolist() == [9, 9, 2, 3]
        lab.merge("a", "fix")
        assert zarr.open_array(lab.store("a"))[:].tolist() == [9, 9, -1, -1]


def test_a_purge_spares_a_branchs_work_on_later_data_and_lists_its_copies(lab, path):
    def write(value, branch=None):
        zarr.open_array(lab.store(f"{path}/a", branch=branch))[0] = value

    zarr.create_array(lab.store(f"{path}/a"), data=np.arange(2))
    for name in ("later", "revived"):
        lab.branch(path, name)
    write(5, "revived")
    lab.move(f"{path}/a", f"{path}/bad")
    lab.update_branch(path, "revived", prefer="branch")
    zarr.create_array(lab.store(f"{path}/a"), data=np.arange(3))
    lab.update_branch(path, "later")
    write(7, "later")
    feed = lab.watch(path, branch="later", timeout=0)
    assert lab.purge(f"{path}/bad").copies == [f"{path}/a/@branch=revived"]
    assert zarr.open_array(lab.store(f"{path}/a", branch="later"))[:].tolist() == [7, 1, 2]
    assert [change.kind for change in feed] == ["purged"]
