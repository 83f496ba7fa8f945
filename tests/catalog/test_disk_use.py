"""Disks do not fill unseen: thinning, and what transactions and tags hold."""

from contextlib import closing, suppress
from datetime import timedelta

import numpy as np
import pytest
import sqlalchemy as sa
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import zarrbase
from tests.conftest import new_user, settings_of
from tests.support.matrix import examples
from zarrbase import AccessError, ConflictError, ExpiredError, NotFoundError
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import time_of
from zarrbase.catalog.maintenance import gc

FRAMES = np.random.default_rng(0).poisson(100, (40, 64, 64)).astype("u2")


@pytest.fixture
def wait(own_server):
    """Makes all that has happened seem earlier by so many minutes."""
    with closing(settings_of(own_server).open()) as catalog:

        def by(minutes):
            with catalog.database.setup() as connection:
                for column in (schema.revisions.c.time, schema.catalog.c.collected):
                    for name, time in connection.execute(
                        sa.select(column.table.c.id, column)
                    ).all():
                        earlier = {column: time_of(time) - timedelta(minutes=minutes)}
                        connection.execute(
                            column.table.update().where(column.table.c.id == name).values(earlier)
                        )
            return gc.seconds_until_due(catalog.database)

        yield by


def on_disk(server):
    files = (file for file in (server.folder / "data/chunks").rglob("*") if file.is_file())
    return sum(file.stat().st_size for file in files)


def shard(lab, path="lab/frames", **options):
    layout = {"chunks": (1, 64, 64), "shards": FRAMES.shape} | options
    return zarr.create_array(lab.store(path), shape=FRAMES.shape, dtype="u2", **layout)


def fill(lab, array, numbers):
    moments = []
    for n in numbers:
        array[n] = FRAMES[n]
        moments.append(lab.revision())
    return moments


def frames_at(lab, as_of, path="lab/frames"):
    found = zarr.open_array(lab.store(path, as_of=as_of), mode="r")[:]
    count = int(found.any((1, 2)).sum())
    assert np.array_equal(found[:count], FRAMES[:count])
    return count


def test_a_shard_filled_frame_by_frame_keeps_its_ends_and_tags(own_lab, own_server, wait):
    lab = own_lab
    zarr.create_group(lab.store("lab")).create_array("other", data=np.ones(1))
    moments = fill(lab, shard(lab), range(40))
    lab.tag("lab", "ten", as_of=moments[9])
    live = lab.usage("lab").bytes
    assert (lab.gc().versions, wait(0) > 3600) == (0, True)
    assert min(on_disk(own_server), lab.usage("lab").history_bytes) > 15 * live
    assert wait(46) < 0
    assert lab.gc(dry_run=True).versions == lab.gc().versions == 37
    assert (on_disk(own_server) < 1.5 * live, lab.usage("lab").history_bytes < live / 2) == (
        True,
        True,
    )
    assert [frames_at(lab, as_of) for as_of in (moments[0], "ten", moments[-1])] == [1, 10, 40]
    thinned = moments[20]
    for refused in (
        lambda: frames_at(lab, thinned),
        lambda: zarr.open_group(lab.store("lab", as_of=thinned), mode="r")["frames"],
        lambda: lab.restore("lab", as_of=thinned),
        lambda: lab.copy("lab", "copy", as_of=thinned),
        lambda: lab.tag("lab", "late", as_of=thinned),
    ):
        with pytest.raises(ExpiredError, match=f"use revision {moments[9]} or {moments[-1]}"):
            refused()
    assert zarr.open_group(lab.store("lab", as_of=thinned), mode="r")["other"][0] == 1
    events = lab.history("lab/frames")
    assert [frames_at(lab, event.before) for event in events[:-1]] == [10, 1, 0]
    assert not any(event.chunks and event.chunks.deleted for event in events)
    assert (lab.check().damaged, wait(20) > 3600) == (0, True)


