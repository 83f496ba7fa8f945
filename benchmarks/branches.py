"""Branches, diffs, merges and the change feed, on arrays of 100,000 chunks and of 1,000."""

import asyncio
import secrets
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import zarr

import zarrbase
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, S3_PEERS, SQLITE
from benchmarks.support.timing import Timings, figure, print_row

SIDE, CHANGED, WATCHERS = 32, 100, 200  # A chunk of 32 x 32 uint16 has 2 KiB.
SIZES = {"100,000": (250, 400), "1,000": (25, 40)}  # In chunks.
ICECHUNK = S3_PEERS[1]
TRAFFIC = {
    "read 2,000 chunks": lambda array, _: array[: 5 * SIDE],
    "read 100 single chunks": lambda array, _: [array[0, n * SIDE] for n in range(100)],
    "write 2,000 chunks": lambda array, n: array.set_basic_selection(slice(5 * SIDE), n),
    "write 100 single chunks": lambda array, n: [
        array.blocks.__setitem__((7, k), n) for k in range(100)
    ],
}
LATENCY, ALONE, WATCHED = "a change reaches a watcher", "300 edits", "300 edits, 200 idle watchers"


def create(store, grid):
    shape = tuple(SIDE * count for count in grid)
    array = zarr.create_array(store, shape=shape, chunks=(SIDE, SIDE), dtype="u2", compressors=None)
    array[:] = np.ones(shape, "u2")


def scatter(store, value):
    """Rewrite 100 chunks from all over the array."""
    array = zarr.open_array(store)
    chosen = np.random.default_rng(value).choice(array.nchunks, CHANGED, replace=False)
    with ThreadPoolExecutor(8) as pool:
        places = zip(*np.unravel_index(chosen, array.cdata_shape), strict=True)
        list(pool.map(lambda at: array.blocks.__setitem__(tuple(map(int, at)), value), places))


def ours(title, lab, size, value, sheet):
    path, name = f"a{size}", secrets.token_hex(4) + "x"
    with sheet.measure(f"branch, {size}", title):
        lab.branch(path, name)
    with ExitStack() as exits:
        scatter(exits.enter_context(lab.transaction(path, branch=name)), value)
        with sheet.measure(f"commit 100 chunks, {size}", title):
            exits.close()
    lab.attrs(path)["n"] = value  # The main line has moved on.
    with sheet.measure(f"diff, {size}", title):
        [change] = lab.diff(path, branch=name)
    assert (
        sum((a.stop - a.start) * (b.stop - b.start) for a, b in change.regions) == CHANGED * SIDE**2
    )
    with sheet.measure(f"merge, {size}", title):
        lab.merge(path, name)
    merged = zarr.open_array(lab.store(path))
    assert all((merged[region] == value).all() for region in change.regions)
    lab.delete_branch(path, name)


def theirs(repository, size, value, sheet):
    name = secrets.token_hex(4)
    with sheet.measure(f"branch, {size}", ICECHUNK):
        repository.create_branch(name, repository.lookup_branch("main"))
    session = repository.writable_session(name)
    scatter(session.store, value)
    with sheet.measure(f"commit 100 chunks, {size}", ICECHUNK):
        session.commit("benchmark")
    with sheet.measure(f"diff, {size}", ICECHUNK):
        found = repository.diff(from_branch="main", to_branch=name)
    assert sum(map(len, found.updated_chunks.values())) == CHANGED


def traffic(title, lab, value, sheet):
    """Each round has a new branch, so its reads go through to the base and its writes are first."""
    path, name = "a100,000", f"b{value}"
    lab.branch(path, name)
    lines = [("main", None), ("branch", name)][:: 1 if value % 2 else -1]
    for row, work in TRAFFIC.items():
        for line, branch in lines:
            array = zarr.open_array(lab.store(path, branch=branch))
            with sheet.measure(f"{row}, {line}", title):
                work(array, value)
    lab.delete_branch(path, name)


