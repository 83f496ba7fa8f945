"""Dataset queries at 100,000 nodes and at a million, and how soon derived fields follow."""

import asyncio
import random
import time
from contextlib import ExitStack
from itertools import batched

import numpy as np
import zarr

import zarrbase
from benchmarks.search import ARRAY, GROUP, LARGE, SMALL, search, settle
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.timing import Timings, figure, print_row

NAMES = "tas", "pr", "psl", "uas", "vas", "huss", "rsds", "clt"
NODES, DAYS = len(NAMES) + 2, 30  # Of one dataset.
TIME = ARRAY | {
    "shape": [DAYS],
    "data_type": "int32",
    "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [DAYS]}},
    "codecs": ARRAY["codecs"][:1],
    "dimension_names": ["time"],
    "attributes": {"units": "days since 1900-01-01"},
}
NODE_QUERY = "nodes: source = 'model7'"
# Each has some tens of matches, all among the first 100,000 nodes.
QUERIES = {
    "a source, a variable and a time range": "source = 'model7' and standard_name = 'tas' and "
    "@coords.time between 1900-01-01 and 1924-12-31",
    "a variable and a time range": "standard_name = 'tas' and "
    "@coords.time between 1910-03-01 and 1910-03-07",
}
FIRST_PAGE, FOLLOW = "the first 100 of all", "a write reaches @coords"


def documents_of(number):
    """A month of one model. Later datasets have other models and later times."""
    chance, path = random.Random(number), f"project{number // 100}/set{number % 100}"
    source = f"model{number // (SMALL // NODES) * 250 + chance.randrange(250)}"
    found = {f"{path}/zarr.json": GROUP | {"attributes": {"source": source, "run": number}}}
    for name in NAMES:
        own = {"dimension_names": ["y", "x"], "attributes": {"standard_name": name, "units": "1"}}
        found[f"{path}/{name}/zarr.json"] = ARRAY | own
    days = np.arange(DAYS, dtype="<i4") + number
    return found | {f"{path}/time/zarr.json": TIME}, (f"{path}/time/c/0", days.tobytes())


async def store_chunks(store, chunks):
    await asyncio.gather(*(store.store_bytes_async(key, data) for key, data in chunks))


def load(lab, numbers):
    for some in batched(map(documents_of, numbers), 1000, strict=False):
        lab.store().store_meta_many({k: d for documents, _ in some for k, d in documents.items()})
        asyncio.run(store_chunks(lab.store(), [chunk for _, chunk in some]))
    start = time.perf_counter()
    lab.wait_for_index()
    return time.perf_counter() - start


def follow(timings, name, lab, day):
    array = zarr.open_array(lab.store("project0/set0/time"))
    array[-1] = day
    query = f"@coords.time >= {np.datetime64('1900-01-01') + day}"
    with timings.measure(FOLLOW, name):
        while not lab.search(query, under="project0/set0"):
            time.sleep(0.01)


def run(folder, postgres, s3, rounds):
    timings, sizes = Timings(), {"": (0, SMALL), ", a million": (SMALL, LARGE)}
    with ExitStack() as exits:
        servers = {
            name: exits.enter_context(contenders.start_server(name, folder, postgres))
            for name in (POSTGRES, SQLITE)
        }
        labs = {name: zarrbase.connect(s.url, s.token) for name, s in servers.items()}
        for suffix, (first, last) in sizes.items():
            for name, lab in labs.items():
                behind = load(lab, range(first // NODES, last // NODES))
                print(f"{name}{suffix}: the index was current {figure(behind)} s after the load.")
            settle(servers[POSTGRES].arguments[1])
            for _ in range(rounds):
                for name, lab in labs.items():
                    search(
                        timings,
                        NODE_QUERY,
                        name + suffix,
                        lambda lab=lab: [*lab.search("source = 'model7'")],
                    )
                    for row, query in (QUERIES | {FIRST_PAGE: ""}).items():
                        found = lab.datasets(query, limit=100)
                        search(timings, row, name + suffix, lambda found=found: [*found])
        for number in range(rounds):
            for name, lab in labs.items():
                follow(timings, name, lab, 100 + number)
    print()
    timings.print_medians()
    print_row("Times as long", *servers)
    print_row(*["---"] * 3)
    for row in QUERIES:
        costs = (timings.cost((row, name), (NODE_QUERY, name), 3) for name in servers)
        print_row(f"{row}: as the node query", *costs)
        costs = (timings.cost((row, f"{name}, a million"), (row, name), 2) for name in servers)
        print_row(f"{row}: at a million as at 100,000", *costs)
    late = [name for name in servers if max(timings.rows[FOLLOW][name]) > 2000]
    return timings.missed + [f"{FOLLOW} took over 2 s on {name}" for name in late]
