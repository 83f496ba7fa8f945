"""What happens when linked files change, move or go, and who may link from where."""

import os
import shutil
import sqlite3

import h5py
import numpy as np
import obstore.store
import pytest
import tifffile
import xarray as xr
import zarr

import zarrbase
from tests.conftest import start_server
from tests.support.archives import assert_equals_mfdataset, linked_keys, opened, post, write_day
from tests.support.stores import files_of
from zarrbase import AccessError, CorruptionError, InvalidError, NotFoundError

VALUES = np.arange(100_000)


def write(file):
    file.parent.mkdir(exist_ok=True)
    with h5py.File(file, "w") as data:
        data["a"] = VALUES
    return file


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def own_server(request, tmp_path, database, root):
    options = ("--link-root", root)
    with start_server(request, tmp_path / "server", database, "directory", *options) as server:
        yield server


def test_only_a_change_of_content_is_an_error(tmp_path, store, http, path):
    file = write(tmp_path / "f.h5")
    zarrbase.import_data(file, store, link=True)
    array, original = zarr.open_array(store, path="a"), file.read_bytes()

    def ranged():
        return http.get(f"/zarr/{path}/a/c/0", headers={"Range": "bytes=8-8"})

    for harmless in (lambda: file.chmod(0o600), file.touch, lambda: file.write_bytes(original)):
        harmless()
        assert (ranged().content, array[-1]) == (b"\x01", 99_999)
    status = file.stat()
    for content in (original[:-9] + bytes(9), original + b"more"):
        file.write_bytes(content)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert f"{file}, which has changed" in ranged().text
        with pytest.raises(CorruptionError, match=f"{file}, which has changed"):
            array[0]


def test_without_checksums_any_change_is_an_error_until_it_is_copied(tmp_path, lab, store, path):
    file = write(tmp_path / "f.h5")
    for name in ("kept", "copied"):
        zarrbase.import_data(file, lab.store(f"{path}/{name}"), link=True, checksums=False)
    lab.materialize(f"{path}/copied")
    file.chmod(0o600)
    assert np.array_equal(zarr.open_array(store, path="copied/a")[:], VALUES)
    with pytest.raises(CorruptionError, match="has changed"):
        zarr.open_array(store, path="kept/a")[0]


@pytest.mark.databases("sqlite", "postgres")
def test_check_repoint_and_materialize_reach_tags_and_branches(own_server, own_lab, root):
    lab, file = own_lab, write(root / "old" / "f.h5")
    zarrbase.import_data(file, lab.store("d"), link=True)
    lab.tag("d", "v1")
    lab.branch("d", "side")
    zarr.open_array(lab.store("d/a"))[:] = 0

    def assert_readable():
        for options in ({"as_of": "v1"}, {"branch": "side"}):
            assert np.array_equal(zarr.open_array(lab.store("d/a", **options))[:], VALUES)
        assert lab.check().damaged == 0

    file.chmod(0o600)
    assert_readable()
    assert own_server.check().returncode == 0
    shutil.copytree(root / "old", root / "new", copy_function=shutil.copyfile)
    shutil.rmtree(root / "old")
    [problem] = lab.check().problems
    assert (problem.state, "has gone" in problem.message) == ("past", True)
    assert lab.repoint(root / "old", root).problems == [f"{root}/f.h5 is missing"]
    with pytest.raises(InvalidError, match="no linked file is under"):
        lab.repoint(root / "ol", root / "new")
    with pytest.raises(AccessError, match="not under a link root"):
        lab.repoint(root / "old", root.parent)
    assert own_server.run("repoint", root / "old", root / "new").stdout == "Repointed 1 file.\n"
    assert_readable()

    assert own_server.run("materialize", "d").stdout.startswith("Copied 1 value")
    shutil.rmtree(root / "new")
    lab.gc(retention=0)
    assert_readable()
    assert (lab.linked("d", branch="side"), lab.materialize("d").values) == ([], 0)


def test_materialize_copies_what_it_can(tmp_path, lab, store, path):
    files = [write(tmp_path / f"{name}.h5") for name in "abc"]
    zarrbase.import_data(tmp_path, store, link=True)
    files[1].unlink()
    with pytest.raises(CorruptionError, match=r"1 key could not be copied.*b\.h5"):
        lab.materialize(path)
    assert linked_keys(store) == {"b.h5/a/c/0"}
    files[2].unlink()
    assert np.array_equal(zarr.open_array(store, path="c.h5/a")[:], VALUES)


def test_gc_forgets_only_the_files_that_nothing_uses(own_server, own_lab, root, database):
    if database != "sqlite":
        pytest.skip("this ages the rows through SQLite")
    for name in ("kept", "gone"):
        zarrbase.import_data(write(root / name), own_lab.store(name), link=True)
    own_lab.purge("gone")
    rows = sqlite3.connect(own_server.folder / "data" / "catalog.sqlite", autocommit=True)
    rows.execute("UPDATE linked_files SET linked = ''")
    own_lab.gc()
    assert rows.execute("SELECT location FROM linked_files").fetchall() == [(f"{root}/kept",)]
    rows.close()


