"""Transactions against Icechunk, and work on 100,000 chunks against the bare SQL for its rows."""

import asyncio
import secrets
import sqlite3
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import psycopg
import zarr

import zarrbase
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, S3_PEERS, SQLITE
from benchmarks.support.timing import Timings, print_row
from benchmarks.support.works import create_tree

CHUNKS = 100_000
NODES, WRITE = "create 211 nodes in a transaction", "write 2,000 x 4 KiB in a transaction"
BARE = "one UPDATE of their keys"
MEMORY, ICECHUNK = "MemoryStore", S3_PEERS[1]


class InTransaction:
    def __init__(self, lab):
        self._lab = lab

    @contextmanager
    def open(self, name, writable):
        if writable:
            with self._lab.transaction(name) as store:
                yield store
        else:
            yield self._lab.store(name, read_only=True)


def transactions(everyone, sheet):
    data = np.random.default_rng(0).integers(0, 4096, (2000, 2048), np.uint16)
    for title, contender in everyone.items():
        tree, array = secrets.token_hex(6), secrets.token_hex(6)
        for name in (tree, array):
            getattr(contender, "prepare", str)(name)
        with sheet.measure(NODES, title), contender.open(tree, True) as store:
            create_tree(store)
        with sheet.measure(WRITE, title), contender.open(array, True) as store:
            zarr.create_array(store, data=data, chunks=(1, 2048), compressors=None)
        with contender.open(tree, False) as store:
            assert len(zarr.open_group(store, mode="r").members(max_depth=None)) == 210
        with contender.open(array, False) as store:
            np.testing.assert_array_equal(zarr.open_array(store, mode="r")[:], data)


def fill(lab, path):
    async def write(store):
        for start in range(0, CHUNKS, 1000):
            keys = (f"c/{n // 300}/{n % 300}" for n in range(start, start + 1000))
            await asyncio.gather(*(store.store_bytes_async(key, key.encode()) for key in keys))

    zarr.create_array(lab.store(path), shape=(334, 300), chunks=(1, 1), dtype="u1")
    asyncio.run(write(lab.store(path)))


def rename_by_sql(server, old, new):
    """The least that a move could be: no history, and no check."""
    if server.database_url:
        connection = psycopg.connect(server.database_url)
    else:
        connection = sqlite3.connect(server.folder / "data" / "catalog.sqlite")
    with closing(connection):
        done = connection.execute(
            f"UPDATE entries SET key = '{new}' || substr(key, {len(old) + 1}) "
            f"WHERE key >= '{old}/' AND key < '{old}0'"
        )
        connection.commit()
        assert done.rowcount == CHUNKS + 1


def folders(title, server, sheet):
    lab = zarrbase.connect(server.url, server.token)
    bare, first, second, third = (secrets.token_hex(6) for _ in range(4))
    for path in (bare, first):
        fill(lab, path)
    with sheet.measure(BARE, title):
        rename_by_sql(server, bare, f"{bare}x")
    rename_by_sql(server, f"{bare}x", bare)
    for row, work in [
        ("history", lambda: lab.history(first)),
        ("move", lambda: lab.move(first, second)),
        ("delete", lambda: lab.delete(second)),
        ("restore", lambda: lab.restore(second)),
        ("copy", lambda: lab.copy(second, third)),
    ]:
        with sheet.measure(row, title):
            work()
    assert lab.store(third).load_bytes("c/333/99") == b"c/333/99"
    assert [lab.usage(path).keys for path in (first, second)] == [0, CHUNKS + 1]


def run(folder, postgres, s3, rounds):
    timings, ours = Timings(), (POSTGRES, SQLITE)
    with ExitStack() as exits:
        peers = contenders.local(folder) | contenders.on_s3(s3, s3.endpoint)
        servers = {
            n: exits.enter_context(contenders.start_server(n, folder, postgres)) for n in ours
        }
        everyone = {name: peers[name] for name in (MEMORY, ICECHUNK)} | {
            name: InTransaction(zarrbase.connect(s.url, s.token)) for name, s in servers.items()
        }
        for sheet in [Timings(), *[timings] * (3 * rounds)]:
            transactions(everyone, sheet)
        for _ in range(rounds):
            for name, server in servers.items():
                folders(name, server, timings)
    timings.print_medians()
    print_row("Ratio", *ours)
    print_row(*["---"] * 3)
    for row, target in ((NODES, 1), (WRITE, None)):
        ratios = (timings.ratio(row, name, [ICECHUNK], target) for name in ours)
        print_row(f"{row}: times as fast as Icechunk", *ratios)
    costs = (timings.cost((NODES, name), (NODES, MEMORY), 1.4) for name in ours)
    print_row(f"{NODES}: times MemoryStore's time", *costs)
    for row in ("move", "restore"):
        costs = (timings.cost((row, name), (BARE, name), 3) for name in ours)
        print_row(f"{row}: times the UPDATE's time", *costs)
    return timings.missed
