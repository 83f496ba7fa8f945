"""The server, Postgres and the bucket go down under work, and nothing acknowledged is lost."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.conftest import start_server
from tests.faults.ledger import EVERY_KIND, Crowd
from tests.support.programs import S3, Postgres, Zarrbase, answers, wait_for


@pytest.mark.parametrize(
    ("database", "chunks"),
    [
        ("postgres", "directory"),
        ("postgres", "s3"),
        ("sqlite", "directory"),
    ],
)
@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.slow
@pytest.mark.sampled(1)
def test_the_server_is_killed_at_random_moments(request, tmp_path, database, chunks, size):
    chance = random.Random(0)
    with (
        start_server(
            request, tmp_path / "server", database, chunks, "--link-root", tmp_path
        ) as server,
        Crowd(server, tmp_path, EVERY_KIND) as crowd,
    ):
        for _ in range(size(2, 200)):
            crowd.wait_for_all()
            time.sleep(chance.uniform(0, 0.5))
            server.kill()
            assert "the request failed" not in server.log.read_text()
            server.start()


@pytest.mark.slow
def test_postgres_and_the_bucket_go_away_and_return(tmp_path, postgres, s3, size):
    with Postgres() as database, S3(tmp_path / "s3") as bucket:
        arguments = ["--database", database.new_database(), "--chunks", bucket.new_prefix()]
        arguments += ["--link-root", tmp_path]
        with (
            Zarrbase(tmp_path / "server", *arguments, **bucket.environment) as server,
            Crowd(server, tmp_path, EVERY_KIND) as crowd,
        ):
            ways = [(database, database.stop), (database, database.crash), (bucket, bucket.kill)]
            for program, go_away in ways * size(1, 10):
                crowd.wait_for_all()
                go_away()
                wait_for(lambda: not is_ready(server))
                crowd.wait_for_refusal()
                program.start()


def is_ready(server):
    return answers(f"{server.url}/readyz")


def test_a_worker_process_is_started_again_and_ends_with_its_server(own_server, own_lab):
    large = {"zarr_format": 3, "node_type": "group", "attributes": {"a": "x" * 3_000_000}}
    own_lab.store().store_meta("zarr.json", large)
    [worker] = own_server.pool_processes()
    worker.terminate()  # As systemd does to all of a service, which should finish its requests.
    assert own_lab.store().load_meta("zarr.json") == large
    assert own_server.pool_processes() == [worker]

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(own_lab.store().store_meta, ["a/zarr.json"] * 2, [large] * 2))
    others = own_server.pool_processes()
    worker.kill()
    wait_for(lambda: not any(map(is_running, others)))
    assert own_lab.store().load_meta("zarr.json") == large

    [worker] = own_server.pool_processes()
    own_server.kill()
    wait_for(lambda: not is_running(worker))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
