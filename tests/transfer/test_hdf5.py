"""HDF5 and netCDF."""

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import zarrbase
from zarrbase import IncompleteError, InvalidError


def test_hdf5_keeps_its_values_and_types(tmp_path, store, lab, path):
    padded = np.dtype([("a", ">i2"), ("b", "<f8")], align=True)
    arrays = {
        "g/big": np.arange(600_000).reshape(600, 1000).astype(">i4"),
        "scalar": np.float32(0.1),
        "empty": np.zeros((0, 3)),
        "fixed": np.array([b"ab", b"c"]),
        "table": np.array([(1, 2.5)], padded),
        "flags": np.array([True, False]),
        "text": np.array(["é", ""], h5py.string_dtype()),
        "latin": np.array([b"\xe9"], h5py.string_dtype("ascii")),
    }
    attributes = {
        "gain": np.float32(0.1),
        "ids": np.arange(3, dtype=">u2"),
        "name": "é",
        "text": np.bytes_(b"x"),
        "raw": np.bytes_(b"\xff"),
    }
    with h5py.File(tmp_path / "f.h5", "w") as file:
        for name, data in arrays.items():
            file[name] = data
        file["g"].attrs.update(attributes)
        file["note"] = "one"
        file.create_dataset(
            "packed", data=np.arange(9000), chunks=(100,), **hdf5plugin.Bitshuffle()
        )
        sparse = file.create_dataset("sparse", (10**7, 10**7), "i1", chunks=(8, 8), fillvalue=7)
        sparse[5_000_000, 3] = 1
        file.create_dataset("rows", (2,), ("i2", (3,)))[...] = np.arange(6).reshape(2, 3)
        file.create_dataset("colour", data=[1], dtype=h5py.enum_dtype({"red": 0, "blue": 1}, "i1"))
        file["flags"].make_scale()
        file["fixed"].dims[0].attach_scale(file["flags"])
    zarrbase.import_data(tmp_path / "f.h5", store)
    root = zarr.open_group(store, mode="r")
    for name, data in arrays.items():
        assert root[name][...].tolist() == data.tolist(), name
    expected = attributes | {"text": "x"}
    assert repr(sorted(lab.attrs(f"{path}/g").items())) == repr(sorted(expected.items()))
    assert (root["note"][()], root["packed"][8999], root["rows"][1, 2]) == ("one", 8999, 5)
    assert root["sparse"][5_000_000, 2:4].tolist() == [7, 1]
    assert root["colour"].attrs["enum_labels"]["blue"] == 1
    assert root["fixed"].metadata.dimension_names == ("flags",)
    assert zarrbase.import_data(tmp_path / "f.h5", store).revision is None


def test_what_zarr_lacks_is_named(tmp_path, store):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["kept"] = [1]
        file["kept"].attrs["points"] = file.create_dataset("x", (9,), "i1").regionref[[1, 5]]
        file.create_dataset("ragged", (1,), h5py.vlen_dtype("i4"))
        file["outer"] = h5py.ExternalLink("other.h5", "/x")
        file["loop"], file["zarr.json"] = file["/"], [1]
        file["long"] = np.ones(1, np.longdouble)
    with pytest.raises(IncompleteError) as caught:
        zarrbase.import_data(tmp_path / "f.h5", store)
    names = "kept@points ragged outer loop zarr.json long"
    assert {note.name for note in caught.value.report.left_out} == set(names.split())
    assert sorted(zarr.open_group(store)) == ["kept", "x"]


@pytest.mark.parametrize(
    "kind", ["NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"]
)
def test_netcdf_reads_as_it_did(tmp_path, store, lab, path, kind):
    with netCDF4.Dataset(file := tmp_path / "f.dat", "w", format=kind) as dataset:
        dataset.setncatts(
            {"title": "é", "empty": "", "n": np.int16(3), "range": np.array([0.1, 2], "f4")}
        )
        for name, length in (("time", None), ("x", 2), ("bare", 3)):
            dataset.createDimension(name, length)
        dataset.createVariable("time", "f8", ("time",))[:] = [1, 2, 3]
        dataset.createVariable("x", "i4", ("x",))[:] = [5, 6]
        dataset.createVariable("t", "f4", ("time", "x"), fill_value=np.nan)[0] = [1.5, np.nan]
        packed = dataset.createVariable("packed", "i2", ("bare",), fill_value=-1)
        packed.scale_factor, packed[:2] = np.float32(0.5), [1, 2]
        dataset.createVariable("one", "i4", ())[...] = 4
        dataset.createVariable("word", "S1", ("x", "bare"))[:] = np.array(
            [[*"ab\0"], [*"cde"]], "S1"
        )
    zarrbase.import_data(file, store)
    zarrbase.export_data(store, tmp_path / "out")
    with xr.open_dataset(file, engine="netcdf4") as original:
        assert xr.open_dataset(store, engine="zarrbase").identical(original)
        assert xr.open_zarr(store).equals(original)
        assert xr.open_zarr(tmp_path / "out", consolidated=False).equals(original)
        assert repr(lab.attrs(path).asdict()) == repr(original.attrs)
    assert (
        repr(lab.attrs(f"{path}/packed").asdict())
        == "{'_FillValue': np.int16(-1), 'scale_factor': np.float32(0.5)}"
    )