def latency(lab):
    """The milliseconds from the start of each write until a waiting watcher has it."""

    async def measure():
        feed, times = lab.watch("scans"), []
        for n in range(30):
            waiting = asyncio.ensure_future(anext(feed))
            await asyncio.sleep(0.02 + n / 1000)
            start = time.perf_counter()
            await lab.store("scans").store_bytes_async(secrets.token_hex(4), b"")
            await waiting
            times.append((time.perf_counter() - start) * 1000)
        return times

    return asyncio.run(measure())


@contextmanager
def idle_watchers(server):
    headers = {"authorization": f"Bearer {server.token}"}
    limits = httpx.Limits(max_connections=WATCHERS)
    with (
        httpx.Client(headers=headers, limits=limits, trust_env=False) as http,
        ExitStack() as exits,
    ):
        for n in range(WATCHERS):
            reply = exits.enter_context(
                http.stream("GET", f"{server.url}/api/v1/watch?path=idle{n}")
            )
            assert reply.status_code == 200
        time.sleep(0.5)
        yield


def edits(title, server, lab, sheet):
    def measure(row):
        with sheet.measure(row, title):
            for n in range(300):
                attributes["n"] = n

    attributes = lab.attrs("a1,000")
    measure(ALONE)
    with idle_watchers(server):
        measure(WATCHED)
    time.sleep(0.5)


def run(folder, postgres, s3, rounds):
    timings, names, repositories = Timings(), (POSTGRES, SQLITE), {}
    peer = contenders.on_s3(s3, s3.endpoint)[ICECHUNK]
    for size, grid in SIZES.items():
        repositories[size] = peer.prepare(name := secrets.token_hex(6))
        with zarr.config.set(contenders.TUNING), peer.open(name, True) as store:
            create(store, grid)
    for title in names:
        with contenders.start_server(title, folder, postgres) as server:
            lab = zarrbase.connect(server.url, server.token)
            for size, grid in SIZES.items():
                create(lab.store(f"a{size}"), grid)
            for value, sheet in enumerate([Timings(), *[timings] * rounds], 2):
                for size in SIZES:
                    ours(title, lab, size, value, sheet)
                    if title == POSTGRES:
                        with zarr.config.set(contenders.TUNING):
                            theirs(repositories[size], size, value, sheet)
            for value, sheet in enumerate([Timings(), *[timings] * (2 * rounds)], 100):
                traffic(title, lab, value, sheet)
                edits(title, server, lab, sheet)
            timings.rows[LATENCY][title] = latency(lab)
    timings.print_medians()
    report(timings, names)
    return timings.missed


def report(timings, names):
    print_row("Ratio", *names)
    print_row(*["---"] * 3)
    for row in TRAFFIC:
        costs = (timings.cost((f"{row}, branch", n), (f"{row}, main", n), 1.2) for n in names)
        print_row(f"{row}: times the main line's time", *costs)
    for row in ("diff", "merge"):
        costs = (timings.cost((f"{row}, 100,000", n), (f"{row}, 1,000", n), 2) for n in names)
        print_row(f"{row}: times its time on 1,000 chunks", *costs)
    for row in ("branch", "commit 100 chunks", "diff"):
        ratios = (timings.ratio(f"{row}, 100,000", name, [ICECHUNK]) for name in names)
        print_row(f"{row}: times as fast as Icechunk", *ratios)
    costs = (timings.cost((WATCHED, name), (ALONE, name), 1.1) for name in names)
    print_row("200 idle watchers: times a writer's time", *costs)
    waits = [timings.rows[LATENCY][name] for name in names]
    texts = (f"{figure(statistics.median(w))}, at worst {figure(max(w))}" for w in waits)
    print_row(f"{LATENCY}: ms, at most 100", *texts)
    timings.missed += [f"{LATENCY}: {max(w):.0f} ms against 100" for w in waits if max(w) > 100]
