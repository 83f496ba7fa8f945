"""What a release has stored opens whole in this one, and takes new writes."""

import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psycopg
import pytest
import xxhash
import zarr

import zarrbase
from tests.support.programs import Zarrbase
from tests.support.values import assert_same
from tests.upgrade.sample import ATTRIBUTES, IMAGE, NAMES, TOKEN
from zarrbase.catalog.maintenance import backups, integrity
from zarrbase.catalog.settings import Settings

pytestmark = pytest.mark.databases("sqlite", "postgres")

HERE = Path(__file__).parent
RELEASES = sorted(file.name.partition("-")[0] for file in HERE.glob("*-sqlite.tar.xz"))


def test_this_release_has_its_fixture():
    assert version("zarrbase") in RELEASES


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    ("made_on", "database"), [("sqlite",) * 2, ("postgres",) * 2, ("sqlite", "postgres")]
)
def test_a_released_catalog_opens_whole(request, tmp_path, release, made_on, database):
    with tarfile.open(HERE / f"{release}-{made_on}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    data, arguments = tmp_path / "data", []
    if database == "postgres":
        arguments = ["--database", url := request.getfixturevalue("postgres").new_database()]
    if made_on == "postgres":
        with psycopg.connect(url) as connection:
            connection.execute((data / "catalog.sql").read_text())
        arguments.append("--take-over")
    elif database == "postgres":
        backups.recover(data, Settings(data, url))

    with Zarrbase(tmp_path, *arguments, token=TOKEN) as server:
        lab = zarrbase.connect(server.url, TOKEN)
        check_the_present(lab)
        check_the_past(lab)
        check_the_new_search_fields(lab)
        check_people(lab, *(data / "secrets").read_text().split())
        check_writing(lab)
        assert server.check().returncode == 0


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_catalog_is_checked_and_recovered_as_it_is(tmp_path, release):
    with tarfile.open(HERE / f"{release}-sqlite.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    old = Settings(tmp_path / "old/data")
    with old.existing(may_be_older=True) as catalog:
        assert integrity.check(catalog, 0).damaged == 0
    before = old.embedded.read_bytes()
    backups.recover(old.data, Settings(tmp_path / "data"))
    assert old.embedded.read_bytes() == before
    with Zarrbase(tmp_path, token=TOKEN) as server:
        check_the_present(lab := zarrbase.connect(server.url, TOKEN))
        check_the_past(lab)


@pytest.mark.sampled(1)
def test_an_upgrade_that_is_killed_at_any_statement_can_be_run_again(
    request, tmp_path, database, size
):
    with tarfile.open(HERE / f"0.1.0-{database}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    data, arguments = tmp_path / "data", []
    if database == "postgres":
        arguments = [
            "--take-over",
            "--database",
            request.getfixturevalue("postgres").new_database(),
        ]
        with psycopg.connect(arguments[-1]) as connection:
            connection.execute((data / "catalog.sql").read_text())
    program = [sys.executable, HERE / "cut_short.py", data, str(size(23, 1)), *arguments[2:]]
    assert int(subprocess.check_output(program)) > 3
    with Zarrbase(tmp_path, *arguments, token=TOKEN) as server:
        check_the_present(lab := zarrbase.connect(server.url, TOKEN))
        check_the_past(lab)


def test_a_file_that_format_1_linked_is_still_read(request, tmp_path, database):
    with tarfile.open(HERE / f"0.1.0-{database}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "root").mkdir()
    (file := tmp_path / "root" / "0").write_bytes(b"linked")
    status, arguments = file.stat(), ["--link-root", tmp_path]
    stamped = f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    checksum = int.from_bytes(xxhash.xxh3_64_digest(stamped.encode()), signed=True)
    row = "INSERT INTO entries (key, revision, size, checksum, blob, blob_offset) VALUES "
    row += f"('linked/0', 1, 6, {checksum}, '{file}', 0)"
    if database == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        arguments += ["--database", url, "--take-over"]
        with psycopg.connect(url) as connection:
            connection.execute((tmp_path / "data/catalog.sql").read_text())
            connection.execute(row.replace("entries", "public.entries"))
    else:
        with closing(sqlite3.connect(tmp_path / "data/catalog.sqlite", autocommit=True)) as rows:
            rows.execute(row)
    with Zarrbase(tmp_path, *arguments, token=TOKEN) as server:
        lab = zarrbase.connect(server.url, TOKEN)
        assert lab.store().load_bytes("linked/0") == b"linked"
        moved = file.parent.rename(tmp_path / "moved")
        assert lab.repoint(file.parent, moved).files == 1
        lab.copy("linked", "copied")
        lab.materialize("copied")
        (moved / "0").write_bytes(b"LINKED")
        assert lab.store().load_bytes("copied/0") == b"linked"
        assert [problem.key for problem in lab.check().problems] == ["linked/0"]


def test_the_first_client_is_told_to_upgrade_where_it_would_fail(http):
    agent = {"user-agent": "Python/3.12 aiohttp/3.13.0"}
    assert http.get("/api/v1/history", headers=agent).status_code == 200
    del http.headers["accept-encoding"]
    for method, route in (("GET", "history"), ("POST", "restore")):
        reply = http.request(method, f"/api/v1/{route}", headers=agent, json={"path": "none"})
        assert "upgrade zarrbase" in reply.text


def check_the_new_search_fields(lab):
    lab.wait_for_index()
    for query in ("@shape[-1] = 6 and @nbytes > 0 and text('xrd')", "@values = 100"):
        assert "xrd/run1/counts" in [node.path for node in lab.search(query)]
    assert lab.search("exists(@modified)").count() == lab.search().count()


def check_the_present(lab):
    run = zarr.open_group(lab.store("xrd/run1"), mode="r")
    assert run["counts"][:].tolist() == [100, 1, 2, 3, 4, 5]
    assert np.array_equal(run["image"][:], IMAGE)
    assert run["image"][199, 199] == IMAGE[199, 199]
    assert np.array_equal(run["names"][:], NAMES)
    assert_same(lab.attrs("xrd/run1").asdict(), ATTRIBUTES | {"gain": np.float32(0.2)})
    assert_same(lab.attrs("old/v2")["scale"], np.int8(3))
    assert zarrbase.json_values(zarr.open_array(lab.store("log")))[:].tolist() == [
        {"ok": True},
        None,
    ]
    query = "gain = 0.2 and taken > 2026-03-01 and sample.element = 'Ni' and text('angstrom')"
    assert [node.path for node in lab.search(query)] == ["xrd/run1"]
    assert lab.search().count() == 7


def check_the_past(lab):
    assert_same(lab.attrs("xrd/run1", as_of="paper-v1").asdict(), ATTRIBUTES)
    assert zarr.open_array(lab.store("xrd/run1/counts", as_of="paper-v1"), mode="r")[0] == 0
    assert [tag.message for tag in lab.tags()] == ["As submitted"]
    assert lab.history("xrd")[-1].message == "First run"
    assert lab.history("old/v2")[0].source == "incoming"
    assert [deletion.path for deletion in lab.trash()] == ["scratch"]
    with pytest.raises(zarrbase.ExpiredError, match="purged"):
        lab.store("secret", as_of=lab.history("secret")[0].before)


def check_people(lab, token, link):
    assert zarrbase.connect(lab.url, token).whoami().roles == {"old": "read", "xrd": "write"}
    assert zarr.open_array(f"{lab.url}/share/{link}/counts", mode="r")[0] == 100
    public = zarrbase.Store(lab.url, "old/v2", token="")
    assert zarr.open_array(public, mode="r")[:].tolist() == [0, 1, 2]


def check_writing(lab):
    latest = lab.revision()
    assert lab.restore("scratch") == latest + 1
    lab.create_user("ben")
    zarr.open_array(lab.store("scratch/counts")).append(np.array([6]))
    assert not lab.gc(retention="0").problems
    assert zarr.open_array(lab.store("scratch/counts"))[:].tolist() == [100, 1, 2, 3, 4, 5, 6]
    assert_same(lab.attrs("xrd/run1", as_of="paper-v1").asdict(), ATTRIBUTES)
