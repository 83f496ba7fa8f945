"""gc, purging and checking, on a real server with each kind of storage."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pytest
import sqlalchemy as sa
import zarr

import zarrbase
from tests.conftest import settings_of, start_server
from zarrbase import ConflictError, ExpiredError, NotFoundError, UnavailableError
from zarrbase.blobs.storage import Span
from zarrbase.catalog.db import schema
from zarrbase.catalog.maintenance import expiry, gc
from zarrbase.catalog.read import key_values, scopes
from zarrbase.catalog.versions import feed
from zarrbase.catalog.write import writer as writing
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.uploads import ValueUpload
from zarrbase.client.transport.batches import Put
from zarrbase.client.transport.event_loops import blocking
from zarrbase.errors import BusyError, SetupError
from zarrbase.formats.wire.ranges import Precondition

pytestmark = pytest.mark.databases("sqlite", "postgres")

GROUP = {"zarr_format": 3, "node_type": "group"}


@pytest.fixture(params=["directory", "s3"])
def site(request, tmp_path, database, monkeypatch):
    """A server of the test's own, with its `lab`, and its `catalog` opened in this process too."""
    with start_server(request, tmp_path, database, request.param) as server:
        for name, value in server.environment.items():
            if name.startswith("AWS_"):
                monkeypatch.setenv(name, value)
        with closing(settings_of(server).open()) as server.catalog:
            server.lab = zarrbase.connect(server.url, server.token)
            yield server


def together(lab, values):
    """Write values in one batch, so that they share a blob."""

    async def write():
        await lab.store().channel.write([Put.of(key, "set", data) for key, data in values.items()])

    blocking(write, batched=True)()


def stored_bytes(catalog):
    spans = [Span(blob.name, 0, blob.size) for blob in catalog.storage.blobs() if blob.size]
    return b"".join(catalog.storage.read(spans))


def execute(catalog, statement):
    with catalog.database.setup() as connection:
        result = connection.execute(statement)
        return result.all() if result.returns_rows else None


def upload(catalog, key, data):
    pending = ValueUpload(catalog, key, 0, Precondition())
    pending.feed([data])
    return pending


@pytest.mark.sampled(1)
def test_gc_frees_what_has_expired_and_a_dry_run_says_how_much(site):
    lab, old = site.lab, {f"k{n}": random.Random(n).randbytes(100_000) for n in range(10)}
    together(lab, old)
    together(lab, {key: b"new" for key in old if key != "k3"})
    before = stored_bytes(site.catalog)
    assert lab.gc().freed_bytes == 0
    planned = lab.gc(retention=0, dry_run=True)
    assert stored_bytes(site.catalog) == before
    assert lab.gc(retention=0) == planned
    assert (planned.versions, planned.compacted_blobs) == (9, 1)
    assert len(stored_bytes(site.catalog)) == pytest.approx(
        len(before) - planned.freed_bytes, abs=50
    )
    assert len(stored_bytes(site.catalog)) < 101_000
    assert [lab.store().load_bytes(key) for key in ("k3", "k4")] == [old["k3"], b"new"]
    assert (lab.check().damaged, lab.gc(retention=0).freed_bytes) == (0, 0)


def test_a_copy_still_shares_its_bytes_after_compaction(site):
    together(site.lab, {"a/k": b"x" * 50_000, "dead/k": bytes(200_000), "a/empty": b""})
    site.lab.copy("a", "b")
    site.lab.delete("dead", recursive=True)
    site.lab.gc(retention=0)
    assert len(stored_bytes(site.catalog)) == 50_000
    assert [site.lab.store().load_bytes(key) for key in ("b/k", "b/empty")] == [b"x" * 50_000, b""]


def test_an_abandoned_upload_goes_once_it_is_old_and_no_other_file_does(site, monkeypatch):
    storage = site.catalog.storage
    (writer := storage.create()).finish([b"abandoned"])
    others = [
        "notes.txt",
        writer.name[:-1] + ("0" if writer.name[-1] != "0" else "1"),
        f"copy/{writer.name}",
    ]
    for name in others:
        storage.create(name).finish([b"not ours"])
    site.lab.store().store_bytes("k", b"kept")
    assert gc.collect(site.catalog, "0").deleted_blobs == 0
    monkeypatch.setattr(gc, "_ABANDONED_SECONDS", -5)
    assert gc.collect(site.catalog).deleted_blobs == 1
    assert stored_bytes(site.catalog) == b"kept"
    assert storage.read([Span(name, 0, 8) for name in others]) == [b"not ours"] * 3


