"""Linking HDF5 and netCDF files by byte range."""

import secrets

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, reject
from hypothesis import strategies as st

import zarrbase
from tests.support.archives import assert_same_nodes, linked_keys, opened, write_day
from zarrbase import ConflictError, IncompleteError

FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
    hdf5plugin.Zstd(),
    hdf5plugin.Blosc(),
    hdf5plugin.BZip2(),
]


def link_and_copy(lab, file, path):
    report = zarrbase.import_data(file, lab.store(f"{path}/linked"), link=True)
    zarrbase.import_data(file, lab.store(f"{path}/copied"))
    assert_same_nodes(lab, f"{path}/linked", f"{path}/copied")
    return report


@st.composite
def datasets(draw):
    shape = draw(st.lists(st.integers(1, 9), max_size=3))
    dtype = draw(st.sampled_from(["u1", "<i2", ">i4", ">f8", "f2", "?", "S3", "c8", "i2,<f4"]))
    options = {"shape": shape, "dtype": dtype}
    if shape and draw(st.booleans()):
        options |= {"chunks": tuple(draw(st.integers(1, 12)) for _ in shape)}
        options |= {"maxshape": [None] * len(shape), **draw(st.sampled_from(FILTERS))}
    if dtype in ("u1", ">f8") and draw(st.booleans()):
        options["fillvalue"] = 7
    return options, tuple(slice(draw(st.integers(0, n - 1)), None) for n in shape)


@given(st.lists(datasets(), min_size=1, max_size=3), st.sampled_from([0, 512]))
def test_a_linked_hdf5_file_equals_its_copy(tmp_path, lab, path, wanted, user_block):
    file = tmp_path / (name := secrets.token_hex(4))
    with h5py.File(file, "w", userblock_size=user_block) as data:
        for number, (options, region) in enumerate(wanted):
            try:
                dataset = data.create_dataset(f"g/d{number}", **options)
            except ValueError:  # A filter may refuse a type.
                reject()
            values = np.arange(1, dataset.size + 1).reshape(dataset.shape).astype(dataset.dtype)
            dataset[region] = values[region]
    report = link_and_copy(lab, file, f"{path}/{name}")
    assert not [note for note in report.notes if "decode" in note.reason]


