import os
import shutil

import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import start_server
from tests.support.stores import contents, files_of, write_v2
from zarrbase import AccessError, ConflictError, CorruptionError


@pytest.fixture(params=[3, 2], ids=["v3", "v2"])
def source(request, tmp_path):
    root = zarr.create_group(tmp_path / "s.zarr", zarr_format=request.param)
    attributes = {"same": 0, "theirs": 0, "ours": 0, "both": 0, "dropped": 0}
    root.create_array(
        "a", data=np.arange(1, 7), chunks=(2,), compressors=None, attributes=attributes
    )
    root.create_array("old", data=np.ones(2))
    return tmp_path / "s.zarr"


def test_nothing_is_copied_and_the_source_is_never_touched(request, source, tmp_path, database):
    before = files_of(source)
    with start_server(
        request, tmp_path / "server", database, "directory", "--link-root", source
    ) as server:
        lab = zarrbase.connect(server.url, server.token)
        zarrbase.import_data(source, lab.store("s"), link=True)
        assert contents(lab.store("s")) == before
        assert not list((server.folder / "data" / "chunks").glob("*/*/*"))
        lab.copy("s", "t")
        zarr.open_array(lab.store("s/a"))[:3] = -1
        assert zarr.open_array(lab.store("s/a"))[:].tolist() == [-1, -1, -1, 4, 5, 6]
        lab.purge("s")
        lab.gc(retention=0)
        assert (contents(lab.store("t")), lab.check().damaged) == (before, 0)
        assert (
            server.run("backup", tmp_path / "b", "--data", "data", *server.arguments[2:]).returncode
            == 0
        )
        assert files_of(source) == before
        shutil.rmtree(source / "old")
        assert [problem.key[:6] for problem in lab.check().problems] == ["t/old/"]