@pytest.mark.sampled(1)
def test_an_idle_transaction_expires_with_its_bytes(site):
    def work():
        with site.lab.transaction("a") as store:
            store.store_bytes("k", b"staged")
            blocking(store.getsize_prefix)("")
            site.lab.gc(retention=0)
            assert stored_bytes(site.catalog) == b"staged"
            long_ago = datetime.now(UTC) - timedelta(days=8)
            execute(site.catalog, schema.transactions.update().values(began=long_ago))
            execute(site.catalog, schema.stagings.update().values(time=long_ago))
            site.lab.gc()

    with pytest.raises(ExpiredError):
        work()
    assert (stored_bytes(site.catalog), site.lab.usage().keys) == (b"", 0)


def test_an_upload_into_a_blob_that_gc_takes_is_refused(catalog, origin):
    upload(catalog, "a", b"first").publish(origin)
    pending = upload(catalog, "b", b"into the same file")
    writing.publish(catalog.database, origin, [Change("a", None)])
    assert gc.collect(catalog, "0").deleted_blobs == 1
    with pytest.raises(UnavailableError, match="send it again"):
        pending.publish(origin)
    assert key_values.find(catalog.database, origin.scope, ["b"], "stored") == {}


def test_a_read_that_began_before_a_compaction_follows_its_value(catalog, origin):
    upload(catalog, "a", b"wanted").publish(origin)
    upload(catalog, "dead", bytes(9999)).publish(origin)
    value, dead = map(
        key_values.find(catalog.database, origin.scope, ["a", "dead"], "stored").get, ["a", "dead"]
    )
    writing.publish(catalog.database, origin, [Change("dead", None)])
    assert gc.collect(catalog, "0").compacted_blobs == 1
    assert list(key_values.read(catalog, [value.part(range(6))])) == [[b"wanted"]]
    with pytest.raises(UnavailableError, match="erased while"):
        list(key_values.read(catalog, [dead.part(range(6))]))


@pytest.mark.sampled(1)
def test_gc_is_safe_beside_readers_writers_and_another_server(site):
    lab, stop = site.lab, threading.Event()

    def work(name):
        chance, turn = random.Random(name), 0
        while not stop.is_set():
            turn += 1
            values = {f"{name}/a/{n}": b"%d " % turn * chance.choice([1, 9000]) for n in range(4)}
            together(lab, values | {f"{name}/dead": bytes(90_000)})
            lab.store().store_bytes(f"{name}/dead", b"")
            lab.copy(f"{name}/a", f"{name}/b")
            lab.delete(f"{name}/a", recursive=True)
            lab.move(f"{name}/b", f"{name}/a")
            assert {key: lab.store().load_bytes(key) for key in values} == values
        return turn

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, name) for name in "xyz"]
        try:
            there = pool.submit(lambda: [lab.gc(retention=0) for _ in range(8)])
            here = [gc.collect(site.catalog, "0", patience=60) for _ in range(8)]
            done = here + there.result()
            deadline = time.monotonic() + 60
            while sum(one.compacted_blobs for one in done) < 5 and time.monotonic() < deadline:
                done.append(lab.gc(retention=0))
        finally:
            stop.set()
        assert min(worker.result() for worker in workers) >= 1
    assert sum(one.compacted_blobs for one in done) >= 5
    assert lab.check().problems == []


def test_one_upkeep_runs_at_a_time_and_only_on_its_own_storage(catalog):
    with catalog.database.maintenance(), pytest.raises(BusyError):
        gc.collect(catalog)
    execute(catalog, schema.catalog.update().values(storage_id="another"))
    with pytest.raises(SetupError, match="belongs to another catalog"):
        gc.collect(catalog)


