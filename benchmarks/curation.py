"""Annotating from a sheet against a loop, and what a schema and a quota cost a write."""

import csv
import random
from contextlib import ExitStack

import numpy as np
import openpyxl
import zarr

import zarrbase
from benchmarks.search import ARRAY, settle
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.timing import Timings, print_row

SMALL, LARGE, EDITS = 2000, 20_000, 300
COLUMNS = "sample_id", "owner", "temperature", "sample.element", "batch"
SCHEMA = {
    "required": ["sample_id", "owner"],
    "properties": {
        "sample_id": {"type": "string", "pattern": "^[0-9]+$"},
        "owner": {"enum": ["ana", "ben", "chen"]},
        "temperature": {"data_type": "float32", "minimum": 0},
        "sample": {"properties": {"element": {"type": "string"}}},
        "batch": {"type": "integer"},
    },
}
LOOP, CSV, EXCEL = "2,000 by a loop", "2,000 from CSV", "2,000 from Excel"
MANY = "20,000 from CSV"
FOLDERS = {"free": "no rule", "held": "an enforced schema", "limited": "a quota"}


def load(lab, folder, count):
    own = {"owner": "ana", "temperature": np.float32(300), "instrument": "D8"}
    lab.store(folder).store_meta_many(
        {
            f"run{n}/zarr.json": ARRAY | {"attributes": {"sample_id": f"{n:06}"} | own}
            for n in range(count)
        }
    )


def rows_of(count, seed):
    chance = random.Random(seed)
    people, elements = ["ana", "ben", "chen"], ["Ni", "Fe", "Cu", "Co"]
    return [
        (
            f"{n:06}",
            chance.choice(people),
            round(chance.uniform(1, 400), 2),
            chance.choice(elements),
            seed,
        )
        for n in range(count)
    ]


def saved(file, rows):
    if file.suffix == ".csv":
        with file.open("w", newline="") as opened:
            csv.writer(opened).writerows([COLUMNS, *rows])
    else:
        book = openpyxl.Workbook()
        for row in (COLUMNS, *rows):
            book.active.append(row)
        book.save(file)
    return file


def annotations(timings, name, lab, folder, seed):
    with timings.measure(LOOP, name):
        for number, (_, owner, temperature, element, batch) in enumerate(rows_of(SMALL, seed)):
            given = {"owner": owner, "temperature": np.float32(temperature), "batch": batch}
            lab.attrs(f"small/run{number}").update(given | {"sample": {"element": element}})
    jobs = (
        (CSV, "small", SMALL, "csv"),
        (EXCEL, "small", SMALL, "xlsx"),
        (MANY, "large", LARGE, "csv"),
    )
    for number, (row, under, count, suffix) in enumerate(jobs, 1):
        file = saved(folder / f"sheet.{suffix}", rows_of(count, seed + number))
        with timings.measure(row, name):
            assert lab.annotate(file, key="sample_id", under=under).changed == count


def writes(timings, name, lab, seed):
    for folder, rule in FOLDERS.items():
        attributes, array = (
            lab.attrs(f"{folder}/run0"),
            zarr.open_array(lab.store(f"{folder}/data")),
        )
        with timings.measure(f"an attribute edit, under {rule}", name, per=EDITS):
            for number in range(EDITS):
                attributes["batch"] = seed + number
        with timings.measure(f"a chunk write, under {rule}", name, per=EDITS):
            for number in range(EDITS):
                array[number] = seed + 1


def run(folder, postgres, s3, rounds):
    timings = Timings()
    with ExitStack() as exits:
        servers = {
            name: exits.enter_context(contenders.start_server(name, folder, postgres))
            for name in (POSTGRES, SQLITE)
        }
        labs = {name: zarrbase.connect(s.url, s.token) for name, s in servers.items()}
        for lab in labs.values():
            for path, count in {
                "small": SMALL,
                "large": LARGE,
                **dict.fromkeys(FOLDERS, 1),
            }.items():
                load(lab, path, count)
            for path in FOLDERS:
                zarr.create_array(
                    lab.store(f"{path}/data"), shape=(EDITS, 1024), chunks=(1, 1024), dtype="f4"
                )
            lab.set_schema("held", SCHEMA, enforce=True)
            lab.set_quota("limited", "1TB")
            lab.wait_for_index()
        settle(servers[POSTGRES].arguments[1])
        for number in range(rounds):
            for name, lab in labs.items():
                writes(timings, name, lab, 1000 * number)
                annotations(timings, name, lab, folder, 1000 * number)
                with timings.measure("set a schema on 20,000", name):
                    lab.set_schema("large", SCHEMA | {"required": ["missing"]})
                with timings.measure("validate 20,000 invalid ones", name):
                    assert len(lab.validate("large")) == LARGE
                lab.remove_schema("large")
                lab.wait_for_index()
    timings.print_medians()
    print_row("Times as long", *servers)
    print_row(*["---"] * 3)
    costs = [(CSV, LOOP, 0.1), (EXCEL, LOOP, 0.1), (MANY, CSV, 12)]
    for work, most in (("an attribute edit", 1.2), ("a chunk write", 1.05)):
        costs.append((f"{work}, under an enforced schema", f"{work}, under no rule", most))
    for row, base, most in costs:
        print_row(f"{row}: as {base}", *(timings.cost((row, n), (base, n), most) for n in servers))
    return timings.missed
