"""Typed attributes through the Python client: one at a time beside Tiled, and large ones."""

from contextlib import ExitStack

import numpy as np

import zarrbase
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.tiled_server import Tiled
from benchmarks.support.timing import Timings, print_row

GROUP = {"zarr_format": 3, "node_type": "group"}
USUAL = {f"name{n}": f"value {n}" for n in range(20)} | {"step": 0}
READ, PATCH = "read one attribute of 21", "patch one attribute of 21"
CALLS = 200
LARGE = {
    "a million float32": lambda: {"wave": np.random.default_rng(0).random(10**6, "f4")},
    "100,000 attributes": lambda: {f"name{n}": np.int32(n) for n in range(10**5)},
    "50 MB of text": lambda: {f"name{n}": f"{n:05}" * 10_000 for n in range(1000)},
}


def one_at_a_time(timings, name, patch, read):
    with timings.measure(PATCH, name, per=CALLS):
        for step in range(CALLS):
            patch(step)
    with timings.measure(READ, name, per=CALLS):
        seen = [read() for _ in range(CALLS)]
    assert seen == [CALLS - 1] * CALLS


def large(timings, name, lab, label, values):
    store, attrs = lab.store("large"), lab.attrs("large")
    with timings.measure(f"store {label}", name):
        store.store_meta("zarr.json", GROUP | {"attributes": values | {"step": 0}})
    with timings.measure(f"load {label}", name):
        loaded = store.load_meta("zarr.json")["attributes"]
    with timings.measure(f"read one beside {label}", name):
        assert attrs["step"] == loaded.pop("step")
    with timings.measure(f"patch one beside {label}", name):
        attrs["step"] = 1
    np.testing.assert_equal(loaded, values)


def run(folder, postgres, s3, rounds):
    timings = Timings()
    with ExitStack() as exits:
        node = (
            exits.enter_context(Tiled(folder, postgres))
            .client()
            .create_container("n", metadata=USUAL)
        )
        calls = {
            "Tiled": (
                lambda step: node.patch_metadata(
                    [{"op": "replace", "path": "/step", "value": step}]
                ),
                lambda: node.refresh().metadata["step"],
            )
        }
        labs = {}
        for name in (POSTGRES, SQLITE):
            server = exits.enter_context(contenders.start_server(name, folder, postgres))
            labs[name] = zarrbase.connect(server.url, server.token)
            labs[name].store("n").store_meta("zarr.json", GROUP | {"attributes": USUAL})
            attrs = labs[name].attrs("n")
            calls[name] = (lambda step, a=attrs: a.update(step=step), lambda a=attrs: a["step"])
        for sheet in [Timings(), *[timings] * rounds]:
            for name, (patch, read) in calls.items():
                one_at_a_time(sheet, name, patch, read)
        for label, make in LARGE.items():
            values = make()
            for name, lab in list(labs.items()) * min(rounds, 3):
                large(timings, name, lab, label, values)
    timings.print_medians()
    print_row("Times as fast as Tiled", POSTGRES, SQLITE)
    print_row(*["---"] * 3)
    for row in (READ, PATCH):
        print_row(row, *(timings.ratio(row, name, ["Tiled"], 10) for name in labs))
    return timings.missed
