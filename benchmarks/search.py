"""Search through the Python client: beside Tiled at 100,000 nodes, and again at a million."""

import json
import random
from contextlib import ExitStack
from datetime import datetime, timedelta
from itertools import batched

import numpy as np
import psycopg
from tiled.queries import FullText, Key
from tiled.structures.array import ArrayStructure, BuiltinDtype
from tiled.structures.data_source import DataSource

import zarrbase
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.tiled_server import Tiled
from benchmarks.support.timing import Timings, print_row

SMALL, LARGE, IN_A_RUN, IN_A_CALL = 100_000, 1_000_000, 100, 10_000
ELEMENTS = ["Ni", "Cu", "Fe", "Co", "Zn", "Ti", "Si", "Al", "Au", "Ag"]
FORMS = ["foil", "powder", "crystal", "film", "wire"]
ARRAY = {
    "zarr_format": 3,
    "node_type": "array",
    "shape": [2048, 2048],
    "data_type": "float32",
    "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [512, 512]}},
    "chunk_key_encoding": {"name": "default"},
    "fill_value": 0,
    "codecs": [
        {"name": "bytes", "configuration": {"endian": "little"}},
        {"name": "zstd", "configuration": {"level": 0, "checksum": False}},
    ],
}
# Each has some tens of matches, all among the first 100,000 nodes.
BESIDE_TILED = {
    "equality": ("sample.batch = 'B77'", [Key("sample.batch") == "B77"]),
    "range": ("temperature < 0.15", [Key("temperature") < 0.15]),
    "two fields": (
        "sample.element = 'Ni' and temperature < 1.5",
        [Key("sample.element") == "Ni", Key("temperature") < 1.5],
    ),
    "dates": (
        "taken >= 2026-02-01 and taken < 2026-02-01T01:00",
        [Key("taken") >= "2026-02-01", Key("taken") < "2026-02-01T01:00"],
    ),
    "text": ("text('lot77')", [FullText("lot77")]),
}
OURS_ALONE = {
    "rare and common": {"query": "sample.batch = 'B77' and instrument = 'xrd'"},
    "common and rare": {"query": "instrument = 'xrd' and sample.batch = 'B77'"},
    "first 100 of all, sorted": {
        "query": "instrument = 'xrd'",
        "sort": "-temperature",
        "limit": 100,
    },
    "first 100 of half, sorted": {
        "query": "temperature > 150",
        "sort": "temperature",
        "limit": 100,
    },
    "first 100 of a tenth": {"query": "sample.element = 'Ni'", "limit": 100},
}
GROUP = {"zarr_format": 3, "node_type": "group"}
CREATE, CREATE_GROUP = "create an array", "create a group"


def path_of(number):
    return f"run{number // IN_A_RUN}/scan{number % IN_A_RUN}"


def attributes_of(number):
    chance = random.Random(number)
    batch = number // SMALL * 2000 + chance.randrange(2000)
    return {
        "instrument": "xrd",
        "sample": {"element": chance.choice(ELEMENTS), "batch": f"B{batch}"},
        "temperature": chance.uniform(0 if number < SMALL else 2, 300),
        "taken": (datetime(2026, 1, 1) + timedelta(minutes=number)).isoformat(),
        "notes": f"{chance.choice(FORMS)} lot{batch}",
    }


def load(timings, name, lab, numbers):
    for some in batched(numbers, IN_A_CALL, strict=False):
        documents = {
            f"{path_of(n)}/zarr.json": ARRAY | {"attributes": attributes_of(n)} for n in some
        }
        with timings.measure(CREATE, name, per=len(some)):
            lab.store().store_meta_many(documents)


def load_groups(timings, name, lab):
    for start in range(0, SMALL, IN_A_CALL):
        numbers = range(start, start + IN_A_CALL)
        documents = {
            f"{path_of(n)}/zarr.json": GROUP | {"attributes": attributes_of(n)} for n in numbers
        }
        with timings.measure(CREATE_GROUP, name, per=IN_A_CALL):
            lab.store().store_meta_many(documents)