@pytest.mark.parametrize(
    "fate", ["edited", "edited with its time kept", "removed", "swapped for a symlink"]
)
def test_a_file_that_changed_is_an_error(tmp_path, store, http, path, fate):
    chunk = write_v2(tmp_path / "s", np.arange(100_000)) / "0"
    zarrbase.import_data(tmp_path / "s", store, link=True)
    assert http.get(f"/zarr/{path}/0", headers={"Range": "bytes=8-8"}).content == b"\x01"
    status = chunk.stat()
    if fate.startswith("edited"):
        chunk.write_bytes(bytes(status.st_size))
        if "kept" in fate:
            os.utime(chunk, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:
        chunk.rename(tmp_path / "elsewhere")
        if "symlink" in fate:
            chunk.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(CorruptionError, match=f"{path}/0 is linked to {chunk}"):
        zarr.open_array(store)[1]


def test_linking_again_picks_up_changes_and_keeps_peoples_work(source, store, lab, path):
    zarrbase.import_data(source, lab.store(f"{path}-first"), link=True)
    lab.move(f"{path}-first", path)
    lab.attrs(f"{path}/a").update(added=np.float32(0.1), ours=1, both=1)
    zarr.open_array(store, path="a")[4:] = 9
    zarr.open_group(store).create_array("derived", data=np.ones(2))
    root = zarr.open_group(source)
    root["a"].attrs.update(theirs=2, both=2)
    del root["a"].attrs["dropped"], root["old"]
    root["a"].append(np.array([7, 8]))
    root["a"][:4] = [0, 0, 5, 5]
    notes = zarrbase.import_data(source, store, link=True).notes
    assert zarr.open_array(store, path="a")[:].tolist() == [0, 0, 5, 5, 9, 9, 7, 8]
    found = lab.attrs(f"{path}/a").asdict()
    assert found == {"same": 0, "theirs": 2, "ours": 1, "both": 1, "added": np.float32(0.1)}
    assert (found["added"].dtype, len(notes)) == ("f4", 2)
    assert sorted(zarr.open_group(store)) == ["a", "derived"]
    before = lab.history(path)
    assert zarrbase.import_data(source, store, link=True).revision is None
    assert lab.history(path) == before
    root.create_array("a", data=np.ones(8, "f4"), chunks=(2,), overwrite=True)
    with pytest.raises(ConflictError, match="differs"):
        zarrbase.import_data(source, store, link=True)


def test_another_store_does_not_replace_a_linked_one(source, store, tmp_path):
    zarrbase.import_data(source, store, link=True)
    other = shutil.copytree(source, tmp_path / "other")
    with pytest.raises(ConflictError):
        zarrbase.import_data(other, store, link=True)
    shutil.rmtree(source)
    zarrbase.import_data(other, store, link=True)
    assert contents(store) == files_of(other)


def test_only_files_under_a_root_can_be_linked(request, tmp_path, database):
    root, secret = tmp_path / "root", tmp_path / "root2" / "secret"
    write_v2(root / "s", np.arange(2))
    write_v2(secret, np.arange(2))
    (root / "folder").symlink_to(secret)
    (root / "file").symlink_to(secret / "0")
    (root / "inner").symlink_to(root / "s" / "0")
    with start_server(
        request, tmp_path / "server", database, "directory", "--link-root", root
    ) as server:
        lab = zarrbase.connect(server.url, server.token)

        def link(file):
            return zarrbase.client.transport.event_loops.run(
                zarrbase.client.transport.http.post(lab.endpoint, "/links", files={"k": str(file)})
            )

        for file in (
            secret / "0",
            root / "../root2/secret/0",
            root / "folder/0",
            root / "file",
            root / "..",
        ):
            with pytest.raises(AccessError, match="not under a link root"):
                link(file)
        for file in ("s/0", root / "s", root / "none", f"{root}/a\x00"):
            with pytest.raises(zarrbase.InvalidError):
                link(file)
        link(root / "inner")
        assert lab.store().load_bytes("k") == (root / "s" / "0").read_bytes()
        server.stop()
        server.arguments = server.arguments[2:]
        server.start()
        for refused in (
            lambda: lab.store().load_bytes("k"),
            lambda: zarrbase.import_data(root / "s", lab.store("s"), link=True),
        ):
            with pytest.raises(AccessError, match="--link-root"):
                refused()


def test_linking_again_keeps_an_append_and_cleared_chunks(source, store):
    zarrbase.import_data(source, store, link=True)
    array = zarr.open_array(store, path="a")
    array.append(np.array([8, 9]))
    array[:2] = 0
    zarr.open_array(source / "a")[2:4] = 7
    zarrbase.import_data(source, store, link=True)
    assert zarrbase.import_data(source, store, link=True).revision is None
    assert zarr.open_array(store, path="a")[:].tolist() == [0, 0, 7, 7, 5, 6, 8, 9]
    zarr.open_array(source / "a").resize(7)
    with pytest.raises(ConflictError, match="resized both"):
        zarrbase.import_data(source, store, link=True)


@pytest.mark.parametrize("source", [2], indirect=True)
@pytest.mark.parametrize("is_migrated", [False, True])
def test_attributes_are_kept_when_a_link_becomes_v3(source, store, lab, path, is_migrated):
    zarrbase.import_data(source, store, link=True)
    if is_migrated:
        zarrbase.migrate(store)
        with pytest.raises(ConflictError, match="--to-v3"):
            zarrbase.import_data(source, store, link=True)
    lab.attrs(f"{path}/a")["mine"] = np.int8(5)
    zarr.open_array(source / "a").attrs["theirs"] = 2
    zarrbase.import_data(source, store, link=True, to_v3=True)
    found = lab.node(f"{path}/a")
    assert (found.format, found.attrs["mine"].dtype, found.attrs["theirs"]) == (3, "i1", 2)
    assert zarr.open_array(store, path="a")[:].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_node_that_is_unreadable_or_edited_is_not_removed(source, store, lab, path):
    zarrbase.import_data(source, store, link=True)
    lab.attrs(f"{path}/old")["mine"] = 5
    before = contents(store)
    for name in {"zarr.json", ".zarray"} & set(os.listdir(source / "old")):  # noqa: PTH208
        (source / "old" / name).write_text("{")
    with pytest.raises(zarrbase.IncompleteError):
        zarrbase.import_data(source, store, link=True)
    assert contents(store) == before
    shutil.rmtree(source / "old")
    with pytest.raises(ConflictError, match="old has gone from the source"):
        zarrbase.import_data(source, store, link=True)
