import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support.values import assert_same


def test_keys(command, path, tmp_path):
    (tmp_path / "file").write_bytes(b"\xff\r\n")
    assert command("key", "put", f"{path}/a b", tmp_path / "file") == (0, "", "")
    assert command("key", "get", f"{path}/a b") == (0, "\udcff\r\n", "")
    assert command("key", "list", path) == (0, f"{path}/a b\n", "")
    assert "not a folder" in command("key", "delete", path)[2]
    assert command("key", "delete", f"{path}/a b")[0] == 0
    assert command("key", "get", f"{path}/a b") == (
        1,
        "",
        f"Error: there is no value at '{path}/a b'\n",
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-4.2"], -4.2),
        (["nickel foil"], "nickel foil"),
        (["007"], "007"),
        (["42", "--type", "string"], "42"),
        (['{"a": [1]}'], {"a": [1]}),
        (["0.1", "--type", "float32"], np.float32(0.1)),
        (["[1, 2]", "--type", "int16"], np.array([1, 2], "i2")),
        (["1234", "--type", "bytes"], b"\xd7m\xf8"),
        (["2026", "--type", "datetime64[ns]"], np.datetime64("2026", "ns")),
        (["[1]", "--type", '{"each": "int8"}'], [np.int8(1)]),
    ],
)
def test_setting_an_attribute(command, lab, store, arguments, expected):
    store.store_meta("zarr.json", {"node_type": "group"})
    assert command("attrs", "set", store.path, "x", *arguments) == (0, "", "")
    assert_same(lab.attrs(store.path)["x"], expected)


def test_getting_and_deleting_attributes(command, store):
    store.store_meta("zarr.json", {"node_type": "group", "attributes": {"µ": np.float32("nan")}})
    shown = json.loads(command("attrs", "get", store.path, "µ")[1])
    assert shown == {"value": "NaN", "type": {"data_type": "float32"}}
    refused = command("attrs", "set", store.path, "x", 300, "--type", "uint8")
    assert refused == (1, "", "Error: attributes.x: 300 does not fit uint8\n")
    assert command("attrs", "set", store.path, "x", "--typo")[0] == 2
    assert "not JSON" in command("attrs", "set", store.path, "x", "[1,")[2]
    assert [command("attrs", "delete", store.path, "µ")[0] for _ in range(2)] == [0, 1]
    assert json.loads(command("attrs", "get", store.path)[1]) == {"attributes": {}, "types": {}}


def test_searching_does_not_import_zarr(server):
    code = "import sys, zarrbase; zarrbase.connect(*sys.argv[1:]).fields(); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, server.url, server.token], text=True
    )
    assert "zarr" not in loaded.split()


def test_help_imports_nothing_heavy():
    code = "import sys, zarrbase.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "zarr", "fastapi", "sqlalchemy", "aiohttp"} & set(loaded)


def test_any_script_is_printed_under_an_ascii_locale(server, lab, path):
    lab.store(path).store_meta(".zgroup", {"zarr_format": 2})
    lab.attrs(path)["name"] = "Ωμέγα 名"
    environment = server.environment | {"ZARRBASE_URL": server.url, "ZARRBASE_TOKEN": server.token}
    environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "zarrbase", "attrs", "get", path]
    assert "Ωμέγα 名" in subprocess.check_output(command, env=environment).decode()
