"""The same work through zarr-python on every store, with no network delay."""

import secrets
import warnings
from contextlib import ExitStack
from functools import partial

from benchmarks import contenders, works
from benchmarks.contenders import POSTGRES, POSTGRES_S3, S3_PEERS, SQLITE
from benchmarks.timing import Timings, print_row

OURS = (POSTGRES, POSTGRES_S3, SQLITE)
SMALL = {POSTGRES: 2.5, POSTGRES_S3: 2, SQLITE: 2}
# Against the better S3 peer.
TARGETS = {
    "write 2,000 x 4 KiB": SMALL,
    "read 2,000 x 4 KiB": SMALL,
    "write 48 x 4 MiB": {POSTGRES: 1.5},
    "read 48 x 4 MiB": {POSTGRES: 1},
    "read 30 chunks in shards, one by one": {POSTGRES: 1},
    "read a band across shards": {POSTGRES: 1},
    "open and walk 211 nodes": {POSTGRES: 1.8},
    "open and walk 5,000 nodes": {POSTGRES: 1.8},
    "open an array, set an attribute": {POSTGRES: 1.5},
}


def compare(everyone, jobs, rounds, targets):
    """The contenders take turns. The first round warms everything up, and is not counted."""
    warnings.filterwarnings("ignore", "Consolidated metadata")
    timings = Timings()
    for sheet in [Timings(), *[timings] * rounds]:
        for work in jobs:
            for title, contender in everyone.items():
                contender.prepare(name := secrets.token_hex(6))
                work(contender, name, partial(sheet.measure, contender=title))
    timings.print_medians()
    ours = [name for name in OURS if name in everyone]
    print_row("Times as fast as the better S3 peer", *ours)
    print_row(*["---"] * (len(ours) + 1))
    for row in timings.rows:
        print_row(
            row, *(timings.ratio(row, n, S3_PEERS, targets.get(row, {}).get(n)) for n in ours)
        )
    return timings.missed


def run(folder, postgres, s3, rounds):
    jobs = [
        works.chunks("2,000 x 4 KiB", 2000, 4 << 10),
        works.chunks("2,000 x 4 KiB, zstd", 2000, 4 << 10, "auto"),
        works.chunks("500 x 128 KiB", 500, 128 << 10),
        works.chunks("48 x 4 MiB", 48, 4 << 20),
        works.shards,
        works.creating,
        works.walking(10, 20),
        works.walking(1, 4998),
        works.editing(50),
        works.dataset(20),
    ]
    with ExitStack() as exits:
        everyone = contenders.local(folder) | contenders.on_s3(s3, s3.endpoint)
        for name in OURS:
            server = exits.enter_context(contenders.start_server(name, folder, postgres, s3))
            everyone[name] = contenders.ours(server.url, server.token)
        return compare(everyone, jobs, rounds, TARGETS)
