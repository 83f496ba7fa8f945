"""Large input: its cost at ten times the usual size, the time to refuse it, and others' waits."""

import gzip
import json
import multiprocessing
import re
import time
from contextlib import suppress
from functools import partial
from itertools import count, product
from pathlib import Path

import numpy as np
import psutil

import zarrbase
from benchmarks.search import GROUP
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.timing import Timings, figure, print_row
from tests.conftest import http_client
from tests.faults.test_limits import TOO_MUCH

NAMES = POSTGRES, SQLITE
MOST_GROWTH = 20  # For ten times the input, with room for noise.
MOST_WAIT = 100  # Milliseconds, for a reader beside other work.


def node(**attributes):
    return GROUP | {"attributes": attributes}


def floats(megabytes):
    return np.random.default_rng(0).random(megabytes * 52_000).tolist()


def documents(given):
    return lambda lab, _: (lab.store().store_meta_many(given), lab.store().load_meta_many(given))


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 0


def value(size):
    data = np.ones(size, "u1")
    return lambda lab, _: (lab.store().store_bytes("v", data), lab.store().load_bytes("v"))


def gzipped(megabytes):
    body = gzip.compress(json.dumps({"document": node(a=floats(megabytes))}).encode(), 1)
    sent = {"content": body, "headers": {"Content-Encoding": "gzip"}}
    return lambda _, http: http.put("/api/v1/metadata/zarr.json", **sent).raise_for_status()


def query(text):
    return lambda lab, _: lab.search(text).count()


WORKS = {
    "1,000 keys of 200 bytes": lambda n: documents(
        {f"{i:0{190 * n}}/zarr.json": GROUP for i in range(1000)}
    ),
    "1,000 documents 12 deep": lambda n: documents(
        {f"{i}/zarr.json": node(a=nested(12 * n)) for i in range(1000)}
    ),
    "A document of 5 MB": lambda n: documents({"zarr.json": node(a=floats(5 * n))}),
    "The same in gzip": lambda n: gzipped(5 * n),
    "A value of 100 MB": lambda n: value(n * 10**8),
    "A batch of 10,000 documents": lambda n: documents(
        {f"{i}/zarr.json": node(a=i) for i in range(10_000 * n)}
    ),
    "A query of 20 conditions": lambda n: query(" or ".join(f"a{i} = 1" for i in range(20 * n))),
    "A query of 10,000 values": lambda n: query(f"a in {tuple(range(10_000 * n))}"),
}


def peak_megabytes(server):
    """That of its largest process."""
    top, peaks = psutil.Process(server.process.pid), []
    for process in (top, *top.children(recursive=True)):
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", status))
    return max(peaks) >> 10


def growth(start):
    timings, peaks = Timings(), {}
    for (row, make), name, scale in product(WORKS.items(), NAMES, (1, 10)):
        work = make(scale)
        with start(name) as server, http_client(server) as http:
            lab = zarrbase.connect(server.url, server.token)
            lab.search("a = 1").count()
            with timings.measure(row, (name, scale)):
                work(lab, http)
            peaks[row, name, scale] = peak_megabytes(server)
    print_row("Usual and ten times: ms; the server's peak MB", *NAMES)
    print_row(*["---"] * 3)
    for row in WORKS:
        cells = []
        for name in NAMES:
            small, large = (timings.median(row, (name, n)) for n in (1, 10))
            cells.append(
                f"{figure(small)}, {figure(large)}; {peaks[row, name, 1]}, {peaks[row, name, 10]}"
            )
            if large / small > MOST_GROWTH:
                yield f"{row}, {name}: grew {figure(large / small)}x"
        print_row(row, *cells)


def refusals(start):
    timings = Timings()
    with start(SQLITE) as server, http_client(server) as http:
        zarrbase.connect(server.url, server.token).store("node").store_meta("zarr.json", GROUP)
        for case, (make, _) in TOO_MUCH.items():
            method, url, body, headers = make()
            with timings.measure(case, "Refused in"):
                assert http.request(method, url, content=body, headers=headers).is_client_error
    print()
    timings.print_medians()


def bystander(url, token, writes, is_ready, is_done, longest):
    store = zarrbase.Store(url, "other", token=token)
    store.store_bytes("k", b"")
    is_ready.set()
    while not is_done.wait(0.01):
        start = time.perf_counter()
        store.store_bytes("k", b"") if writes else store.load_bytes("k")
        longest.value = max(longest.value, time.perf_counter() - start)


def beside(server, work):
    """The milliseconds of `work`, and of a reader's and a writer's longest calls meanwhile."""
    context = multiprocessing.get_context("spawn")
    is_done, others = context.Event(), []
    for writes in (False, True):
        is_ready, longest = context.Event(), context.Value("d", 0)
        given = server.url, server.token, writes, is_ready, is_done, longest
        others.append((process := context.Process(target=bystander, args=given), longest))
        process.start()
        is_ready.wait()
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    is_done.set()
    return [
        1000 * seconds,
        *(process.join() or 1000 * longest.value for process, longest in others),
    ]


def waits(start):
    large, rows = node(a=floats(50)), {}
    texts = {
        f"t/{n}/zarr.json": node(t=[f"{i} {'a' * 200}" for i in range(100)]) for n in range(100)
    }
    slow = " or ".join(f"t like '%{'a' * 20}b{n}%'" for n in range(90))
    for name in NAMES:
        with start(name) as server:
            lab = zarrbase.connect(server.url, server.token)
            lab.store().store_meta_many(texts)
            store, attrs = lab.store("large"), lab.attrs("large")
            for row, work in {
                "Store a 50 MB document": partial(store.store_meta, "zarr.json", large),
                "Load it": partial(store.load_meta, "zarr.json"),
                "Set an attribute in it": partial(attrs.update, n=1),
                "A slow query": lab.search(slow).count,
            }.items():
                rows.setdefault(row, []).append(times := beside(server, work))
                if times[1] > MOST_WAIT:
                    yield f"{row}, {name}: a reader waited {figure(times[1])} ms"
    print_row("ms: its own; the longest read, and write, beside it", *NAMES)
    print_row(*["---"] * 3)
    for row, cells in rows.items():
        print_row(row, *("{}; {}, {}".format(*map(figure, times)) for times in cells))


def run(folder, postgres, s3, rounds):
    numbers = count()

    def start(name):
        return contenders.start_server(name, folder / str(next(numbers)), postgres)

    missed = list(growth(start))
    refusals(start)
    return [*missed, *waits(start)]