@pytest.mark.sampled(1)
def test_the_server_collects_by_itself_with_the_retention_that_it_was_last_given(
    own_server, own_lab
):
    together(own_lab, {"k": b"old" * 9999})
    own_lab.store().store_bytes("k", b"new")
    with closing(settings_of(own_server).open()) as catalog:
        assert expiry.retention(catalog.database) == 30 * 86400
        for extra in (("--retention", "1s"), ()):
            own_server.stop()
            own_server.arguments, plain = (*own_server.arguments, *extra), own_server.arguments
            if not extra:
                time.sleep(1)
                execute(
                    catalog,
                    schema.catalog.update().values(collected=datetime(2020, 1, 1, tzinfo=UTC)),
                )
            own_server.start()
            own_server.arguments = plain
        deadline = time.monotonic() + 30
        while (
            "gc dropped 1 old versions" not in own_server.log.read_text()
            and time.monotonic() < deadline
        ):
            time.sleep(0.1)
        assert stored_bytes(catalog) == b"new"


def test_old_records_go_and_the_sql_view_keeps_its_times(site):
    site.lab.store().store_meta("g/zarr.json", GROUP)
    for _ in range(5):
        site.lab.store().store_bytes("k", b"")
    execute(site.catalog, schema.revisions.update().values(time=datetime(2020, 1, 1, tzinfo=UTC)))
    assert site.lab.gc().horizon == 6
    assert execute(site.catalog, sa.select(schema.revisions.c.id).order_by("id")) == [(1,), (6,)]
    assert execute(site.catalog, sa.text("SELECT count(modified) FROM nodes")) == [(1,)]


def test_a_purge_leaves_no_trace_even_in_shared_blobs(site):
    lab, secret = site.lab, b"PATIENT-4711"
    # Some of its bytes have outlived their rows, in a blob that is mostly alive.
    together(lab, {"incoming/old": secret + b"0", "other/big": bytes(50_000)})
    lab.store().store_bytes("incoming/old", secret + b"1")
    lab.gc(retention=0)
    lab.store().store_meta("incoming/zarr.json", GROUP | {"attributes": {"who": secret.decode()}})
    together(lab, {"incoming/k": secret + b"2", "other/k": b"kept"})
    revision = lab.move("incoming", "p", message=secret.decode())
    lab.store().store_bytes("incoming/next", b"another's")
    with lab.transaction("p") as store:
        for step in (b"3", b"4"):
            store.store_bytes("k", secret + step)
            blocking(store.getsize_prefix)("")
    lab.delete("p", recursive=True)
    assert lab.purge("p", dry_run=True).former_paths == ["incoming"]
    assert stored_bytes(site.catalog).count(secret) == 5
    lab.purge("p")
    files = [file.read_bytes() for file in (site.folder / "data").glob("catalog.sqlite*")]
    rows = [execute(site.catalog, table.select()) for table in schema.metadata.sorted_tables]
    assert (
        secret.lower()
        not in b"".join([stored_bytes(site.catalog), *files, repr(rows).encode()]).lower()
    )
    assert [lab.store().load_bytes(key) for key in ("other/k", "incoming/next")] == [
        b"kept",
        b"another's",
    ]
    assert (lab.trash(), lab.check().damaged) == ([], 0)
    assert [event.action for event in lab.history("p")] == ["purge"]
    with pytest.raises(ExpiredError, match="has been purged"):
        lab.restore("p", as_of=revision)
    with pytest.raises(NotFoundError):
        lab.purge("p")


def test_a_purge_follows_the_data_and_leaves_what_else_was_at_its_paths(own_lab):
    lab = own_lab
    together(lab, {"scratch/k": b"cited"})
    lab.tag("scratch", "paper")
    lab.delete("scratch", recursive=True)
    together(lab, {"scratch/k": b"secret", "raw/k": b"first", "note": b"alone"})
    early = lab.revision()
    lab.delete("scratch", recursive=True)
    lab.restore("scratch")
    together(lab, {"raw/k": b"second"})
    for source, target in [("scratch", "junk/a"), ("raw", "junk/b"), ("junk/b", "raw")]:
        lab.move(source, target)
    found = lab.purge("junk")
    assert (found.tags, found.former_paths, found.copies) == ([], ["scratch"], ["raw"])
    assert lab.store("scratch", as_of="paper").load_bytes("k") == b"cited"
    assert lab.store("raw", as_of=early).load_bytes("k") == b"first"
    with pytest.raises(ExpiredError, match="has been purged"):
        lab.store(as_of=early).load_bytes("scratch/k")
    assert (lab.purge("note").versions, lab.usage().keys) == (1, 1)


