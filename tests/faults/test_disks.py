"""A real disk fills. Writes are refused, reads go on, and the server recovers by itself."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

import zarrbase
from tests.faults.ledger import Crowd, content
from tests.support.programs import S3, Postgres, Zarrbase
from zarrbase.errors import StorageFullError


@contextmanager
def disk(megabytes):
    with tempfile.TemporaryDirectory(prefix="zarrbase-disk-") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=0755", "tmpfs", folder]
        if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("needs the right to mount a small file system")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill_and_free(crowd, folder, times):
    for _ in range(times):
        crowd.wait_for_all()
        before = crowd.refused["storage_full"]
        with (folder / "filler").open("wb", buffering=0) as filler:
            while crowd.refused["storage_full"] < before + 5:
                with suppress(OSError):
                    filler.write(bytes(shutil.disk_usage(folder).free))
                crowd.wait_for_refusal()
            assert crowd.lab.search().count()
        (folder / "filler").unlink()


@pytest.mark.slow
def test_the_disk_of_sqlite_and_the_chunks_fills(tmp_path, size):
    with disk(400) as folder:
        (tmp_path / "data").symlink_to(folder)
        with Zarrbase(tmp_path) as server, Crowd(server, tmp_path, may_fail=True) as crowd:
            fill_and_free(crowd, folder, size(1, 10))


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_the_disk_of_postgres_fills(tmp_path, postgres, size):
    with disk(100) as folder, Postgres() as database:
        os.chown(folder, database.folder.stat().st_uid, -1)
        with psycopg.connect(database.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE TABLESPACE small LOCATION '{folder}'")
        with (
            Zarrbase(tmp_path, "--database", database.new_database("TABLESPACE small")) as server,
            Crowd(server, tmp_path, may_fail=True) as crowd,
        ):
            fill_and_free(crowd, folder, size(1, 10))


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_the_disk_of_the_bucket_fills(tmp_path, s3, size):
    with (
        disk(400) as folder,
        S3(folder) as bucket,
        Zarrbase(tmp_path, "--chunks", bucket.new_prefix(), **bucket.environment) as server,
        Crowd(server, tmp_path, may_fail=True) as crowd,
    ):
        fill_and_free(crowd, folder, size(1, 5))


def test_users_who_fill_the_disk_can_make_room_again(tmp_path):
    with disk(48) as folder:
        (tmp_path / "data").symlink_to(folder)
        with Zarrbase(tmp_path) as server:
            lab, stored = zarrbase.connect(server.url, server.token), {}

            def fill():
                for n in itertools.count(len(stored)):
                    lab.store().store_bytes(key := f"{'old' if n % 4 else 'kept'}/{n}", content(n))
                    stored[key] = content(n)

            with pytest.raises(StorageFullError, match="is full"):
                fill()
            lab.delete("old", recursive=True)
            assert lab.gc(retention="0").freed_bytes > 10_000_000
            lab.store().store_bytes("new", bytes(8_000_000))
            kept = {key: data for key, data in stored.items() if key.startswith("kept")}
            assert {key: lab.store().load_bytes(key) for key in kept} == kept
            assert server.check().returncode == 0
