"""Damage gives an error that names the key: never other values, and never fill values."""

import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import obstore.store
import psycopg
import pytest
import zarr

import zarrbase
from tests.conftest import settings_of, start_server
from tests.support.programs import Zarrbase
from zarrbase.catalog import lifecycle
from zarrbase.catalog.maintenance import expiry
from zarrbase.catalog.settings import Settings


def files_of(server, request):
    if server.chunks_url is None:
        return obstore.store.LocalStore(server.folder / "data" / "chunks")
    given = request.getfixturevalue("s3").environment
    config = {name.lower(): value for name, value in given.items() if name != "AWS_ALLOW_HTTP"}
    return obstore.store.from_url(
        server.chunks_url, config=config, client_options={"allow_http": True}
    )


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize(("database", "chunks"), [("sqlite", "directory"), ("postgres", "s3")])
@pytest.mark.sampled(1)
def test_any_flipped_byte_or_missing_blob_is_named(request, tmp_path, database, chunks, size):
    layouts = {
        "small": {"chunks": (20_000,)},
        "large": {"chunks": (300_000,)},
        "shards": {"chunks": (10_000,), "shards": (150_000,)},
    }
    values, chance = np.arange(1, 300_001), random.Random(0)
    with start_server(request, tmp_path, database, chunks) as server:
        root = zarr.create_group(zarrbase.Store(server.url, token=server.token))
        for name, layout in layouts.items():
            root.create_array(name, data=values, compressors=None, **layout)
        arrays, files = dict(root.arrays()), files_of(server, request)
        blobs = [item["path"] for item in files.list().collect() if "/" in item["path"]]

        def failures():
            for name, array in arrays.items():
                for part in (slice(None), slice(start := chance.randrange(290_000), start + 9000)):
                    try:
                        assert np.array_equal(array[part], values[part])
                    except zarrbase.CorruptionError as error:
                        yield name, str(error)

        found = 0
        for _ in range(size(10, 300)):
            sound = bytes(files.get(blob := chance.choice(blobs)).bytes())
            flipped = bytearray(sound)
            flipped[chance.randrange(len(sound))] ^= 1 << chance.randrange(8)
            damaged = chance.choice([flipped, flipped, sound[: chance.randrange(len(sound))], None])
            files.delete(blob) if damaged is None else files.put(blob, bytes(damaged))
            named = list(failures())
            assert all(message.startswith(f"{name}/c/") for name, message in named)
            # A flip may fall between two values.
            assert bool(zarrbase.Catalog(root.store.endpoint).check().damaged) == bool(named)
            found += bool(named)
            files.put(blob, sound)
        print(f"{found} of {size(10, 300)} damaged a value.")
        assert found > size(10, 300) * 0.9
        assert server.check().returncode == 0


def test_damage_within_a_shard_is_the_same_error(own_server, own_lab):
    data, layout = np.arange(150_000), {"chunks": (10_000,), "shards": (150_000,)}
    array = zarr.create_array(own_lab.store("a"), data=data, compressors=None, **layout)
    [blob] = (own_server.folder / "data" / "chunks").glob("*/*/*")
    blob.write_bytes(blob.read_bytes().replace(data[500:502].tobytes(), bytes(16)))
    with pytest.raises(zarrbase.CorruptionError, match=r"^a/c/0 is damaged"):
        array[:15_000]