def test_a_reader_of_what_is_purged_gets_an_error_and_no_fill_values(own_lab):
    lab = own_lab
    zarr.create_array(lab.store("t/a"), data=np.ones(4))
    with pytest.raises(zarrbase.InvalidError, match="part of the array"):
        lab.purge("t/a/c")
    with lab.transaction("t") as store:
        readers = [
            zarr.open_array(s, path="a") for s in (store, lab.store("t", as_of=lab.revision()))
        ]
        lab.purge("t/a")
        for reader in readers:
            with pytest.raises(ExpiredError, match="has been purged"):
                reader[:]


def test_a_purge_spares_tags_unless_told_and_names_the_copies_that_stay(own_lab):
    lab = own_lab
    together(lab, {"a/p/k": b"cited", "a/q/k": b"other"})
    for path in ("a", "a/p", "a/q"):
        lab.tag(path, "v1")
    lab.copy("a/p", "twin")
    with pytest.raises(ConflictError, match="kept by the tag 'v1' on a, 'v1' on a/p;"):
        lab.purge("a/p")
    assert lab.store("a/p").load_bytes("k") == b"cited"
    assert lab.purge("a/p", tags=True).copies == ["twin"]
    assert [tag.path for tag in lab.tags()] == ["a", "a/q"]
    assert lab.store().load_bytes("twin/k") == b"cited"


def test_check_names_each_damaged_version_and_gc_leaves_its_blob(own_server, own_lab):
    lab, chunks = own_lab, own_server.folder / "data" / "chunks"
    together(lab, {"sound": b"fine", "flipped": b"F" * 200_000, "dead": bytes(5 << 20)})
    [first] = chunks.glob("*/*/*")
    lab.store().store_bytes("gone", b"1" * (5 << 20))
    [second] = set(chunks.glob("*/*/*")) - {first}
    together(lab, {"gone": b"2", "dead": b""})
    lab.store().store_meta("zarr.json", GROUP)
    assert (lab.check().versions, lab.check().damaged) == (7, 0)
    with first.open("r+b") as file:
        os.pwrite(file.fileno(), b"?", 150_000)
    second.unlink()
    with closing(settings_of(own_server).open()) as catalog:
        execute(catalog, schema.entries.update().where(schema.IS_DOCUMENT).values(text="{}"))
    found = {(problem.key, problem.state) for problem in lab.check().problems}
    assert found == {("flipped", "present"), ("gone", "past"), ("zarr.json", "present")}
    [problem] = lab.gc(retention=0).problems
    assert "flipped is damaged" in problem
    assert lab.store().load_bytes("sound") == b"fine"


def test_a_revision_is_not_pinned_while_a_lower_one_may_still_land(catalog, origin, database):
    if database == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    began, release = threading.Event(), threading.Event()

    def slowly(target):
        assert target.revision
        began.set()
        release.wait(30)

    with ThreadPoolExecutor(3) as pool:
        slow = pool.submit(
            writing.write, catalog.database, origin, writing.Plan(["slow/k"]), 0, slowly
        )
        began.wait(30)
        later = upload(catalog, "other/k", b"").publish(origin).revision
        waiting = pool.submit(scopes.pin, catalog.database, origin.scope, "slow")
        read_feed = partial(feed.read, catalog.database, origin.scope, "", "0")
        assert isinstance(unsettled := read_feed(), feed.Unsettled)
        assert scopes.pin(catalog.database, origin.scope, "other") == later
        time.sleep(0.2)
        assert upload(catalog, "slow/beside", b"").publish(origin).revision > later
        assert not waiting.done()
        assert read_feed(unsettled) == unsettled
        release.set()
        assert slow.result() < waiting.result()
        assert read_feed(unsettled).cursor == str(later)
