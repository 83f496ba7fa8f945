"""Calls, commands and pages on a catalog, and on one ten times as large in each of several ways.

Work on one node should take no longer, and work on them all at most ten times as long.
"""

import io
import os
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from itertools import product
from tempfile import mkdtemp
from unittest.mock import patch

import numpy as np
import zarr

import zarrbase
from benchmarks.search import ARRAY, GROUP, attributes_of, settle
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.timing import Timings, figure, print_row
from tests.support.visitor import Visitor
from zarrbase import cli

SAME, LINEAR = 3, 20  # The most that either may grow, with room for noise.
LONG = "a-rather-long-name-" * 8


def fill(lab, scale):
    """Many nodes with long names, many chunks, a deep tree, many attributes, and a long past."""
    nodes = {
        f"{LONG}{n}/zarr.json": ARRAY | {"attributes": attributes_of(n)} for n in range(500 * scale)
    }
    lab.store("wide").store_meta_many({"zarr.json": GROUP} | nodes)
    zarr.create_array(lab.store("chunky"), data=np.arange(1, 1000 * scale), chunks=(1,))
    deep = {"d/" * n + "zarr.json": GROUP for n in range(20 * scale)}
    lab.store("deep").store_meta_many(deep)
    many = {f"a{n}": np.float32(n) for n in range(500 * scale)}
    lab.store("annotated").store_meta("zarr.json", GROUP | {"attributes": many})
    zarr.create_array(lab.store("busy"), data=np.arange(9))
    for n in range(30 * scale):
        lab.attrs("busy")["step"] = n
        lab.tag("busy", f"v{n}")
        lab.store(f"gone/{n}").store_meta("zarr.json", GROUP)
        lab.delete(f"gone/{n}")
        lab.create_user(f"user{n}")
        lab.grant(f"user{n}", f"gone/{n}", "read")


def calls(lab, visitor, folder, scale):
    one, deepest = f"wide/{LONG}7", "deep" + "/d" * (20 * scale - 1)

    def page(url):
        return lambda: visitor.get(url).raise_for_status()

    def whole(path):
        def move():
            lab.move(path, "elsewhere")
            lab.move("elsewhere", path)

        def copy():
            lab.copy(path, "copy")
            lab.purge("copy")

        def transfer():
            zarrbase.export_data(lab.store(path), target := f"{mkdtemp(dir=folder)}/out")
            zarrbase.import_data(target, lab.store("imported"))
            lab.purge("imported")

        return {
            f"{path}: move and back": move,
            f"{path}: copy and purge": copy,
            f"{path}: delete and restore": lambda: (
                lab.delete(path, recursive=True),
                lab.restore(path),
            ),
            f"{path}: export, import and purge": transfer,
            f"{path}: usage": lambda: lab.usage(path),
            f"{path}: history": lambda: lab.history(path, limit=2),
        }

    same = {
        "a node, by node()": lambda: lab.node(one),
        "a node, by zarr": lambda: zarr.open_array(lab.store(one)),
        "set an attribute": lambda: lab.attrs(one).update(n=1),
        "read one of many attributes": lambda: lab.attrs("annotated")["a7"],
        "read one of many chunks": lambda: zarr.open_array(lab.store("chunky"))[7],
        "write one of many chunks": lambda: zarr.open_array(lab.store("chunky")).__setitem__(7, 8),
        "read at a tag": lambda: lab.attrs("busy", as_of="v7")["step"],
        "the latest 20 events of a busy node": lambda: lab.history("busy", limit=20),
        "search, first 50": lambda: list(lab.search("temperature > 3", sort="taken", limit=50)),
        "fields": lambda: lab.fields("busy"),
        "whoami": lab.whoami,
        "page: a large folder": page("/browse/wide"),
        "page: many attributes": page("/browse/annotated"),
        "page: a search": page("/search?q=temperature>3"),
    }
    linear = {
        "open the deepest group": lambda: zarr.open_group(lab.store(deepest)),
        "set one of many attributes": lambda: lab.attrs("annotated").update(n=1),
        "ls": lambda: list(lab.ls("wide")),
        "search, all": lambda: list(lab.search("temperature > 3")),
        "facets": lambda: lab.search(under="wide").facets("sample.element", "temperature"),
        "walk, writable": lambda: zarr.open_group(lab.store("wide")).members(),
        "walk the deep tree": lambda: zarr.open_group(lab.store("deep"), mode="r").members(None),
        "tags": lambda: lab.tags("busy"),
        "trash": lambda: lab.trash("gone"),
        "grants": lab.grants,
        "gc": lab.gc,
        "check": lab.check,
        "page: facets": page("/facets?under=wide"),
        "page: history": page("/history/busy"),
        "page: trash": page("/trash/gone"),
        "page: sharing": page("/sharing/"),
        "page: the deepest group": page(f"/browse/{deepest}"),
    }
    commands = ["ls wide", "tree wide", "tree deep", "du wide", "show annotated", "log busy -n 0"]
    commands += ["search --under wide", "key list chunky", "user list"]
    linear |= {f"zarrbase {line}": lambda line=line: command(lab, line) for line in commands}
    for path in ("wide", "chunky", "deep"):
        linear |= whole(path)
    return {row: (call, SAME) for row, call in same.items()} | {
        row: (call, LINEAR) for row, call in linear.items()
    }


def command(lab, line):
    """In this process, so that starting one hides nothing."""
    with (
        patch.dict(os.environ, ZARRBASE_URL=lab.url, ZARRBASE_TOKEN=lab.endpoint.token),
        redirect_stdout(io.TextIOWrapper(io.BytesIO())),
        redirect_stderr(io.StringIO()),
    ):
        cli.app(line.split(), standalone_mode=False)


def run(folder, postgres, s3, rounds):
    timings, limits = Timings(), {}
    for name, scale in product((POSTGRES, SQLITE), (1, 10)):
        with ExitStack() as exits:
            server = exits.enter_context(
                contenders.start_server(name, folder / str(scale), postgres)
            )
            fill(lab := zarrbase.connect(server.url, server.token), scale)
            settle(*filter(None, [server.database_url]))
            visitor = exits.enter_context(Visitor(server.url, server.token))
            for row, (call, most) in calls(lab, visitor, folder, scale).items():
                limits[row] = most
                for _ in range(min(rounds, 3) if most == LINEAR else 3 * rounds):
                    with timings.measure(row, (name, scale)):
                        call()
    print_row("Median ms, small and large", POSTGRES, SQLITE)
    print_row(*["---"] * 3)
    for row, most in limits.items():
        pairs = [[timings.median(row, (name, n)) for n in (1, 10)] for name in (POSTGRES, SQLITE)]
        print_row(row, *(f"{figure(a)}, {figure(b)} ({figure(b / a)}x)" for a, b in pairs))
        timings.missed += [f"{row}: grew {figure(b / a)}x" for a, b in pairs if b / a > most]
    return timings.missed
