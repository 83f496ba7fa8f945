import csv
import json

import numpy as np
import pytest
import zarr

import zarrbase


@pytest.fixture(autouse=True)
def scans(store):
    root = zarr.create_group(store)
    for name, attrs in {
        "run/a": {"T": np.float32(0.1), "sample": [{"e": "Ni"}, {"e": "Cu"}], "odd note": "=1+1"},
        "run/b": {"T": -3, "odd note": "\x1b[2Jtwo\nlines"},
    }.items():
        array = root.create_array(
            name, data=np.ones((2, 3), "u1"), dimension_names=["y", "x"], compressors=None
        )
        zarrbase.attrs(array).update(attrs)


def test_search_as_a_table(command, path):
    code, out, _ = command(
        "search",
        "T < 1",
        "--under",
        path,
        "--sort",
        "-T",
        "-a",
        "T",
        "-a",
        "sample.e",
        "-a",
        "odd note",
    )
    assert (code, [" ".join(line.split()) for line in out.splitlines()]) == (
        0,
        [
            "path kind dtype shape T sample.e odd note",
            f'{path}/run/a array uint8 [2, 3] 0.1 ["Ni", "Cu"] =1+1',
            rf"{path}/run/b array uint8 [2, 3] -3 \x1b[2Jtwo\nlines",
        ],
    )
    assert command("search", "T > 1", "--under", path) == (0, "", "Nothing matches.\n")
    assert command("search", "--under", path, "--count")[1] == "4\n"


def test_search_as_csv_keeps_text_from_being_a_formula(command, path):
    out = command(
        "search",
        "exists(T)",
        "--under",
        path,
        "--format",
        "csv",
        "-a",
        "T",
        "-a",
        "odd note",
        "-a",
        "@shape[1]",
    )[1]
    rows = list(csv.reader(out.splitlines(keepends=True)))
    assert [row[4:] for row in rows[1:]] == [
        ["0.1", "'=1+1", "3"],
        ["-3", "\x1b[2Jtwo\nlines", "3"],
    ]


def test_search_as_json_lines(command, path):
    out = command("search", "sample.e = 'Cu'", "--under", path, "--format", "jsonl")[1]
    [node] = map(json.loads, out.splitlines())
    assert (node["path"], node["dims"], node["types"]) == (
        f"{path}/run/a",
        ["y", "x"],
        {"T": {"data_type": "float32"}},
    )


def test_a_bad_query_is_pointed_at(command):
    code, out, errors = command("search", "T <", "--format", "csv")
    assert (code, out, errors.splitlines()[1:]) == (1, "", ["  T <", "     ^"])


def test_facets_and_fields(command, path):
    lines = [
        " ".join(line.split()) for line in command("facets", "T", "--under", path)[1].splitlines()
    ]
    assert lines == ["T: 2 distinct, from -3 to 0.1", "1 -3", "1 0.1"]
    assert ["sample.e", "text"] in [
        line.split() for line in command("fields", "--under", path)[1].splitlines()
    ]


def test_ls_tree_show_and_du(command, lab, path):
    assert (
        command("ls", f"{path}/run")[1]
        == "a  array  uint8 (y: 2, x: 3)\nb  array  uint8 (y: 2, x: 3)\n"
    )
    assert (
        command("tree", path)[1]
        == f"{path}\n└── run/\n    ├── a  uint8 (y: 2, x: 3)\n    └── b  uint8 (y: 2, x: 3)\n"
    )
    assert command("tree", path, "--depth", 1)[1] == f"{path}\n└── run/\n"
    assert ["T", "float32", "0.1"] in [
        line.split() for line in command("show", f"{path}/run/a")[1].splitlines()
    ]
    assert json.loads(command("show", f"{path}/run/b", "--json")[1])["attributes"]["T"] == -3
    total = command("du", path, "--bytes")[1].splitlines()[-1].split()
    assert total == [str(lab.usage(path).bytes), "6", path, str(lab.usage(path).history_bytes)]
    absent = f"Error: there is no array, group or folder at '{path}/absent'\n"
    for name in ("ls", "tree", "show", "du", "search --under", "fields --under"):
        assert command(*name.split(), f"{path}/absent") == (
            1,
            "",
            absent,
        )