def create_in_tiled(timings, client):
    """Metadata alone, as in zarrbase: no array's data is written."""
    structure = ArrayStructure(
        BuiltinDtype.from_numpy_dtype(np.dtype("f4")), ((512,) * 4,) * 2, (2048, 2048)
    )
    for some in batched(range(LARGE, LARGE + 200), 200 * IN_A_CALL // SMALL, strict=False):
        with timings.measure(CREATE_GROUP, "Tiled", per=len(some)):
            for n in some:
                client.create_container(f"group{n}", metadata=attributes_of(n))
        with timings.measure(CREATE, "Tiled", per=len(some)):
            for n in some:
                source = DataSource(structure=structure, structure_family="array")
                client.new("array", [source], key=f"array{n}", metadata=attributes_of(n))


def load_tiled(tiled):
    """By SQL, with its closure trigger off; through its API this would take an hour."""
    first, runs = 10**6, SMALL // IN_A_RUN
    with psycopg.connect(tiled.database_url, autocommit=True) as connection:
        connection.execute("ALTER TABLE nodes DISABLE TRIGGER update_closure_table_when_inserting")
        with connection.cursor().copy(
            "COPY nodes (id, parent, key, metadata, structure_family, specs) FROM STDIN"
        ) as copy:
            for run in range(runs):
                copy.write_row((first + run, 0, f"run{run}", "{}", "container", "[]"))
            for n in range(SMALL):
                own = first + runs + n, first + n // IN_A_RUN, f"scan{n % IN_A_RUN}"
                copy.write_row((*own, json.dumps(attributes_of(n)), "container", "[]"))
        connection.execute(f"""
            INSERT INTO nodes_closure SELECT id, id, 0 FROM nodes WHERE id >= {first}
            UNION ALL SELECT parent, id, 1 FROM nodes WHERE id >= {first}
            UNION ALL SELECT 0, id, 2 FROM nodes WHERE id >= {first + runs};
            ALTER TABLE nodes ENABLE TRIGGER update_closure_table_when_inserting
        """)


def settle(*urls):
    """What autovacuum would do within minutes, done now so that it runs during no timing."""
    for url in urls:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")


def search(timings, row, name, find):
    find()
    with timings.measure(row, name, per=5):
        for _ in range(5):
            found = find()
    assert found
    return found


def ours(lab, **asked):
    return lambda: {node.path: node.attrs for node in lab.search(**asked)}


def time_searches(timings, labs, tiled, suffix=""):
    for row, (query, theirs) in BESIDE_TILED.items():
        found = [
            search(timings, row, name + suffix, ours(lab, query=query))
            for name, lab in labs.items()
        ]
        if tiled is not None:

            def find(theirs=theirs):
                return {
                    "/".join(path): dict(node.metadata)
                    for path, node in tiled.search_deep(*theirs).items()
                }

            found.append(search(timings, row, "Tiled", find))
        assert all(one == found[0] for one in found), row
    for row, asked in OURS_ALONE.items():
        found = [
            search(timings, row, name + suffix, ours(lab, **asked)) for name, lab in labs.items()
        ]
        assert all(list(one) == list(found[0]) for one in found), row


def run(folder, postgres, s3, rounds):
    timings, million = Timings(), ", a million"
    for name in (POSTGRES, SQLITE):
        with contenders.start_server(name, folder / "groups", postgres) as server:
            load_groups(timings, name, zarrbase.connect(server.url, server.token))
    with ExitStack() as exits:
        servers = {
            n: exits.enter_context(contenders.start_server(n, folder, postgres))
            for n in (POSTGRES, SQLITE)
        }
        labs = {
            name: zarrbase.connect(server.url, server.token) for name, server in servers.items()
        }
        our_url = servers[POSTGRES].arguments[1]
        with Tiled(folder, postgres) as tiled:
            client = tiled.client()
            create_in_tiled(timings, client)
            load_tiled(tiled)
            settle(tiled.database_url)
            for name, lab in labs.items():
                load(timings, name, lab, range(SMALL))
                settle(our_url)
            for _ in range(rounds):
                time_searches(timings, labs, client)
        for name, lab in labs.items():
            load(timings, name + million, lab, range(SMALL, LARGE))
            settle(our_url)
        for _ in range(rounds):
            time_searches(timings, labs, None, million)
    report(timings, million)
    return timings.missed


def report(timings, million):
    timings.print_medians()
    print_row(
        "Times as fast",
        "Postgres against Tiled",
        "SQLite against Postgres",
        "A million against 100,000, Postgres",
        "The same, SQLite",
    )
    print_row(*["---"] * 5)
    for row in (CREATE_GROUP, CREATE):
        print_row(
            row,
            timings.ratio(row, POSTGRES, ["Tiled"], 100),
            timings.ratio(row, SQLITE, [POSTGRES]),
            "",
            "",
        )
    for row in BESIDE_TILED | OURS_ALONE:
        print_row(
            row,
            timings.ratio(row, POSTGRES, ["Tiled"], 10) if row in BESIDE_TILED else "",
            timings.ratio(row, SQLITE, [POSTGRES], 0.5),
            *(timings.ratio(row, name + million, [name], 0.5) for name in (POSTGRES, SQLITE)),
        )
