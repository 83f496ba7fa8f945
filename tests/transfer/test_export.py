import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings

import zarrbase
from tests.support import values
from tests.support.matrix import examples
from tests.support.stores import files_of
from zarrbase import IncompleteError, InvalidError
from zarrbase.transfer.folder_writer import Folder

READ_PLAINLY = """
import sys, warnings, numpy as np, tensorstore, xarray as xr, zarr
warnings.simplefilter("error", zarr.errors.ZarrUserWarning)
folder, driver = sys.argv[1:]
assert sorted(zarr.open_group(folder, mode="r", use_consolidated=False)) == ["t"]
found = xr.open_zarr(folder, consolidated=False)
assert np.isnan(found.t[1]) and sorted(found.t.attrs) == ["gain", "unknown"], found
spec = {"driver": driver, "kvstore": {"driver": "file", "path": folder + "/t"}}
assert tensorstore.open(spec).result()[0].read().result() == 1
"""


def refuse(constant):
    raise ValueError(constant)


@pytest.mark.parametrize("version", [3, 2])
def test_plain_readers_open_it_and_importing_it_loses_nothing(store, lab, path, tmp_path, version):
    data = xr.Dataset({"t": ("x", [1, np.nan], {"gain": np.float32(0.1), "unknown": np.nan})})
    zarrbase.to_zarr(data.assign_attrs(raw=b"\xff"), store, zarr_format=version)
    if version == 3:
        lab.attrs(f"{path}/t")["_FillValue"] = np.float64("nan")
    zarrbase.export_data(store, tmp_path / "out")
    for key, text in files_of(tmp_path / "out").items():
        assert key.endswith("0") or json.loads(text, parse_constant=refuse) is not None
    subprocess.run(
        [sys.executable, "-c", READ_PLAINLY, tmp_path / "out", "zarr3"[: version + 2]], check=True
    )
    zarrbase.import_data(tmp_path / "out", lab.store(f"{path}-back"))
    for node in ("", "/t"):
        assert repr(lab.attrs(f"{path}-back{node}").asdict()) == repr(
            lab.attrs(path + node).asdict()
        )
    assert zarrbase.import_data(tmp_path / "out", store).revision is None


@settings(max_examples=examples(25))
@given(value=values.values)
def test_any_value_comes_back(lab, path, tmp_path_factory, value):
    store, folder = lab.store(path), tmp_path_factory.mktemp("out")
    store.store_meta(
        "zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": {"v": value}}
    )
    zarrbase.export_data(store, folder)
    zarrbase.import_data(folder, lab.store(f"{path}-back"), overwrite=True)
    values.assert_same(lab.attrs(f"{path}-back")["v"], value)


def test_a_type_is_dropped_where_a_plain_tool_has_changed_the_value(store, lab, path, tmp_path):
    zarrbase.attrs(zarr.create_group(store)).update(a=np.float32(0.5), b=np.int8(1))
    zarrbase.export_data(store, tmp_path)
    zarr.open_group(tmp_path).attrs["a"] = 0.1
    zarrbase.import_data(tmp_path, store, overwrite=True)
    assert repr(lab.attrs(path).asdict()) == "{'a': 0.1, 'b': np.int8(1)}"


def test_keys_that_cannot_be_files_are_named(store, tmp_path):
    zarr.create_array(store, name="a", data=np.ones(1))
    for key in ("both", "both/k", "a/" + "n" * 300, "..\\up", "ok"):
        store.store_bytes(key, b"x")
    with pytest.raises(IncompleteError) as caught:
        zarrbase.export_data(store, tmp_path / "out")
    assert {note.name[:6] for note in caught.value.report.left_out} == {"both/k", "a/nnnn", "a"}
    assert set(files_of(tmp_path)) == {
        f"out/{key}" for key in ("zarr.json", "a/c/0", "both", "..\\up", "ok")
    }


def test_a_folder_is_left_as_it_was_after_a_failure(store, tmp_path):
    zarr.create_array(store, data=np.ones(4), chunks=(1,))
    with pytest.raises(ZeroDivisionError):
        zarrbase.export_data(store, tmp_path / "out", progress=lambda *_: 1 / 0)
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "mine").write_bytes(b"x")
    for folder, reason in ((tmp_path, "not empty"), (tmp_path / "mine" / "in", "cannot write")):
        with pytest.raises(InvalidError, match=reason):
            zarrbase.export_data(store, folder)
    assert files_of(tmp_path) == {"mine": b"x"}


@pytest.mark.parametrize(("names", "note"), [(["con"], "Windows"), (["a", "A"], "the same as")])
def test_a_name_that_other_systems_refuse_is_noted(lab, path, tmp_path, names, note):
    for name in names:
        zarr.create_array(lab.store(f"{path}/{name}"), data=np.arange(2))
    [found] = zarrbase.export_data(lab.store(path), tmp_path / "out").notes
    assert note in found.reason


def test_two_names_that_the_disk_takes_for_one_are_not_mixed(tmp_path):
    folder = Folder(tmp_path, is_new=True)
    folder.write("A/c/0", [b"1"])
    (tmp_path / "a").symlink_to("A")  # As on a disk that ignores letter case.
    with pytest.raises(FileExistsError, match="another letter case"):
        folder.write("a/c/1", [b"2"])
