"""What is imported reads as its source does, and what is exported opens in older readers."""

import json
import os
import subprocess
import warnings
import zipfile
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import zarrbase
from tests.conftest import need
from tests.support.stores import contents, files_of, write_json, write_v2
from zarrbase import IncompleteError
from zarrbase.formats.metadata import portable


def test_fixed_length_text_is_text_whatever_the_files_name(tmp_path, lab, store, path):
    with h5py.File(file := tmp_path / "f.h5", "w") as made:
        made["v"], made["time"] = np.int8([-2, -1]), [0, 1]
        made["v"].attrs.update(_Unsigned=np.bytes_("true"), units=np.bytes_("K"))
        made["v"].attrs.update(_FillValue=np.int8([-1]), flags=np.array([b"a", b"bc"]))
        made["time"].attrs["units"] = np.array([b"days since 2026-01-01"])
        made.attrs["one"] = np.int16([5])
    zarrbase.import_data(file, store)
    with xr.open_dataset(file, engine="netcdf4") as original:
        assert original.v[0] == 254
        xr.testing.assert_equal(xr.open_zarr(store).load(), original)
        xr.testing.assert_equal(xr.open_dataset(store, engine="zarrbase"), original)
    plain = zarr.open_array(store, path="v").attrs
    assert (plain["units"], plain["flags"], lab.attrs(path)["one"].shape) == (
        "K",
        ["a", "bc"],
        (1,),
    )
    zarrbase.import_data(file.rename(tmp_path / "f.nc"), other := lab.store(f"{path}-nc"))
    assert contents(other) == contents(store)


def test_datasets_without_scales_open_in_xarray(tmp_path, store):
    with h5py.File(file := tmp_path / "f.h5", "w") as made:
        made["square"], made["row"], made["g/long"], made["one"] = np.eye(2), [1, 2], [1, 2, 3], 1
        made["a"], made["b"] = np.ones((2, 4)), np.ones(5)
        made["a"].dims[1].label = made["b"].dims[0].label = "x"
    zarrbase.import_data(file, store)
    tree = xr.open_datatree(store, engine="zarr")
    assert tree["square"].dims == (tree["row"].dims[0], "phony_dim_3")
    assert (tree["a"].dims[1], tree["g/long"].size, tree["b"].size) == ("x", 3, 5)


@pytest.mark.parametrize("fill", [None, "none"])
def test_netcdf_strings_with_unwritten_chunks_are_kept(tmp_path, store, fill):
    with netCDF4.Dataset(file := tmp_path / "f.nc", "w") as made:
        made.createDimension("x", 7)
        names = made.createVariable("names", str, ("x",), chunksizes=(2,), fill_value=fill)
        names[0], names[6] = "é", "z"
        expected = names[:].tolist()
    zarrbase.import_data(file, store)
    assert zarr.open_array(store, path="names")[:].tolist() == expected


@pytest.mark.parametrize("to_v3", [False, True])
def test_an_nczarr_scalar_is_a_scalar(tmp_path, store, to_v3):
    with netCDF4.Dataset(f"{(tmp_path / 'f.zarr').as_uri()}#mode=nczarr,file", "w") as made:
        made.createVariable("one", "f8", ())[...] = 4
    zarrbase.import_data(tmp_path / "f.zarr", store, to_v3=to_v3)
    one = xr.open_dataset(store, engine="zarrbase").one
    assert (one.dims, one.item()) == ((), 4)