def test_netcdf_groups_strings_and_a_variable_named_as_a_dimension(tmp_path, store, lab, path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as dataset:
        for name in "xy":
            dataset.createDimension(name, 2)
        dataset.createVariable("x", "i4", ("y",))[:] = [1, 2]
        dataset.createVariable("y", "i4", ("y", "x"))[:] = np.eye(2)
        names = dataset.createGroup("g").createVariable("names", str, ("x",))
        names[0], names.kinds = "é", ["a", "b"]
    zarrbase.import_data(tmp_path / "f.nc", store)
    found = {n.path.removeprefix(path): n.dims for n in lab.search("@kind = 'array'", under=path)}
    assert found == {"/x": ("y",), "/y": ("y", "x"), "/g/names": ("x",)}
    names = zarr.open_array(store, path="g/names")
    assert (names[:].tolist(), names.attrs["kinds"]) == (["é", ""], ["a", "b"])


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("NETCDF4", "cannot read"),
        ("NETCDF3_CLASSIC", "cut short"),
        (None, "is not a folder or a zip"),
    ],
)
def test_a_file_that_is_cut_short_or_of_another_kind_is_refused(tmp_path, store, kind, reason):
    (file := tmp_path / "f.nc").write_bytes(b"a,b\n" * 9000)
    if kind:
        xr.Dataset({"t": ("x", np.ones(9000))}).to_netcdf(file, format=kind)
    file.write_bytes(file.read_bytes()[:30_000])
    with pytest.raises(InvalidError, match=reason):
        zarrbase.import_data(file, store)


@pytest.mark.parametrize("kind", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("records", [0, 1, 2])
def test_a_classic_file_that_lacks_one_value_is_refused(tmp_path, store, kind, records):
    with netCDF4.Dataset(file := tmp_path / "f.nc", "w", format=f"NETCDF3_{kind}") as made:
        made.setncatts({"history": "h" * 301, "steps": np.arange(3, dtype="i2")})
        made.createDimension("t"), made.createDimension("x", 3)
        made.createVariable("fixed", "f4", ("x",))[:] = 7
        for n in range(records):
            made.createVariable(f"v{n}", "i2", ("t", "x"))[:4] = np.ones((4, 3))
    zarrbase.import_data(file, store, dry_run=True)
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(InvalidError, match="cut short"):
        zarrbase.import_data(file, store)


def test_netcdf_4_reads_as_its_library_does_after_h5py_has_edited_it(tmp_path, store, lab, path):
    with netCDF4.Dataset(file := tmp_path / "f.nc", "w") as made:
        made.createDimension("t")
        made.createVariable("long", "f4", ("t",))[:4] = 1
        made.createVariable("short", "f4", ("t",), fill_value=False)[:2] = 1
        made.set_auto_mask(False)
        expected = made["short"][:]
    with h5py.File(file, "a") as edited:
        edited.attrs["CLASS"] = edited["long"].attrs["NAME"] = "mine"
    zarrbase.import_data(file, store)
    np.testing.assert_array_equal(zarr.open_array(store, path="short")[:], expected)
    assert lab.attrs(path)["CLASS"] == lab.attrs(f"{path}/long")["NAME"] == "mine"


def test_a_dataset_outlives_its_scale_and_an_attributes_labels_are_noted(tmp_path, store):
    with h5py.File(file := tmp_path / "f.h5", "w") as made:
        made["d"] = made["x"] = np.arange(3)
        made["x"].make_scale()
        made["d"].dims[0].attach_scale(made["x"])
        made.attrs.create("mode", 1, dtype=h5py.enum_dtype({"off": 0, "on": 1}))
        del made["x"]
    [note] = zarrbase.import_data(file, store).notes
    assert (note.name, "1 is on" in note.reason) == ("@mode", True)
    assert zarr.open_array(store, path="d")[:].tolist() == [0, 1, 2]