@pytest.mark.parametrize("how", ["zarr", "v2", "xarray", "transaction"])
@pytest.mark.sampled(1)
def test_appended_rows_keep_at_most_three_times_their_bytes(own_lab, own_server, wait, how):
    lab, rows, moments = own_lab, np.random.default_rng(0).random((60, 64)), []
    if how in ("zarr", "v2"):
        options = {"chunks": (25, 64), "zarr_format": 2 if how == "v2" else 3}
        array = zarr.create_array(lab.store("log/v"), shape=(0, 64), dtype="f8", **options)
    for number, row in enumerate(rows):
        data = xr.Dataset({"v": (("t", "x"), row[None])})
        options = {"append_dim": "t"} if number else {"encoding": {"v": {"chunks": (25, 64)}}}
        if how == "xarray":
            data.to_zarr(lab.store("log"), **options)
        elif how == "transaction":
            zarrbase.to_zarr(data, lab.store("log"), **options)
        else:
            array.append(row[None])
        moments.append(lab.revision())
    wait(46), lab.gc()
    usage = lab.usage("log")
    assert max(on_disk(own_server), usage.bytes + usage.history_bytes) < 2 * usage.bytes
    for count in (1, 60):
        found = zarr.open_array(lab.store("log/v", as_of=moments[count - 1]), mode="r")
        np.testing.assert_array_equal(found[:], rows[:count])
    with pytest.raises(ExpiredError, match="partial writes"):
        lab.store("log/v", as_of=moments[30])
    assert "deleted" not in {
        change.kind for event in lab.history("log") for change in event.changes
    }


def test_a_run_that_goes_on_is_thinned_as_it_goes(own_lab, wait):
    array, moments = shard(lab := own_lab), []
    for start in range(0, 40, 4):
        moments += fill(lab, array, range(start, start + 4))
        wait(10), lab.gc()
    wait(46), lab.gc()
    assert lab.usage().history_bytes < lab.usage().bytes / 10
    assert frames_at(lab, moments[0]) == 1


def test_what_is_not_a_long_run_of_one_author_is_kept(own_lab, wait):
    lab, ana = own_lab, new_user(own_lab, {"": "write"})
    few = fill(lab, shard(lab, "few"), range(4))
    slow, slowly = shard(lab, "slow"), []
    for n in range(12):
        slowly += fill(lab, slow, [n])
        wait(31)
    whole, wholly = shard(lab, "whole"), []
    for n in range(1, 14):
        whole[:] = np.where(np.arange(40)[:, None, None] < n, FRAMES, 0)
        wholly.append(lab.revision())
    moments = fill(lab, array := shard(lab), range(15))
    moments += fill(lab, zarr.open_array(ana.store("lab/frames")), [15])
    moments += fill(lab, array, range(16, 20))
    with lab.transaction("lab") as store:
        fill(lab, array, range(20, 40))
        wait(46)
        assert lab.gc().versions > 25
        assert zarr.open_array(store, path="frames")[:].any((1, 2)).sum() == 20
    assert [frames_at(lab, moments[n]) for n in (14, 15)] == [15, 16]
    for path, kept in (("few", few), ("slow", slowly), ("whole", wholly)):
        assert [frames_at(lab, n, path) for n in kept] == list(range(1, len(kept) + 1))


STEPS = st.sampled_from(["append"] * 6 + ["cell"] * 3 + ["all", "attribute", "tag", "pause", "gc"])


