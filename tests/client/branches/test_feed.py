"""The change feed gives each change once, in order."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import zarr

from tests.client.branches.conftest import append
from tests.conftest import new_user
from zarrbase import AccessError, ExpiredError, InvalidError

pytestmark = pytest.mark.databases("sqlite", "postgres")


def test_the_feed_describes_each_change_and_resumes_at_any_cursor(lab, ana, clim):
    feed, start = lab.watch(clim, timeout=0), lab.revision()
    lab.store(f"{clim}-other").store_bytes("k", b"")
    append(ana.store(clim), 6)
    lab.attrs(clim).update(gain=np.float32(2), n=1)
    lab.move(f"{clim}/x", f"{clim}/y")
    lab.purge(f"{clim}/y")
    found = list(feed)
    assert [(c.path.removeprefix(clim), c.kind) for c in found if c.kind != "written"] == [
        *(("/temp", "resized"), ("/time", "resized"), ("", "added"), ("", "added")),
        ("/y", "purged"),
    ]
    [written] = (c for c in found if c.path == f"{clim}/temp" and c.regions)
    assert (written.regions, written.author) == ([np.s_[4:7, 0:4]], ana.user)
    assert list(lab.watch(clim, after=start, timeout=0)) == found
    for count, change in enumerate(found, 1):
        assert list(lab.watch(clim, after=change.cursor, timeout=0)) == found[count:]


async def test_a_waiting_watcher_is_woken(lab, path):
    feed = lab.watch(path)
    waiting = asyncio.ensure_future(anext(feed))
    await asyncio.sleep(0.1)
    await lab.store(path).store_bytes_async("k", b"")
    assert (await asyncio.wait_for(waiting, 5)).path == f"{path}/k"


def test_a_branch_has_its_own_feed_and_shows_in_the_main_one_when_merged(lab, clim):
    lab.branch(clim, "fix")
    main, side = (lab.watch(clim, branch=name, timeout=0) for name in (None, "fix"))
    lab.attrs(clim, branch="fix")["a"] = 1
    lab.attrs(clim)["b"] = 1
    lab.merge(clim, "fix")
    assert [(c.attribute, c.action) for c in main] == [("b", "write"), ("a", "merge")]
    assert [(c.attribute, c.action) for c in side] == [("a", "write"), ("b", "merge")]


def test_a_watcher_sees_what_it_may_read_until_it_loses_access(lab, path):
    theirs = new_user(lab, {f"{path}/open": "read"})
    feed = theirs.watch(path)
    zarr.create_group(lab.store(f"{path}/hidden"))
    lab.move(f"{path}/hidden", f"{path}/open")
    change = next(feed)
    assert (change.path, change.kind, change.old) == (f"{path}/open", "created", None)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(next, feed)
        time.sleep(0.1)
        lab.revoke(theirs.user, f"{path}/open")
        lab.attrs(f"{path}/open")["secret"] = 1
        assert isinstance(waiting.exception(5), AccessError)


def test_a_cursor_expires_with_the_changes_after_it(own_lab):
    own_lab.store("a").store_bytes("k", b"1")
    behind, idle = (own_lab.watch(folder, timeout=0) for folder in "ab")
    own_lab.store("a").store_bytes("k", b"2")
    own_lab.gc(retention=0)
    own_lab.store("b").store_bytes("k", b"")
    assert [change.path for change in idle] == ["b/k"]
    with pytest.raises(ExpiredError, match="older than the history"):
        next(behind)
    for cursor in (99, "v1", -1):
        with pytest.raises(InvalidError):
            next(own_lab.watch("a", after=cursor))


def test_server_sent_events_carry_their_cursors(lab, clim, http):
    start = lab.revision()
    lab.attrs(clim).update(a=float("nan"), b="two\nlines")
    asked = {"params": {"path": clim, "after": 0}, "headers": {"last-event-id": str(start)}}
    with http.stream("GET", "/api/v1/watch", **asked) as reply:
        assert reply.headers["content-type"] == "text/event-stream"
        lines = filter(None, reply.iter_lines())
        first_id, first, second_id, _, _ = islice(lines, 5)
        lab.attrs(clim)["c"] = 1
        later = next(line for line in lines if line.startswith("data: "))
    assert (first_id, second_id) == (f"id: {start + 1}:1", f"id: {start + 1}")
    assert [json.loads(line[6:])["attribute"] for line in (first, later)] == ["a", "c"]


def test_a_watcher_does_not_hold_up_a_restart_and_goes_on_after_it(own_server, own_lab):
    feed = own_lab.watch("a")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(next, feed)
        time.sleep(0.1)
        began = time.monotonic()
        own_server.stop()
        assert time.monotonic() - began < 8  # uvicorn would wait for 30 seconds.
        own_server.start()
        own_lab.store("a").store_bytes("k", b"")
        assert waiting.result(20).path == "a/k"
