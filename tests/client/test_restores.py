"""Undoing never costs someone else's work."""

import numpy as np
import pytest
import xarray as xr
import zarr

import zarrbase
from tests.conftest import new_user
from tests.support.stores import contents
from zarrbase import AccessError, ConflictError, ExpiredError, NotFoundError

pytestmark = pytest.mark.databases("sqlite", "postgres")

OLD = xr.Dataset({"a": ("x", np.arange(3))})
NEW = xr.Dataset({"b": ("x", np.arange(5))})


def opened(lab, path):
    return xr.open_zarr(lab.store(path), consolidated=False).load()


def array(lab, path, value):
    zarr.create_array(lab.store(path), data=np.full(2, value), overwrite=True)


def value_at(lab, path, **options):
    return zarr.open_array(lab.store(path, **options), mode="r")[0]


@pytest.mark.parametrize("by_moment", [False, True])
@pytest.mark.parametrize("write", [xr.Dataset.to_zarr, zarrbase.to_zarr])
def test_a_dataset_comes_back_whole_and_the_newer_one_is_trashed(lab, ana, path, write, by_moment):
    OLD.to_zarr(lab.store(path))
    as_of = lab.revision() if by_moment else None
    write(NEW, ana.store(path), mode="w")
    planned = lab.restore(path, as_of=as_of, dry_run=True)
    assert (planned, list(opened(lab, path))) == (0, ["b"])
    done = lab.restore(path, as_of=as_of)
    assert done.displaced == planned.displaced
    assert [(one.path, one.authors) for one in done.displaced] == [(path, [ana.user])]
    xr.testing.assert_identical(opened(lab, path), OLD)
    assert [(item.path, item.revision) for item in lab.trash(path)] == [(path, done)]
    ana.restore(path)
    xr.testing.assert_identical(opened(lab, path), NEW)


@pytest.mark.parametrize("is_group", [False, True])
def test_newer_datasets_beside_the_deleted_ones_stay(lab, ana, path, is_group):
    def write(who, data, name):
        data.to_zarr(
            *([who.store(path)] if is_group else [who.store(f"{path}/{name}")]),
            group=name * is_group,
        )

    write(lab, OLD, "one"), write(lab, OLD, "two")
    lab.delete(path, recursive=True)
    write(ana, NEW, "two"), write(ana, NEW, "three")
    assert [one.path for one in lab.restore(path).displaced] == [f"{path}/two"]
    assert [list(opened(lab, f"{path}/{name}")) for name in ("one", "two", "three")] == [
        ["a"],
        ["a"],
        ["b"],
    ]


def test_newer_plain_files_are_trashed_too(lab, store, path):
    store.store_bytes("notes/k", b"old")
    lab.delete(path, recursive=True)
    store.store_bytes("notes/k", b"new")
    assert [one.path for one in lab.restore(path).displaced] == [f"{path}/notes"]
    lab.restore(f"{path}/notes")
    assert contents(store) == {"notes/k": b"new"}


def test_a_changed_copy_is_not_taken_for_its_original(lab, path):
    array(lab, f"{path}/run", 1)
    lab.copy(f"{path}/run", f"{path}/fix")
    zarr.open_array(lab.store(f"{path}/fix"))[:] = 2
    lab.delete(f"{path}/run")
    lab.move(f"{path}/fix", f"{path}/run")
    assert len(lab.restore(f"{path}/run").displaced) == 1
    assert value_at(lab, f"{path}/run") == 1


def test_it_is_restored_beside_the_newer_one(lab, path, command):
    array(lab, f"{path}/run", 1), array(lab, f"{path}/run", 2)
    with pytest.raises(AccessError):
        new_user(lab, {f"{path}/run": "write"}).restore(f"{path}/run", to=f"{path}/old")
    with pytest.raises(ConflictError, match="exists"):
        lab.restore(f"{path}/run", to=path)
    assert (
        "written by admin) would go to the trash"
        in command("restore", f"{path}/run", "--dry-run")[1]
    )
    assert command("restore", f"{path}/run", "--to", f"{path}/old")[0] == 0
    assert (value_at(lab, f"{path}/run"), value_at(lab, f"{path}/old"), lab.trash(path)) == (
        2,
        1,
        [],
    )