def test_a_damaged_document_is_named_and_can_be_restored(own_server, own_lab):
    root = zarr.create_group(own_lab.store("lab"))
    for name in ("sound", "scan"):
        root.create_array(name, data=np.arange(4), attributes={"scale": 1})
    before, own_lab.attrs("lab/scan")["scale"] = own_lab.revision(), 125
    with closing(settings_of(own_server).open()) as catalog, catalog.database.setup() as sql:
        sql.exec_driver_sql("UPDATE entries SET text = replace(text, ':125', ':124')")

    for read in (
        lambda: zarr.open_array(own_lab.store("lab/scan")),
        lambda: zarr.open_group(own_lab.store("lab"), mode="r")["scan"],
        lambda: own_lab.attrs("lab/scan")["scale"],
        lambda: own_lab.attrs("lab/scan").update(other=1),
        lambda: own_lab.store().load_meta("lab/scan/zarr.json"),
        lambda: own_lab.store().load_meta_many(["lab/scan/zarr.json"]),
        lambda: own_lab.copy("lab/scan", "copy"),
    ):
        with pytest.raises(zarrbase.CorruptionError, match=r"lab/scan/zarr\.json is damaged"):
            read()
    assert zarr.open_group(own_lab.store("lab"), mode="r")["sound"][3] == 3
    assert "lab/scan/zarr.json is damaged" in own_server.check().stdout
    assert own_lab.history("lab/scan")

    own_lab.restore("lab/scan", as_of=before)
    assert [node.name for node in own_lab.search("scale = 1")] == ["scan", "sound"]
    assert not own_lab.search("scale = 125")
    own_lab.gc(retention="0")
    assert own_server.check().returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"annealed", b"anne\xffled", "run/zarr.json is damaged"), (b"run/c", b"rum/c", "database")],
)
def test_check_finds_a_flipped_byte_in_the_sqlite_file(tmp_path, old, new, message):
    with Zarrbase(tmp_path) as server:
        store = zarrbase.Store(server.url, "run", token=server.token)
        zarr.create_array(store, data=np.arange(4), attributes={"state": "annealed"})
    file = tmp_path / "data" / "catalog.sqlite"
    with closing(sqlite3.connect(file)) as sql:
        [(page,)] = sql.execute("SELECT rootpage FROM sqlite_master WHERE name = 'entries'")
    data, start = file.read_bytes(), (page - 1) * 4096
    file.write_bytes(data[:start] + data[start:].replace(old, new, 1))
    checked = server.check()
    assert checked.returncode == 1
    assert message in checked.stdout + checked.stderr


def test_a_copy_of_the_database_cannot_take_the_chunks(request, own_server, own_lab, tmp_path):
    own_lab.store().store_bytes("k", b"kept")
    own_server.stop()
    original = settings_of(own_server)
    if original.database:
        name = original.database.rpartition("/")[2]
        url = request.getfixturevalue("postgres").new_database(template=name)
    else:
        url = f"sqlite:///{shutil.copy(original.embedded, tmp_path / 'copy.sqlite')}"

    for command in (["serve", "--port", 0], ["gc"]):
        refused = own_server.run(*command, "--data", "data", "--database", url)
        assert (refused.returncode, "--take-over" in refused.stderr) == (1, True)

    arguments = ["--database", url, "--take-over"]
    with Zarrbase(own_server.folder, *arguments, token=own_server.token) as heir:
        assert zarrbase.Store(heir.url, token=heir.token).load_bytes("k") == b"kept"
    assert heir.check().returncode == 0
    assert "another copy" in own_server.run("gc", "--data", "data", *own_server.arguments).stderr


def test_a_data_folder_or_its_chunks_can_be_moved_but_not_shared(tmp_path):
    with Zarrbase(tmp_path) as server:
        zarrbase.Store(server.url, token=server.token).store_bytes("k", b"kept")
    (tmp_path / "data").rename(tmp_path / "disk")
    (tmp_path / "data").symlink_to("disk")
    Zarrbase(tmp_path).stop()
    shutil.copytree(tmp_path / "disk", tmp_path / "copy")
    assert server.run("gc", "--data", "copy").returncode == 0

    (tmp_path / "disk" / "chunks").rename(tmp_path / "moved")
    assert "another copy" in server.run("gc", "--data", "copy", "--chunks", "moved").stderr
    with Zarrbase(tmp_path, "--chunks", "moved", token=server.token) as server:
        assert zarrbase.Store(server.url, token=server.token).load_bytes("k") == b"kept"


def test_damaged_types_are_named(own_server, own_lab):
    zarr.create_group(own_lab.store("run"))
    own_lab.attrs("run")["n"] = np.uint16(7)
    with closing(settings_of(own_server).open()) as catalog, catalog.database.setup() as sql:
        sql.exec_driver_sql("UPDATE entries SET types = replace(types, 'uint16', 'uint64')")
    with pytest.raises(zarrbase.CorruptionError, match=r"run/zarr\.json is damaged"):
        own_lab.attrs("run")["n"]
    assert own_server.check().returncode == 1


def test_gc_stops_once_postgres_has_lost_its_lock(tmp_path, postgres):
    with closing(Settings(tmp_path, url := postgres.new_database()).open()) as catalog:
        lifecycle.prepare(catalog)

        def lose_and_go_on():
            with catalog.database.maintenance():
                with psycopg.connect(url, autocommit=True) as other:
                    other.execute(
                        "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks l, pg_database d "
                        "WHERE locktype = 'advisory' AND l.database = d.oid "
                        "AND datname = current_database()"
                    )
                catalog.database.close()  # As after any other connection's failure.
                with expiry.alone(catalog.database):
                    went_on.append(True)

        went_on = []
        with pytest.raises(zarrbase.UnavailableError):
            lose_and_go_on()
        assert not went_on