def test_references_and_soft_links_become_paths(tmp_path, lab, store, path):
    with h5py.File(file := tmp_path / "f.nwb", "w") as made:
        data = made.create_dataset("raw/data", data=np.ones((4, 4)))
        made["raw/near"], made["far"] = h5py.SoftLink("data"), h5py.SoftLink("/raw")
        made.attrs.update(table=data.ref, part=data.regionref[1:3, :2])
        made.attrs["both"] = np.array([data.ref, made.ref], h5py.ref_dtype)
        made.create_dataset("groups", (2,), h5py.ref_dtype)[0] = made["raw"].ref
        row = [("start", "i4"), ("series", h5py.ref_dtype), ("note", h5py.string_dtype())]
        made["epochs"] = np.array([(3, data.ref, "é")], row)
        made["uns/none"] = h5py.Empty("f4")
        made["uns/none"].attrs["encoding-type"] = "null"
    zarrbase.import_data(file, store)
    root = zarr.open_group(store, mode="r")
    assert dict(root.attrs) == {
        "table": "/raw/data",
        "part": "/raw/data[1:3, 0:2]",
        "both": ["/raw/data", "/"],
    }
    assert (root["raw/near"][()], root["far"][()]) == ("/raw/data", "/raw")
    assert root["groups"][:].tolist() == ["/raw", ""]
    assert root["epochs"][:].tolist() == [(3, "/raw/data", "é")]
    assert (root["uns/none"].size, root["uns/none"].attrs["encoding-type"]) == (0, "null")


def test_clutter_beside_a_zips_top_folder_does_not_count(tmp_path, store):
    zarr.create_array(tmp_path / "a", data=np.arange(3))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("._a.zarr", "Thumbs.db"):
            archive.writestr(name, "x")
        for key, data in files_of(tmp_path / "a").items():
            archive.writestr(f"a.zarr/{key}", data)
    zarrbase.import_data(tmp_path / "a.zip", store)
    assert zarr.open_array(store)[2] == 2


def group_with(folder, data, **given):
    write_json(folder / ".zgroup", {"zarr_format": 2})
    write_v2(folder / "fine", np.ones(1))
    write_v2(folder / "odd", data, **{"shape": [2]} | given)
    return folder


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize(
    ("data", "fill", "expected"),
    [
        (np.int16([5]), [-32767], -32767),
        (np.float32([5]), ["NaN"], np.nan),
        (np.array([b"a"]), 0, b""),
    ],
)
def test_a_fill_value_with_one_meaning_is_mended(tmp_path, store, data, fill, expected, link):
    [note] = zarrbase.import_data(
        group_with(tmp_path, data, fill_value=fill), store, link=link
    ).notes
    assert (note.name, "fill_value" in note.reason) == ("odd", True)
    np.testing.assert_array_equal(dict(zarr.open_group(store).members())["odd"], [*data, expected])


@pytest.mark.parametrize(
    ("given", "member"),
    [
        ({"fill_value": [1, 2]}, "fill_value"),
        ({"shape": [2, 2]}, "metadata"),
        ({"dtype": "<i3"}, "dtype"),
        ({"dtype": "int16"}, "dtype"),
    ],
)
def test_a_malformed_array_is_named_and_its_group_opens(tmp_path, store, given, member):
    with pytest.raises(IncompleteError, match=f"odd: .*correct its {member} in odd/.zarray"):
        zarrbase.import_data(group_with(tmp_path, np.int16([5]), **given), store)
    assert list(zarr.open_group(store)) == ["fine"]


def test_an_array_that_needs_an_extension_is_stored_and_named(tmp_path, store):
    content = json.loads((group_with(tmp_path, np.ones(1)) / "odd/.zarray").read_text())
    write_json(tmp_path / "odd/.zarray", content | {"compressor": {"id": "unheard"}})
    [note] = zarrbase.import_data(tmp_path, store).notes
    assert (note.name, "install the package" in note.reason) == ("odd", True)
    assert "odd/0" in contents(store)


READ = """
import sys, warnings, numpy as np, xarray as xr, zarr
warnings.filterwarnings("error", "Object at")
for place, consolidated in zip(sys.argv[1:], [False, None, False, True, True]):
    found = xr.open_zarr(place, consolidated=consolidated, chunks=None)
    assert np.isnan(found.t.values).tolist() == [False, True], place
    assert found.attrs["gain"] == 0.5 and found.n[0] == 1, place
    assert "name" not in found or found.name.isnull().values.tolist() == [False, True], place
"""