@pytest.mark.parametrize("means", ["a tag", "a copy", "its parts", "a folder above"])
def test_what_is_restored_by_other_means_leaves_the_trash(lab, path, means):
    OLD.to_zarr(lab.store(run := f"{path}/run"))
    lab.tag(path, "v1")
    lab.attrs(run)["n"] = 1
    before = lab.revision()
    lab.delete(run, recursive=True)
    if means == "a copy":
        lab.copy(run, f"{path}/back", as_of=before), lab.move(f"{path}/back", run)
    elif means == "its parts":
        lab.restore(f"{run}/a")
    else:
        lab.restore(run if means == "a tag" else path, as_of="v1")
    assert lab.trash(path) == []
    with pytest.raises(NotFoundError, match="was undone"):
        lab.restore(run)


@pytest.mark.parametrize("how", ["overwrite", "to_zarr", "store_meta"])
def test_a_purge_of_a_mistake_spares_what_it_overwrote(own_lab, how):
    lab, group = own_lab, {"zarr_format": 3, "node_type": "group", "attributes": {"n": 1}}
    if how == "store_meta":
        lab.store("run").store_meta("zarr.json", group)
    else:
        array(lab, "run", 1) if how == "overwrite" else zarrbase.to_zarr(OLD, lab.store("run"))
    original, before = contents(lab.store("run")), lab.revision()
    if how == "store_meta":
        lab.store("run").store_meta("zarr.json", group | {"other": {"must_understand": False}})
    elif how == "overwrite":
        array(lab, "run", 2)
    else:
        zarrbase.to_zarr(NEW, lab.store("run"), mode="w")
    lab.attrs("run")["bad"] = True
    mistaken = lab.revision()
    lab.move("run", "junk")
    lab.purge("junk")
    with pytest.raises(ExpiredError, match="purged"):
        lab.store("run", as_of=mistaken)
    lab.restore("run", as_of=before if how == "store_meta" else None)
    assert (contents(lab.store("run")), lab.check().damaged) == (original, 0)


def test_a_purge_follows_a_node_through_the_trash(own_lab):
    array(lab := own_lab, "run", 1)
    secret = lab.revision()
    array(lab, "run", 2)
    other = lab.revision()
    lab.restore("run")
    lab.move("run", "junk")
    lab.purge("junk")
    with pytest.raises(ExpiredError, match="purged"):
        value_at(lab, "run", as_of=secret)
    assert value_at(lab, "run", as_of=other) == 2
    lab.restore("run")
    assert value_at(lab, "run") == 2


@pytest.mark.parametrize("version", [3, 2])
@pytest.mark.parametrize("restored", ["/a", ""])
def test_a_variable_does_not_come_back_with_other_sizes_than_its_dataset(
    lab, ana, path, version, restored
):
    OLD.assign(b=OLD.a).to_zarr(lab.store(path), zarr_format=version)
    lab.delete(path, recursive=True)
    lab.restore(f"{path}/b")
    NEW.to_zarr(ana.store(path), append_dim="x", consolidated=False)
    with pytest.raises(ConflictError, match="dimension 'x'"):
        lab.restore(path + restored)
    assert opened(lab, path).sizes == {"x": 8}


def test_an_overwrite_in_a_transaction_is_one_deletion(lab, store, path):
    for number in range(4):
        zarrbase.to_zarr(OLD.assign(b=OLD.a, c=OLD.a), store, mode="w")
        assert [item.path for item in lab.trash(path)] == [path] * number


def test_what_was_restored_from_elsewhere_is_not_taken_for_a_copy_of_it(lab, path):
    array(lab, a := f"{path}/a", 1)
    lab.copy(a, b := f"{path}/b")
    zarr.open_array(lab.store(b))[:] = 7
    lab.delete(b), lab.delete(a), lab.restore(a, to=b)
    assert (len(lab.restore(b).displaced), value_at(lab, b)) == (1, 7)