@settings(max_examples=examples(6))
@given(steps=st.lists(STEPS, min_size=50, max_size=50))
@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.sampled(1)
def test_each_moment_reads_as_it_was_or_raises(own_lab, wait, tmp_path_factory, steps):
    lab, path, states, tagged = own_lab, tmp_path_factory.mktemp("a").name, {}, set()
    array = zarr.create_array(lab.store(path), data=np.ones(3, "i4"), chunks=(8,))
    for number, step in enumerate([*steps, "pause", "pause", "gc"], 2):
        if step == "append":
            array.append(np.int32([number]))
        elif step in ("cell", "all"):
            array[number % array.size if step == "cell" else ...] = number
        elif step == "attribute":
            array.attrs["n"] = number
        elif step == "tag":
            tagged.add(lab.tag(path, f"t{number}").revision)
        else:
            wait(31) if step == "pause" else lab.gc()
        states[lab.revision()] = array[:].tolist(), dict(array.attrs)
    for revision, state in states.items():
        with suppress(*[ExpiredError] * (revision not in {*tagged, max(states)})):
            then = zarr.open_array(lab.store(path, as_of=revision), mode="r")
            assert (then[:].tolist(), dict(then.attrs)) == state


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.sampled(1)
def test_a_transaction_holds_only_its_own_folder(own_lab, own_server):
    lab, ana = own_lab, new_user(own_lab, {"g/mine": "write"})
    root = zarr.create_group(lab.store("g"))
    arrays = [root.create_array(name, data=np.ones(2)) for name in ("mine", "other", "cited")]
    lab.tag("g/cited", "paper")
    began = lab.revision()
    stuck = ana.transaction("g/mine", message="stuck")
    store = stuck.__enter__()
    for array in arrays:
        array[:] = 2
    done = lab.gc(retention=0)
    [listed] = lab.transactions()
    assert (done.versions, done.horizon, listed.author, listed.message) == (
        1,
        lab.revision(),
        ana.user,
        "stuck",
    )
    held = {(hold.kind, hold.path, hold.name, hold.versions) for hold in done.holds}
    assert held == {("tag", "g/cited", "paper", 1), ("transaction", "g/mine", listed.id, 1)}
    assert listed.id in own_server.run("gc", "--data", "data", *own_server.arguments).stdout
    assert zarr.open_array(store)[0] == 1
    with pytest.raises(ExpiredError):
        lab.store("g/other", as_of=began)

    writer, owner = (new_user(lab, {"g": role}) for role in ("write", "admin"))
    assert (writer.transactions(), ana.transactions(), owner.transactions("g")) == (
        [],
        [listed],
        [listed],
    )
    with pytest.raises(NotFoundError):
        writer.abort_transaction(listed.id)
    with pytest.raises(AccessError):
        writer._ask("DELETE", f"/transactions/{listed.id}")
    owner.abort_transaction(listed.id)
    with pytest.raises(ExpiredError):
        stuck.__exit__(None, None, None)
    assert (lab.transactions(), lab.gc(retention=0).versions) == ([], 1)


@pytest.mark.parametrize("rival", ["chunk", "group above"])
@pytest.mark.databases("sqlite", "postgres")
def test_a_transaction_that_outlasts_the_history_still_meets_its_rivals(own_lab, rival):
    lab = own_lab
    array = zarr.create_group(lab.store("g")).create_array("a", data=np.ones(2))
    transaction = lab.transaction("g/a" if rival == "chunk" else "g/new")
    store = transaction.__enter__()
    if rival == "chunk":
        zarr.open_array(store)[:], array[:] = 3, 0
    else:
        zarr.create_array(store, data=np.ones(2))
        lab.delete("g", recursive=True)
    lab.gc(retention=0)
    with pytest.raises(ConflictError):
        transaction.__exit__(None, None, None)


def test_a_private_tag_stays_private_once_the_history_has_expired(own_lab, wait):
    (lab := own_lab).store("study").store_bytes("ids/k", b"secret")
    revision = lab.tag("study", "private").revision
    lab.delete("study/ids", recursive=True)
    lab.store("elsewhere").store_bytes("k", b"")
    lab.grant("public", "study", "read")
    wait(31 * 24 * 60), lab.gc()
    with pytest.raises(AccessError):
        zarrbase.connect(lab.url, "").store("study", as_of=revision).load_bytes("ids/k")


def test_the_feed_reports_every_cell_of_thinned_appends_and_a_branch_keeps_its_base(own_lab, wait):
    array = zarr.create_array(own_lab.store("log"), shape=(0,), chunks=(4,), dtype="i4")
    feed, written = own_lab.watch("log", timeout=0), np.zeros(14, bool)
    for value in range(1, 15):
        array.append([value])
        if value == 6:
            own_lab.branch("log", "six")
    wait(46)
    assert own_lab.gc().versions
    for region in (region for change in feed for region in change.regions or ()):
        written[region] = True
    assert written.all()
    assert zarr.open_array(own_lab.store("log", branch="six"))[:].tolist() == [1, 2, 3, 4, 5, 6]