@pytest.mark.databases("sqlite", "postgres")
def test_a_writer_links_only_what_an_admin_has_allowed(own_server, own_lab, root):
    mine, other = write(root / "mine" / "f.h5"), write(root / "mine2" / "f.h5")
    (root / "mine" / "sneaky.h5").symlink_to(other)
    own_lab.create_user("ana")
    own_lab.create_team("beam")
    own_lab.add_member("beam", "ana")
    own_lab.grant("ana", "w", "write")
    ana = zarrbase.connect(own_server.url, own_lab.create_token("ana"))

    def link(file, path):
        return zarrbase.import_data(file, ana.store(path), link=True)

    with pytest.raises(AccessError, match="link-root allow"):
        link(mine, "w/in/a")
    assert own_server.run("link-root", "allow", "beam", root / "mine", "w/in").returncode == 0
    assert str(root / "mine") in own_server.run("link-root", "list").stdout
    assert ana.link_grants() == own_lab.link_grants()
    link(mine, "w/in/a")
    for file, path in [(mine, "w/in2"), (other, "w/in/b"), (root / "mine/sneaky.h5", "w/in/c")]:
        with pytest.raises(AccessError, match="may not link"):
            link(file, path)
    with pytest.raises(AccessError, match="may not link"):  # Not "has gone", which would tell.
        post(ana, "/links", files={"w/in/k": str(root / "none")})
    with pytest.raises(InvalidError, match="past the"):
        post(ana, "/links", ranges=[{"file": str(mine), "keys": {"w/in/k": [0, 10**7]}}])
    with pytest.raises(InvalidError, match="not the same for the server"):
        post(ana, "/links", ranges=[{"file": str(mine), "keys": {}, "version": "1 1"}])
    with pytest.raises(AccessError, match="not under a link root"):
        own_lab.allow_linking("ana", root.parent, "w")

    own_lab.deny_linking("beam", root / "mine", "w/in")
    with pytest.raises(NotFoundError):
        own_lab.deny_linking("beam", root / "mine", "w/in")
    with pytest.raises(AccessError):
        link(mine, "w/in/d")
    assert ana.materialize("w").values == 1


def test_the_catalogs_own_files_cannot_be_linked(lab, store, server, database):
    store.store_bytes("k", b"secret")
    [blob, *_] = (server.folder / "data" / "chunks").glob("*/*/*")
    for file in [blob, *(server.folder / "data").glob("catalog.sqlite*")]:
        with pytest.raises(AccessError, match="not under a link root"):
            post(lab, "/links", files={"k": str(file)})


def test_files_and_stores_in_a_bucket(request, tmp_path, database, s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    prefix, local = s3.new_prefix(), tmp_path / "files"
    files = [write_day(local / "0.nc", 0), write_day(local / "2.nc", 2, format="NETCDF3_CLASSIC")]
    tifffile.imwrite(local / "a.tif", np.eye(9, dtype="u1"))
    zarr.create_array(local / "s.zarr", data=np.arange(6), chunks=(2,))
    bucket = obstore.store.from_url(prefix)
    for name, data in files_of(local).items():
        bucket.put(f"in/{name}", data)
    bucket.put("in2/secret", b"secret")
    before = list(bucket.list().collect())
    with start_server(
        request, tmp_path / "s", database, "s3", "--link-root", f"{prefix}/in"
    ) as server:
        lab = zarrbase.connect(server.url, server.token)
        zarrbase.import_data(f"{prefix}/in/*.nc", lab.store("all"), link=True, concat="time")
        assert_equals_mfdataset(lab.store("all"), files)
        for name in ("2.nc", "a.tif", "s.zarr"):
            for is_first in (True, False):
                report = zarrbase.import_data(f"{prefix}/in/{name}", lab.store(name), link=True)
                assert (report.revision is not None) == is_first
            assert lab.linked(name)[0].source.startswith(f"{prefix}/in/{name}")
        xr.testing.assert_equal(opened(lab.store("2.nc")), xr.load_dataset(files[1]))
        assert zarr.open_array(lab.store("a.tif/0"))[:].trace() == 9
        for outside in ("in2/secret", "in/../in2/secret", "in/%2e%2e/in2/secret", "in//secret"):
            with pytest.raises((AccessError, InvalidError)):
                post(lab, "/links", files={"k": f"{prefix}/{outside}"})
        lab.purge("all")
        lab.gc(retention=0)
        assert (list(bucket.list().collect()), lab.check().damaged) == (before, 0)

        lab.copy("s.zarr", "own")
        lab.materialize("own")
        bucket.put("in/s.zarr/c/0", bytes(before[0]["size"]))
        with pytest.raises(CorruptionError, match=r"s\.zarr/c/0, which has changed"):
            zarr.open_array(lab.store("s.zarr"))[0]
        assert zarr.open_array(lab.store("own"))[:].tolist() == list(range(6))
