"""The database's bytes for each chunk and each node, with 10 million chunks in one catalog."""

import sqlite3
from contextlib import closing
from itertools import product

import numpy as np
import psycopg
import zarr

import zarrbase
from benchmarks.search import SMALL, load
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.timing import Timings, print_row
from zarrbase.client.transport import batches
from zarrbase.client.transport.batches import Put
from zarrbase.client.transport.event_loops import run as wait_for

ARRAYS, SHAPE = 400, (25, 25, 40)
CHUNKS = ARRAYS * int(np.prod(SHAPE))


def database_bytes(server):
    if server.database_url:
        with psycopg.connect(server.database_url) as connection:
            return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]
    with closing(sqlite3.connect(server.folder / "data/catalog.sqlite")) as connection:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return connection.execute(size).fetchone()[0]


def fill(lab):
    """An array's chunks go in one batch, in zarr's order. Through zarr it would take an hour."""
    names = ["c/{}/{}/{}".format(*place) for place in product(*map(range, SHAPE))]
    for number in range(ARRAYS):
        path = f"microscopy/2026/plate{number // 20:02}/well{number % 20:02}"
        zarr.create_array(
            lab.store(path), shape=SHAPE, chunks=(1, 1, 1), dtype="u8", compressors=None
        )
        puts = [
            Put.of(f"{path}/{name}", "set", n.to_bytes(8, "little")) for n, name in enumerate(names)
        ]
        wait_for(batches.send(lab.endpoint, puts))
    return path


def run(folder, postgres, s3, rounds):
    timings, sizes = Timings(), {}
    for name in (POSTGRES, SQLITE):
        with contenders.start_server(name, folder, postgres) as server:
            lab, empty = zarrbase.connect(server.url, server.token), database_bytes(server)
            with timings.measure("store 1,000 chunks", name, per=CHUNKS / 1000):
                array = zarr.open_array(lab.store(fill(lab)))
            full = database_bytes(server)
            load(Timings(), name, lab, range(SMALL))
            sizes[name] = (full - empty) / CHUNKS, (database_bytes(server) - full) / SMALL
            for _ in range(rounds):
                with timings.measure("read one chunk among them", name, per=25):
                    found = [array[n, 0, 0] for n in range(25)]
                assert found == list(range(0, 25_000, 1000))
                with timings.measure("write one", name, per=25):
                    for n in range(25):
                        array[n, 1, 1] = 7
    timings.print_medians()
    print_row("Database bytes", "For a chunk", "For a node")
    print_row(*["---"] * 3)
    for name, each in sizes.items():
        print_row(name, *(f"{size:,.0f}" for size in each))
    return timings.missed
