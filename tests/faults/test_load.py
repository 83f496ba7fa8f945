"""Many clients at once, and clients beside one who asks for too much."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
import zarr

import zarrbase
from tests.conftest import http_client, settings_of, start_server
from tests.faults import ledger
from tests.faults.ledger import Client, Crowd
from zarrbase.catalog.read import scopes


class Sharer(Client):
    """Edits one array with all the others, and reads, lists and undoes around it."""

    def prepare(self):
        self.count = 0
        self.array = zarr.open_array(self.lab.store("shared/array"))

    def step(self):
        self.array.attrs[self.folder] = self.count + 1
        self.count += 1
        self.array[self.chance.randrange(16)] = self.count
        assert all(len(set(row)) == 1 for row in self.array[:])
        self.lab.copy("shared", own := f"{self.folder}/copy")
        self.lab.delete(own, recursive=True)
        assert self.lab.history("shared", limit=3)

    def verify(self, lab):
        assert lab.attrs("shared/array")[self.folder] == self.count


class Collector(ledger.Collector):
    retention = "30s"

    def step(self):
        super().step()
        time.sleep(2)


@pytest.mark.parametrize(("database", "workers"), [("sqlite", 2), ("postgres", 1)])
@pytest.mark.databases("postgres")
@pytest.mark.slow
@pytest.mark.sampled(0)
def test_64_clients_meet_no_failure(request, tmp_path, database, workers, size):
    kinds = [*ledger.PATIENT[:-1], Sharer] * 8
    with start_server(
        request, tmp_path / "s", database, "directory", "--workers", workers
    ) as server:
        shared = zarrbase.Store(server.url, "shared/array", token=server.token)
        zarr.create_array(shared, shape=(16, 100), chunks=(1, 100), dtype="i4")
        with Crowd(server, tmp_path, [*kinds[1:], Collector], []) as crowd:
            crowd.wait_for_all()
            memory = [time.sleep(size(0.05, 10)) or megabytes(server) for _ in range(30)]
        with http_client(server) as http:
            metrics = http.get("/metrics").text
        log = server.log.read_text()
    counts = re.findall(r'_seconds_count{.*status="(\d+)"} (\S+)', metrics)
    print(f"{sum(float(n) for _, n in counts):,.0f} requests. Megabytes: {memory}")
    assert {status for status, _ in counts} <= {"200", "404"}, log
    assert not re.search("locked|deadlock", log)
    assert max(memory[20:]) < max(memory[10:20]) * 1.1


def megabytes(server):
    top = psutil.Process(server.process.pid)
    return sum(p.memory_full_info().pss for p in [top, *top.children(recursive=True)]) >> 20


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_a_large_document_is_worked_on_in_another_process(own_server, own_lab, size):
    """Nothing can be timed here, so the other process is frozen while a second user works."""
    values = np.random.default_rng(0).random(size(300_000, 2_600_000))
    document = {"zarr_format": 3, "node_type": "group", "attributes": {"values": values}}
    own_lab.store().store_meta("large/zarr.json", document)
    [worker] = own_server.pool_processes()
    second = zarrbase.connect(own_server.url, own_lab.create_token())

    def while_frozen(work):
        worker.suspend()
        try:
            waiting = pool.submit(work)
            for n in range(10):
                second.store().store_bytes("small", bytes([n]))
                assert second.store().load_bytes("small") == bytes([n])
            time.sleep(0.3)
            assert not waiting.done()
        finally:
            worker.resume()
        return waiting.result()

    with ThreadPoolExecutor(1) as pool:
        while_frozen(lambda: own_lab.store().store_meta("other/zarr.json", document))
        assert len(while_frozen(lambda: own_lab.store().load_bytes("large/zarr.json"))) > 2 << 20
        while_frozen(lambda: own_lab.attrs("large").update(n=1))
        assert np.array_equal(while_frozen(lambda: own_lab.attrs("large")["values"]), values)
        assert len(while_frozen(lambda: own_lab.history("large"))) == 2
        assert len(while_frozen(lambda: list(own_lab.search(under="large")))) == 1
        while_frozen(lambda: own_lab.copy("large", "copy"))
    assert own_lab.attrs("copy")["n"] == 1
    assert own_server.check().returncode == 0


def test_a_chunk_of_an_array_with_a_large_document_is_stored_once(own_server, own_lab):
    notes, data = {"notes": "x" * 3_000_000}, np.frombuffer(b"confidential", "u1")
    array = zarr.create_array(
        own_lab.store("a"), shape=12, chunks=16, dtype="u1", compressors=None, attributes=notes
    )
    array[:] = data[::-1]
    array[:] = data
    blobs = (own_server.folder / "data" / "chunks").glob("*/*/*")
    assert sum(blob.read_bytes().count(b"confidential") for blob in blobs) == 1


def test_writers_who_wait_for_one_node_hold_up_no_others(request, tmp_path):
    with start_server(request, tmp_path, "postgres") as server, ThreadPoolExecutor(30) as pool:
        lab = zarrbase.connect(server.url, server.token)
        zarr.create_group(lab.store("busy"))
        with (
            closing(settings_of(server).open()) as catalog,
            catalog.database.write(["busy/zarr.json"]) as held,
        ):
            held.value(scopes.LATEST)
            waiting = [pool.submit(lab.attrs("busy").update, {f"a{n}": n}) for n in range(30)]
            for n in range(30):
                lab.store("other").store_bytes("k", bytes([n]))
            assert not any(future.done() for future in waiting)
        assert [future.result() for future in waiting] == [None] * len(lab.attrs("busy"))


def test_a_slow_query_holds_up_no_one(own_server, own_lab, size):
    def node(n):
        texts = [f"{n} {i} " + "a" * 200 for i in range(100)]
        return {"zarr_format": 3, "node_type": "group", "attributes": {"t": texts, "n": n}}

    own_lab.store().store_meta_many({f"{n}/zarr.json": node(n) for n in range(size(30, 100))})
    slow = " or ".join(f"t like '%{'a' * 20}b{n}%'" for n in range(90))
    second, rounds = zarrbase.connect(own_server.url, own_lab.create_token()), 0
    with ThreadPoolExecutor(1) as pool:
        counting = pool.submit(own_lab.search(slow).count)
        while not counting.done():
            second.attrs("7")["rounds"] = (rounds := rounds + 1)
            assert second.search(f"rounds = {rounds}").count() == 1
        assert counting.result() == 0
    print(f"{rounds} writes and searches were done meanwhile.")
    assert rounds > 5
    assert own_server.check().returncode == 0
