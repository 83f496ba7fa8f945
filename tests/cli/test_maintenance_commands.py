import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import settings_of, start_server
from tests.support.programs import Zarrbase


def upkeep(server, *arguments):
    return server.run(*arguments, "--data", "data", *server.arguments)


def fill(lab):
    array = zarr.create_array(lab.store("xrd/a"), data=np.arange(90_000), chunks=(30_000,))
    lab.attrs("xrd/a").update(gain=np.float32(0.1), odd="\x00é")
    lab.tag("xrd", "v1")
    array[:] = 5
    lab.copy("xrd", "gone")
    lab.delete("gone", recursive=True)
    return lab.history(), lab.tags(), lab.trash()


def assert_whole(lab, expected):
    assert (lab.history(), lab.tags(), lab.trash()) == expected
    assert zarr.open_array(lab.store("xrd/a", as_of="v1"))[-1] == 89_999
    assert [node.attrs["odd"] for node in lab.search("gain = 0.1")] == ["\x00é"]
    assert lab.restore("gone") > expected[0][0].revision
    assert (zarr.open_array(lab.store("gone/a"))[-1], lab.check().damaged) == (5, 0)


@pytest.mark.parametrize(("chunks", "target"), [("directory", "postgres"), ("s3", "sqlite")])
@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.sampled(1)
def test_a_backup_is_recovered_whole_into_either_database(
    request, tmp_path, database, chunks, target, s3
):
    with start_server(request, tmp_path / "old", database, chunks) as old:
        expected = fill(zarrbase.connect(old.url, old.token))
        assert upkeep(old, "backup", tmp_path / "backup").returncode == 0
    place = ["--chunks", s3.new_prefix()] if chunks == "directory" else []
    if target == "postgres":
        place += ["--database", request.getfixturevalue("postgres").new_database()]
    old.environment |= s3.environment
    options = ["--data", tmp_path / "new" / "data", *place]
    assert old.run("recover", tmp_path / "backup", *options).returncode == 0
    assert "holds a catalog" in old.run("recover", tmp_path / "backup", *options).stderr
    with Zarrbase(tmp_path / "new", *place, token=None, **s3.environment) as new:
        assert_whole(zarrbase.connect(new.url, old.token), expected)


def test_a_lab_moves_from_sqlite_to_postgres_with_its_chunks_in_place(tmp_path, postgres):
    place = ["--database", postgres.new_database()]
    with Zarrbase(tmp_path) as old:
        expected = fill(zarrbase.connect(old.url, old.token))
        assert "stop its server" in old.run("recover", "data", "--data", "data", *place).stderr
    assert "0 bytes of chunks" in old.run("recover", "data", "--data", "data", *place).stdout
    assert "has moved to postgresql" in upkeep(old, "gc").stderr
    with Zarrbase(tmp_path, *place, token=None) as new:
        assert_whole(zarrbase.connect(new.url, old.token), expected)
        assert "xrd" in new.run("ls").stdout


def test_a_backup_of_a_busy_catalog_is_of_one_moment_and_is_kept_up_to_date(
    own_server, own_lab, tmp_path
):
    stop, backup = threading.Event(), tmp_path / "backup" / "data"

    def write():
        for turn in range(10**9):
            with own_lab.transaction("t") as store:
                zarr.create_array(store, data=np.full(20, turn + 1), chunks=(1,), overwrite=True)
            own_lab.gc(retention=0)
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            assert [upkeep(own_server, "backup", backup).returncode for _ in range(2)] == [0, 0]
        finally:
            stop.set()
        writer.result()
    with Zarrbase(backup.parent, token=None) as served:
        lab = zarrbase.connect(served.url, own_server.token)
        [turn] = set(zarr.open_array(lab.store("t"))[:])
        assert (turn > 0, lab.check().damaged) == (True, 0)
        assert "in use" in upkeep(own_server, "backup", backup).stderr
        lab.store().store_bytes("precious", b"")
    assert "has been written to" in upkeep(own_server, "backup", backup).stderr


def test_a_second_backup_copies_only_what_is_new(own_server, own_lab, tmp_path):
    own_lab.store().store_bytes("old", bytes(5_000_000))
    assert "5.0 MB" in upkeep(own_server, "backup", tmp_path / "b").stdout
    own_lab.store().store_bytes("new", bytes(300))
    assert " 300 bytes" in upkeep(own_server, "backup", tmp_path / "b").stdout
    assert own_server.run("check", "--data", tmp_path / "b").returncode == 0
    assert "is not a backup" in upkeep(own_server, "backup", "data").stderr


def test_check_and_backup_fail_on_damage_and_gc_reports(own_server, own_lab, tmp_path):
    for data in (b"1" * 9000, b"2"):
        own_lab.store().store_bytes("k", data)
    assert "All 2 versions" in upkeep(own_server, "check").stdout
    for extra in (["--dry-run"], []):
        assert (
            "old versions dropped        1"
            in upkeep(own_server, "gc", "--retention", "0", *extra).stdout
        )
    [blob] = (own_server.folder / "data" / "chunks").glob("*/*/*")
    blob.write_bytes(b"3")
    for command in (["check"], ["backup", tmp_path / "b"], ["backup", tmp_path / "b"]):
        done = upkeep(own_server, *command)
        assert (done.returncode, "k is damaged" in done.stdout) == (1, True)


