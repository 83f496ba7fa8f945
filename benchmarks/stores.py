"""The same work through zarr-python on every store."""

import secrets
from contextlib import ExitStack

import numpy as np
import zarr

from benchmarks import contenders
from benchmarks.contenders import POSTGRES, POSTGRES_S3, S3_PEERS, SQLITE
from benchmarks.timing import Timings, print_row

OURS = (POSTGRES, POSTGRES_S3, SQLITE)
# With a chunk directory, against the better S3 peer.
TARGETS = {"write 2,000 x 4 KiB": 2, "read 2,000 x 4 KiB": 2}


def chunks(label, count, size, compressors):
    data = np.random.default_rng(0).integers(0, 4096, (count, size // 2), np.uint16)

    def work(contender, name, timed):
        with timed(f"write {label}"), contender.open(name, True) as store:
            zarr.create_array(store, data=data, chunks=(1, size // 2), compressors=compressors)
        with timed(f"read {label}"), contender.open(name, False) as store:
            result = zarr.open_array(store, mode="r")[:]
        np.testing.assert_array_equal(result, data)

    return work


def create_tree(store):
    root = zarr.create_group(store)
    for run in range(10):
        group = root.create_group(f"run{run}", attributes={"run": run})
        for scan in range(20):
            group.create_array(f"scan{scan}", shape=(100,), dtype="f4", attributes={"n": scan})


def tree(contender, name, timed):
    with timed("create 211 nodes"), contender.open(name, True) as store:
        create_tree(store)
    with timed("open and walk them"), contender.open(name, False) as store:
        members = zarr.open_group(store, mode="r").members(max_depth=None)
    assert sum(node.attrs.get("n", 0) for _, node in members) == 1900
    with timed("50 x open, set an attribute"):
        for step in range(50):
            with contender.open(name, True) as store:
                zarr.open_array(store, path="run0/scan0").attrs["step"] = step
    with contender.open(name, False) as store:
        assert zarr.open_array(store, path="run0/scan0", mode="r").attrs["step"] == 49


def run(folder, postgres, s3, rounds):
    works = [
        chunks("2,000 x 4 KiB", 2000, 4 << 10, None),
        chunks("2,000 x 4 KiB, zstd", 2000, 4 << 10, "auto"),
        chunks("48 x 4 MiB", 48, 4 << 20, None),
        tree,
    ]
    timings = Timings()
    with ExitStack() as exits:
        everyone = contenders.peers(folder, s3)
        for name in OURS:
            server = exits.enter_context(contenders.start_server(name, folder, postgres, s3))
            everyone[name] = contenders.ours(server)
        # The first round warms everything up, and is not counted.
        for sheet in [Timings(), *[timings] * rounds]:
            for work in works:
                for title, contender in everyone.items():
                    name = secrets.token_hex(6)
                    getattr(contender, "prepare", str)(name)
                    work(contender, name, lambda row, s=sheet, t=title: s.measure(row, t))
    timings.print_medians()
    print_row("Times as fast as the better S3 peer", *OURS)
    print_row(*["---"] * 4)
    for row in timings.rows:
        targets = dict.fromkeys((POSTGRES, SQLITE), TARGETS.get(row))
        print_row(row, *(timings.ratio(row, name, S3_PEERS, targets.get(name)) for name in OURS))
    return timings.missed
