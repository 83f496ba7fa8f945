"""The same work on every store, with no network delay. JOBS=word picks jobs by name."""

import os
import secrets
import warnings
from contextlib import ExitStack
from functools import partial

from benchmarks.support import contenders, works
from benchmarks.support.contenders import (
    PEERS,
    POSTGRES,
    POSTGRES_S3,
    PYTHON_PEERS,
    SQLITE,
    ThroughZarr,
)
from benchmarks.support.timing import Timings, print_row

OURS = (POSTGRES, POSTGRES_S3, SQLITE)
# For Postgres with a chunk directory, against the best peer.
TARGETS = {
    "write 2,000 x 4 KiB": 4,
    "read 2,000 x 4 KiB": 3,
    "write 1,024 x 32 KiB, zstd": 3,
    "read 1,024 x 32 KiB, zstd": 2,
    "write 48 x 4 MiB": 2,
    "read 48 x 4 MiB": 1.2,
    "write 16 shards, zstd": 0.8,
    "read 16 shards, zstd": 0.5,
    "read 30 chunks in shards, one by one": 1.5,
    "xarray and Dask: write": 1.5,
    "xarray and Dask: mean": 1.2,
    "xarray: one point's series": 3,
    "xarray: 20 daily appends": 1.5,
    "open and walk 211 nodes": 1.8,
    "open and walk 5,000 nodes": 1.8,
    "open an array, set an attribute": 1.2,
}
# Against the best of those that use zarr-python.
PYTHON_TARGETS = {"read 16 shards, zstd": 2}
ARRAY_JOBS = {
    "small": lambda: works.chunks("2,000 x 4 KiB", 2000, 4 << 10),
    "zstd": lambda: works.chunks("1,024 x 32 KiB, zstd", 1024, 32 << 10, "auto"),
    "data": lambda: works.creating_with_data("1,024 x 32 KiB, zstd", 1024, 32 << 10),
    "large": lambda: works.chunks("48 x 4 MiB", 48, 4 << 20),
    "shards": works.shards,
}


def compare(everyone, jobs, rounds, targets, python_targets=None):
    """The contenders take turns. The first round warms everything up, and is not counted."""
    warnings.filterwarnings("ignore", "Consolidated metadata")
    timings = Timings()
    chosen = [make() for name, make in jobs.items() if os.environ.get("JOBS", "") in name]
    for sheet in [Timings(), *[timings] * rounds]:
        for work in chosen:
            for title, contender in everyone.items():
                if isinstance(contender, ThroughZarr) or not getattr(work, "needs_zarr", True):
                    contender.prepare(name := secrets.token_hex(6))
                    work(contender, name, partial(sheet.measure, contender=title))
    timings.print_medians()
    ours = [name for name in OURS if name in everyone]
    print_row("Times as fast as the best peer", *ours)
    print_row(*["---"] * (len(ours) + 1))

    def print_ratios(title, row, peers, target):
        present = [peer for peer in peers if peer in timings.rows[row]]
        aims = {POSTGRES: target}
        print_row(title, *(timings.ratio(row, name, present, aims.get(name)) for name in ours))

    for row in timings.rows:
        print_ratios(row, row, PEERS, targets.get(row))
        if target := (python_targets or {}).get(row):
            print_ratios(f"{row}, against zarr-python only", row, PYTHON_PEERS, target)
    return timings.missed


def run(folder, postgres, s3, rounds):
    jobs = {
        **ARRAY_JOBS,
        "climate": lambda: works.climate(200, 20),
        "atomic": lambda: works.atomic_climate(200),
        "create nodes": lambda: works.creating,
        "walk few": lambda: works.walking(10, 20),
        "walk many": lambda: works.walking(1, 4998),
        "attribute": lambda: works.editing(50),
        "variables": lambda: works.dataset(20),
    }
    with ExitStack() as exits:
        everyone = contenders.limit() | contenders.peers(s3, s3.endpoint, folder)
        for name in OURS:
            server = exits.enter_context(contenders.start_server(name, folder, postgres, s3))
            everyone[name] = contenders.ours(server.url, server.token)
        return compare(everyone, jobs, rounds, TARGETS, PYTHON_TARGETS)