def test_a_backup_never_gives_way_to_a_damaged_or_an_older_catalog(own_server, own_lab, tmp_path):
    own_lab.store().store_bytes("first", b"only copy")
    assert upkeep(own_server, "backup", tmp_path / "b").returncode == 0
    assert own_server.run("recover", tmp_path / "b", "--data", "drill").returncode == 0
    assert "another copy" in own_server.run("backup", tmp_path / "b", "--data", "drill").stderr
    own_lab.store().store_bytes("second", b"in the same blob, if it is young")
    for blob in (own_server.folder / "data" / "chunks").glob("*/*/*"):
        blob.unlink()
    assert "the earlier backup is kept" in upkeep(own_server, "backup", tmp_path / "b").stderr
    assert "All 1 versions" in own_server.run("check", "--data", tmp_path / "b").stdout


def test_a_backup_that_cannot_be_written_is_checked_and_one_that_is_cut_short_fails(
    own_server, own_lab, tmp_path, command, monkeypatch
):
    own_lab.store().store_bytes("k", b"v")
    backup = tmp_path / "b é"
    assert upkeep(own_server, "backup", backup).returncode == 0
    with monkeypatch.context() as patch:
        patch.setattr("os.access", lambda *asked: asked != (backup, os.W_OK))  # Root may write.
        before = sorted(backup.iterdir())
        assert command("check", "--data", backup)[0] == 0
        assert command("recover", backup, "--data", tmp_path / "new")[0] == 0
        assert sorted(backup.iterdir()) == before
    (file := backup / "catalog.sqlite").write_bytes(file.read_bytes()[:9000])
    code, _, errors = command("check", "--data", backup)
    assert (code, "is damaged" in errors) == (1, True)


@pytest.mark.parametrize("name", ["gc", "check"])
def test_a_mistyped_folder_is_no_empty_catalog(command, tmp_path, name):
    code, _, errors = command(name, "--data", tmp_path / "typo")
    assert (code, "there is no catalog" in errors, (tmp_path / "typo").exists()) == (1, True, False)


def test_a_mistake_is_found_and_undone(command, lab, path):
    zarr.create_array(lab.store(f"{path}/a"), data=np.arange(4), chunks=(2,))
    lab.attrs(f"{path}/a")["gain\x1b"] = np.float32(0.5)
    assert command("tag", path, "v1", "-m", "cited")[0] == 0
    lab.attrs(f"{path}/a")["gain\x1b"] = "high"
    log = command("log", path)[1]
    assert f'{path}/a: gain\\x1b: 0.5 (float32) -> "high"' in log
    assert f"{path}/a: chunks: 2 written" in log
    assert '"value": 0.5' in command("attrs", "get", f"{path}/a", "gain\x1b", "--as-of", "v1")[1]
    assert "cited" in command("tags", path)[1]
    assert "1 child" in command("delete", path)[2]
    assert f"zarrbase restore {path}" in command("delete", path, "-r")[1]
    assert path in command("trash")[1]
    assert f"{path}/a/c/1" in command("key", "list", path, "--as-of", "v1")[1]
    assert "0.5" in command("key", "get", f"{path}/a/zarr.json", "--as-of", "v1")[1]
    steps = [
        ("restore", path),
        ("move", f"{path}/a", f"{path}/b"),
        ("copy", f"{path}/a", f"{path}/c", "--as-of", "v1"),
    ]
    assert [command(*step)[0] for step in steps] == [0, 0, 0]
    assert [lab.attrs(f"{path}/{name}")["gain\x1b"] for name in "bc"] == ["high", 0.5]
    assert f"move {path}/a to {path}/b" in command("log", path, "-n", "2")[1]
    assert "kept by the tag" in command("purge", path, "--yes")[2]
    assert [command("untag", path, "v1")[0], command("purge", path, "--dry-run")[0]] == [0, 0]
    assert lab.usage(path).keys == 6
    assert (command("purge", path, "--yes")[0], lab.usage(path).keys) == (0, 0)


def test_a_recovered_catalog_uses_no_revision_number_again(
    request, own_server, own_lab, tmp_path, database
):
    own_lab.store().store_bytes("k", b"backed up")
    kept = own_lab.revision()
    assert (
        own_server.run("backup", tmp_path / "b", "--data", "data", *own_server.arguments).returncode
        == 0
    )
    own_lab.store().store_bytes("k", b"lost")
    lost = [own_lab.revision()]
    for name in ("first", "second"):
        places = (
            ["--database", request.getfixturevalue("postgres").new_database()]
            if database == "postgres"
            else []
        )
        assert (
            own_server.run(
                "recover", tmp_path / "b", "--data", tmp_path / name / "data", *places
            ).returncode
            == 0
        )
        with Zarrbase(tmp_path / name, *places, token=own_server.token) as server:
            lab = zarrbase.connect(server.url, server.token)
            assert lab.revision() == kept
            lab.store().store_bytes("k", b"other data")
            for revision in lost:
                with pytest.raises(zarrbase.ExpiredError, match="later than the backup"):
                    lab.store(as_of=revision)
            for revision in (kept, lab.history()[0].before):
                assert lab.store(as_of=revision).load_bytes("k") == b"backed up"
            lost.append(lab.revision())


def test_check_compares_a_documents_size(own_server, own_lab):
    zarr.create_group(own_lab.store("g"))
    with closing(settings_of(own_server).open()) as catalog, catalog.database.setup() as connection:
        connection.exec_driver_sql("UPDATE entries SET size = size + 1")
    assert [damage.key for damage in own_lab.check().problems] == ["g/zarr.json"]