@given(
    st.sampled_from(["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]),
    st.lists(
        st.tuples(st.sampled_from(["i1", "i2", "f4", "f8", "S1"]), st.integers(0, 4)),
        min_size=1,
        max_size=3,
    ),
)
def test_a_linked_netcdf_file_equals_its_copy(tmp_path, lab, path, format_, variables):
    file = tmp_path / (name := secrets.token_hex(4))
    with netCDF4.Dataset(file, "w", format=format_) as data:
        data.createDimension("time", None), data.createDimension("x", 3)
        for number, (dtype, steps) in enumerate(variables):
            variable = data.createVariable(f"v{number}", dtype, ["time", "x"][not steps :])
            shape = (steps, 3)[not steps :]
            variable[:] = (np.arange(np.prod(shape)).reshape(shape) + number).astype(dtype)
    link_and_copy(lab, file, f"{path}/{name}")
    assert linked_keys(lab.store(f"{path}/{name}/linked"))


@pytest.mark.databases("sqlite", "postgres")
def test_a_linked_file_reads_through_every_route(tmp_path, lab, store, path, server):
    file = write_day(tmp_path / "a.nc", 0, 3)
    zarrbase.import_data(file, store, link=True)
    assert len([key for key in linked_keys(store) if key.startswith("tas/")]) == 12
    assert lab.attrs(path)["gain"].dtype == "f4"
    expected = xr.load_dataset(file)
    xr.testing.assert_equal(opened(store), expected)
    xr.testing.assert_equal(xr.open_zarr(lab.share(path), consolidated=True), expected)
    [linked] = lab.linked(path)
    assert (linked.source, linked.files) == (str(file), 1)
    assert f"from 1 file at {file}" in server.run("show", path).stdout
    assert str(file) in server.run("du", path).stdout

    lab.branch(path, "fix")
    zarr.open_array(lab.store(f"{path}/tas", branch="fix"))[0, 0, 0] = -1
    with lab.transaction(path) as within:
        zarr.open_array(within, path="tas")[0, 0, 1] = -2
    lab.merge(path, "fix")
    assert zarr.open_array(store, path="tas")[0, 0, :3].tolist() == [-1, -2, 2]
    xr.testing.assert_equal(xr.load_dataset(file), expected)


def test_what_cannot_be_linked_is_copied_with_a_note(tmp_path, lab, path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["text"] = ["é", "b"]
        file["padded"] = np.array([(1, 2.5)], np.dtype("i2,f8", align=True))
        file.create_dataset("filter", data=np.arange(900), chunks=(90,), **hdf5plugin.Bitshuffle())
        (compact := h5py.h5p.create(h5py.h5p.DATASET_CREATE)).set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=np.arange(3), dcpl=compact)
        skipped = file.create_dataset("skipped", data=np.arange(4), chunks=(2,), compression="gzip")
        skipped.id.write_direct_chunk((2,), np.array([8, 9]).tobytes(), filter_mask=1)
    report = link_and_copy(lab, tmp_path / "f.h5", path)
    notes = {note.name: note.reason for note in report.notes}
    expected = {"text": "vary", "padded": "padding", "filter": "bitshuffle", "compact": "compact"}
    for name, word in (expected | {"skipped": "1 chunk of 2 copied"}).items():
        assert word in notes[name]
    assert linked_keys(lab.store(f"{path}/linked")) == {"skipped/c/0"}


@pytest.mark.parametrize(
    ("shape", "chunks"), [((3, 3000, 1000), (1, 1000, 1000)), ((9_000_011,), (1 << 20,))]
)
def test_a_large_contiguous_dataset_is_cut(tmp_path, store, shape, chunks):
    values = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["a"] = values
    zarrbase.import_data(tmp_path / "f.h5", store, link=True)
    array = zarr.open_array(store, path="a")
    assert array.chunks == chunks
    assert np.array_equal(array[:], values)
    assert len(linked_keys(store)) >= array.nchunks - 1


def test_linking_again_follows_the_file_in_its_copied_arrays_too(tmp_path, lab, store, path):
    def write(number):
        with h5py.File(tmp_path / "f.h5", "w") as file:
            file["text"], file["numbers"] = ["a"] * number, np.arange(number)
            file.create_dataset("lzf", data=[number] * 4, compression="lzf")

    write(2)
    zarrbase.import_data(tmp_path / "f.h5", store, link=True)
    assert zarrbase.import_data(tmp_path / "f.h5", store, link=True).revision is None
    lab.attrs(f"{path}/text")["mine"] = 1
    write(3)
    zarrbase.import_data(tmp_path / "f.h5", store, link=True)
    root = zarr.open_group(store)
    assert [root[n][:].tolist() for n in ("text", "numbers", "lzf")] == [
        ["a"] * 3,
        [0, 1, 2],
        [3] * 4,
    ]
    assert root["text"].attrs["mine"] == 1
    root["lzf"][0] = 9
    assert zarrbase.import_data(tmp_path / "f.h5", store, link=True).revision is None
    write(4)
    with pytest.raises(ConflictError, match="lzf has been written both"):
        zarrbase.import_data(tmp_path / "f.h5", store, link=True)


@pytest.mark.parametrize("how", ["folder", "pattern", "list", "command"])
def test_each_file_gets_its_own_path_and_a_bad_one_stops_nothing(
    tmp_path, lab, store, path, server, how
):
    folder = tmp_path / "a [1]" if how == "folder" else tmp_path / "a"
    files = [write_day(folder / "1.nc", 0), folder / "2.nc", write_day(folder / "sub" / "3.nc", 4)]
    files[1].write_bytes(files[0].read_bytes()[:3000])
    (folder / "README.txt").write_text("hello")
    if how == "command":
        done = server.run("import", "--link", *files, path)
        assert (done.returncode, done.stderr[:15]) == (1, "Left out: 2.nc:")
    else:
        source = {"folder": folder, "pattern": f"{folder}/**/*.nc", "list": files}[how]
        with pytest.raises(IncompleteError, match=r"2\.nc: cannot read") as caught:
            zarrbase.import_data(source, store, link=True)
        assert len(caught.value.report.left_out) == 1
    for name in ("1.nc", "sub/3.nc"):
        xr.testing.assert_equal(opened(lab.store(f"{path}/{name}")), xr.load_dataset(folder / name))