@pytest.mark.parametrize("reader", ["3.1.0", "3.4.2"])
def test_exports_and_links_open_in_old_readers(tmp_path, lab, store, path, reader):
    readers = need(os.environ.get("ZARRBASE_OLD_READERS"), "old readers in ZARRBASE_OLD_READERS")
    data = xr.Dataset(
        {"t": ("x", [1, np.nan]), "n": ("x", [1, 2])}, attrs={"gain": np.float32(0.5)}
    )
    data.to_netcdf(tmp_path / "f.nc", encoding={"t": {"_FillValue": -9999, "dtype": "f4"}})
    with netCDF4.Dataset(tmp_path / "f.nc", "a") as file:
        file.createVariable("name", str, ("x",), fill_value="NA")[0] = "a"
    zarrbase.import_data(tmp_path / "f.nc", store)
    zarrbase.to_zarr(data, old := lab.store(f"{path}-v2"), zarr_format=2)
    zarrbase.export_data(store, tmp_path / "v3"), zarrbase.export_data(old, tmp_path / "v2")
    places = [*[tmp_path / "v3"] * 2, tmp_path / "v2", lab.share(path), lab.share(old.path)]
    subprocess.run([Path(readers, reader, "bin/python"), "-I", "-c", READ, *places], check=True)


def test_every_type_comes_back_from_an_export_or_a_part_of_it(tmp_path, lab, store, path):
    root = zarr.create_group(store)
    root.create_group("empty")
    root.create_array("text", shape=(1,), dtype=str, attributes={"_FillValue": "NA"})
    root.create_array("g/a", data=np.ones(1), attributes={"_FillValue": -9999.0})
    for number, node in enumerate(("", "/empty", "/g", "/g/a")):
        lab.attrs(path + node)["n"] = np.int8(number)
    zarrbase.export_data(store, tmp_path)
    assert zarrbase.import_data(tmp_path, store).revision is None
    zarrbase.import_data(tmp_path / "g", part := lab.store(f"{path}-part"))
    assert repr(lab.attrs(f"{part.path}/a").asdict()) == "{'_FillValue': -9999.0, 'n': np.int8(3)}"
    assert (repr(lab.attrs(part.path)["n"]), len(contents(part))) == ("np.int8(2)", 3)


def test_an_export_of_the_first_release_keeps_its_types(tmp_path, lab, store, path):
    entry = {"type": {"data_type": "float32"}, "check": portable._check(0.5)}
    types = {"zarrbase_types": {"must_understand": False, "attributes": {"gain": entry}}}
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"gain": 0.5}}
    write_json(tmp_path / "zarr.json", group | types)
    zarrbase.import_data(tmp_path, store)
    assert repr(store.load_meta("zarr.json")) == repr(
        group | {"attributes": {"gain": np.float32(0.5)}}
    )


def test_a_plain_rewrite_keeps_the_fill_value_that_it_was_shown(lab, store, http, path):
    zarrbase.attrs(zarr.create_array(store, data=np.ones(1)))["_FillValue"] = np.float32(-1)
    http.put(url := f"/zarr/{path}/zarr.json", content=http.get(url).content)
    assert repr(lab.attrs(path)["_FillValue"]) == "np.float32(-1.0)"


@pytest.mark.parametrize(
    ("dtype", "fill", "masked"),
    [("i2", np.nan, 0), ("i2", [-9, -8], 1), ("f8", np.bytes_("-9"), 0), ("c16", -9 + 0j, 1)],
)
def test_an_odd_fill_value_does_not_stop_xarray(tmp_path, store, dtype, fill, masked):
    with h5py.File(file := tmp_path / "f.h5", "w") as made:
        made.create_dataset("v", data=np.array([1, -9], dtype)).attrs["_FillValue"] = fill
    zarrbase.import_data(file, store)
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        assert xr.open_zarr(store).v.isnull().values.sum() == masked
