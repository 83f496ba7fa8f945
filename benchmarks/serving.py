"""Metadata requests at 16 connections beside Tiled, at 100,000 nodes; and the time to start."""

import asyncio
import random
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp

import zarrbase
from benchmarks.search import SMALL, attributes_of, load, load_tiled, path_of, settle
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.tiled_server import Tiled
from benchmarks.support.timing import Timings, print_row
from tests.support.programs import Zarrbase

GET = "a metadata GET, at 16 connections"
STOCK = "Postgres, without the plain routes"
NO_PLAIN = (
    "import zarrbase.cli, zarrbase.server.http.plain_routes as routes; "
    "routes.of = lambda _: []; zarrbase.cli.main()"
)
COMMANDS = {
    "import zarr": [sys.executable, "-c", "import zarr"],
    "import zarrbase": [sys.executable, "-c", "import zarrbase"],
    "from zarrbase import Store": [sys.executable, "-c", "from zarrbase import Store"],
    "zarrbase --help": [Path(sys.executable).with_name("zarrbase"), "--help"],
}


async def milliseconds_each(url, authorization, seconds=3):
    """Each request is for a node at random, and its reply must have that node's attributes."""
    chance, count = random.Random(0), 0
    numbers = chance.sample(range(SMALL), 5000)
    wanted = [(url.format(path_of(n)), attributes_of(n)["taken"].encode()) for n in numbers]

    async def ask(session):
        nonlocal count
        while time.perf_counter() < start + seconds:
            address, mark = chance.choice(wanted)
            async with session.get(address) as reply:
                assert mark in await reply.read()
            count += 1

    async with aiohttp.ClientSession(headers={"Authorization": authorization}) as session:
        start = time.perf_counter()
        await asyncio.gather(*(ask(session) for _ in range(16)))
        return (time.perf_counter() - start) * 1000 / count


def time_starts(timings, rounds):
    for row, command in [*COMMANDS.items()] * 3 * rounds:
        with timings.measure(row, "a new process"):
            subprocess.run(command, check=True, capture_output=True)
    took = {row: timings.median(row, "a new process") for row in COMMANDS}
    most = {"import zarrbase": took["import zarr"] + 100, "zarrbase --help": 300}
    timings.missed += [
        f"{r}: {took[r]:.0f} ms, over {ms:.0f}" for r, ms in most.items() if took[r] > ms
    ]


def run(folder, postgres, s3, rounds):
    timings = Timings()
    time_starts(timings, rounds)
    with ExitStack() as exits:
        tiled = exits.enter_context(Tiled(folder, postgres))
        load_tiled(tiled)
        settle(tiled.database_url)
        everyone = {"Tiled": (f"{tiled.url}/api/v1/metadata/{{}}", f"Apikey {tiled.key}")}
        for name in (POSTGRES, SQLITE):
            server = exits.enter_context(contenders.start_server(name, folder, postgres))
            load(Timings(), name, lab := zarrbase.connect(server.url, server.token), range(SMALL))
            settle(*filter(None, [server.database_url]))
            lab.create_user("ana")
            lab.grant("ana", "", "read")
            url = f"{server.url}/api/v1/metadata/{{}}/zarr.json"
            everyone[name] = url, f"Bearer {lab.create_token('ana')}"
            if name == POSTGRES:
                places = (
                    "--database",
                    server.database_url,
                    "--chunks",
                    server.folder / "data/chunks",
                )
                stock = Zarrbase(
                    folder / "stock", *places, program=[sys.executable, "-c", NO_PLAIN]
                )
                address = url.replace(server.url, exits.enter_context(stock).url)
                everyone[STOCK] = address, everyone[name][1]
        for sheet in [Timings(), *[timings] * rounds]:
            for name, asked in everyone.items():
                sheet.rows[GET][name].append(asyncio.run(milliseconds_each(*asked)))
    timings.print_medians()
    print_row("Times as many as Tiled", POSTGRES, SQLITE)
    print_row(*["---"] * 3)
    print_row(
        GET, timings.ratio(GET, POSTGRES, ["Tiled"], 50), timings.ratio(GET, SQLITE, ["Tiled"])
    )
    print(f"\nThe plain routes serve {timings.ratio(GET, POSTGRES, [STOCK])} times as many.")
    return timings.missed
