"""Joining many files into one dataset."""

import os
import secrets
import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import zarrbase
from tests.support.archives import assert_equals_mfdataset, linked_keys, opened, write_day
from zarrbase import ConflictError, InvalidError

PACKED = {"dtype": "i2", "fill_value": -99}
ODDITIES = [
    {},
    {},
    {"units": "hours since 2020-01-03", "per_day": 24, "epoch": 2},
    PACKED | {"attributes": {"scale_factor": np.float32(0.5)}},
    PACKED | {"attributes": {"scale_factor": 0.25, "add_offset": 3.0}},
    {"fill_value": 1e20},
    {"chunksizes": (2, 4, 2)},
    {"zlib": False},
    {"format": "NETCDF3_CLASSIC"},
    {"extra": False},
]


def join(source, store, **options):
    return zarrbase.import_data(source, store, **{"link": True, "concat": "time"} | options)


def days(folder, *starts, **options):
    return [write_day(folder / f"{start}.nc", start, **options) for start in starts]


@settings(max_examples=25)
@given(st.data(), st.booleans(), st.sampled_from(ODDITIES))
def test_joined_files_equal_what_xarray_reads(tmp_path, lab, path, data, link, usual):
    folder, files, start = tmp_path / secrets.token_hex(4), [], 0
    for number in range(data.draw(st.integers(2, 4))):
        steps = data.draw(st.sampled_from([2, 2, 1, 3]))
        options = data.draw(st.just(usual) | st.sampled_from(ODDITIES))
        files.append(write_day(folder / f"{number}.nc", start, steps, **options))
        start += steps
    files, store = data.draw(st.permutations(files)), lab.store(f"{path}/{folder.name}")
    for count in sorted({data.draw(st.integers(1, len(files))), len(files)}):
        join(files[:count], store, link=link)
        assert_equals_mfdataset(store, files[:count])


@pytest.mark.databases("sqlite", "postgres")
def test_files_that_are_alike_are_linked_and_equal_open_mfdataset(tmp_path, lab, store, path):
    files = days(tmp_path, 10, 8, 0, 2, 4, 6, chunksizes=(2, 2, 3))
    files.append(write_day(tmp_path / "12.nc", 12, 1, chunksizes=(2, 2, 3)))
    assert join(tmp_path, store).notes == []
    with xr.open_mfdataset(files, data_vars=None, compat="equals", join="exact") as expected:
        xr.testing.assert_identical(xr.open_zarr(store, consolidated=False), expected)
    assert len([key for key in linked_keys(store) if key.startswith("tas/")]) == 7 * 4
    assert lab.attrs(path)["gain"].dtype == "f4"
    assert len(lab.history(path)) == 1


@pytest.mark.databases("sqlite", "postgres")
def test_running_again_adds_the_new_files_and_keeps_peoples_work(tmp_path, lab, store, path):
    files = days(tmp_path, 2, 6)
    join(tmp_path, store)
    lab.attrs(path)["owner"], lab.attrs(f"{path}/tas")["checked"] = "ana", np.int8(1)
    root = zarr.open_group(store)
    root["tas"][2, 0, 0] = -5
    root.create_array("mean", data=np.arange(4.0), dimension_names=["time"])
    del root["count"]
    assert join(tmp_path, store).revision is None
    before = lab.tag(path, "before")

    files += days(tmp_path, 0, 4, 8)
    assert "2 of the 5 files had been" in join(tmp_path, store).notes[0].reason
    found = opened(store)
    assert (found.owner, found.tas.checked, "count" in found) == ("ana", 1, False)
    assert found.tas[:, 0, 0].values.tolist() == [0, 30, 60, 90, 120, 150, -5, 210, 240, 270]
    assert found["mean"].fillna(-1).values.tolist() == [-1, -1, 0, 1, -1, -1, 2, 3, -1, -1]
    assert len([key for key in linked_keys(store) if key.startswith("tas/")]) == 39
    assert opened(lab.store(path, as_of="before")).sizes["time"] == 4, before


def test_adding_a_file_writes_only_its_own_chunks(tmp_path, lab, store, path):
    days(tmp_path, *range(0, 20, 2))
    first = join(tmp_path, store).revision
    join(days(tmp_path, 20), store)
    changed = {node.path: node for node in lab.diff(path, first)}
    assert [region[0] for region in changed[f"{path}/tas"].regions] == [slice(20, 22)]


def test_a_file_that_has_grown_moved_or_gone(tmp_path, lab, store, path):
    files = days(tmp_path / "a", 0, 2, 6)
    join(tmp_path / "a", store)
    write_day(files[1], 2, 4)
    files[0].chmod(0o600)
    assert "replaces" in str(join(tmp_path / "a", store).notes)
    assert_equals_mfdataset(store, files)
    write_day(files[1], 2, 1)
    join(tmp_path / "a", store)
    _, expected = assert_equals_mfdataset(store, files)
    assert not [key for key in linked_keys(store) if key.startswith("tas/c/5/")]

    shutil.move(tmp_path / "a", tmp_path / "b")
    lab.repoint(tmp_path / "a", tmp_path / "b")
    join(tmp_path / "b", store)
    xr.testing.assert_equal(opened(store), expected)
    lab.materialize(path)
    shutil.rmtree(tmp_path / "b")
    join(days(tmp_path / "b", 8), store)
    xr.testing.assert_equal(opened(store).isel(time=slice(5)), expected)


def test_gaps_and_repeats_are_reported(tmp_path, store):
    days(tmp_path, 0, 2, 3, 9)
    assert [note.reason for note in join(tmp_path, store, dry_run=True).notes] == [
        f"a {kind} from 2020-01-{a} 00:00:00 in {tmp_path}/{first}.nc to "
        f"2020-01-{b} 00:00:00 in {tmp_path}/{second}.nc"
        for kind, a, first, b, second in [("repeat", "04", 2, "04", 3), ("gap", "05", 3, "10", 9)]
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lat": np.arange(4.0) + 1}, "lat differs"),
        ({"lat": np.arange(5.0)}, "lat differs"),
        ({"attributes": {"units": "degC"}}, "tas has the units"),
        ({"epoch": 4}, "time overlaps"),
        ({"units": "metres"}, "time has"),
        ({"per_day": np.nan}, "time has missing values"),
    ],
)
def test_files_that_do_not_fit_are_refused_by_name(tmp_path, lab, store, path, options, cause):
    write_day(tmp_path / "good.nc", 0, 4)
    write_day(tmp_path / "odd.nc", 5, **options)
    with pytest.raises(InvalidError, match=rf"{cause}.*odd\.nc"):
        join(tmp_path, store)
    assert (lab.usage(path).keys, lab.transactions(path)) == (0, [])


def test_other_data_at_the_path_is_not_touched(tmp_path, lab, store, path):
    [file] = days(tmp_path, 0)
    zarrbase.import_data(file, store)
    with pytest.raises(ConflictError, match="not imported with --concat"):
        join(tmp_path, store)
    with pytest.raises(InvalidError, match=r"no dimension or scalar 'Time'.* lat, lon, time"):
        join(tmp_path, store, concat="Time", overwrite=True)
    join(tmp_path, store, overwrite=True)
    opened(store).drop_vars(["mask", "lat"]).to_zarr(store, append_dim="time", consolidated=False)
    with pytest.raises(ConflictError, match="resized"):
        join(days(tmp_path, 2), store)


def test_a_variable_without_the_dimension_is_repeated_once_it_differs(tmp_path, store):
    files = days(tmp_path, 0, 2, 4)
    with netCDF4.Dataset(files[2], "a") as data:
        data["mask"][0, 0] = 0
    join(files[:2], store)
    assert opened(store).mask.dims == ("lat", "lon")
    join(files, store)
    assert_equals_mfdataset(store, files, data_vars="all")


def test_a_scalar_coordinate_becomes_the_dimension(tmp_path, store):
    for day in (3, 1, 2):
        coords = {"time": np.datetime64(f"2020-01-0{day}", "ns"), "x": [1, 2, 3], "height": 2.0}
        xr.Dataset({"rain": ("x", np.zeros(3))}, coords).to_netcdf(tmp_path / f"{9 - day}.nc")
    join(tmp_path, store)
    assert_equals_mfdataset(store, list(tmp_path.iterdir()), data_vars="all")
    assert {"rain/c/0/0", "rain/c/2/0"} < linked_keys(store)


@pytest.mark.parametrize("calendars", [("360_day",) * 2, ("noleap", "standard")])
def test_calendars(tmp_path, store, calendars):
    files = days(tmp_path, 0)
    files.append(write_day(tmp_path / "b.nc", 60, units="days since 2020-03-01", epoch=60))
    for file, calendar in zip(files, calendars, strict=True):
        with netCDF4.Dataset(file, "a") as data:
            data["time"].calendar = calendar
    if calendars[0] == calendars[1]:
        join(files, store)
        assert_equals_mfdataset(store, files)
    else:
        with pytest.raises(InvalidError, match="different calendars"):
            join(files, store)


def test_the_command_joins_files(tmp_path, server, store, path):
    files = days(tmp_path, 0, 2, format="NETCDF3_CLASSIC")
    done = server.run("import", "--link", "--concat", "time", f"{tmp_path}{os.sep}*.nc", path)
    assert done.stdout.startswith("Linked 7 nodes"), done.stderr
    assert_equals_mfdataset(store, files)
    assert "tas/c/3/0/0" in linked_keys(store)


def write_step(file, step, encoding=None, form="NETCDF4", **variables):
    data = xr.Dataset({"rain": (("time", "x"), [[step, 2.0]])} | variables)
    data.assign_coords(time=[step], x=[0, 1]).to_netcdf(file, format=form, encoding=encoding)
    return file


def test_the_first_file_may_change(tmp_path, store):
    files = days(tmp_path, 0, 2)
    join(files, store)
    write_day(files[0], 0, 1)
    join(files, store)
    assert_equals_mfdataset(store, files)


@pytest.mark.parametrize(
    "values",
    [np.array(["2020-01-01", "2020-01-02"], "M8[ns]"), np.array([1, 24], "m8[h]").astype("m8[ns]")],
)
def test_the_same_number_in_other_units_is_another_time(tmp_path, store, values):
    files = [write_step(tmp_path / f"{n}.nc", n, issued=((), values[n])) for n in range(2)]
    if values.dtype.kind == "m":
        with pytest.raises(InvalidError, match=r"issued has the units.*1\.nc"):
            join(files, store)
    else:
        join(files, store)
        assert opened(store).issued.values.tolist() == values.tolist()


def test_a_grid_is_the_same_in_another_type_and_with_another_fill_value(tmp_path, store):
    depth = ("x", [np.nan, 1.0])
    for n, (form, fill) in enumerate([("NETCDF4", -9.0), ("NETCDF3_CLASSIC", 1e20)]):
        write_step(tmp_path / f"{n}.nc", n, {"depth": {"_FillValue": fill}}, form, depth=depth)
    join(tmp_path, store)
    xr.testing.assert_equal(opened(store).depth.variable, xr.Variable(*depth))


def test_a_missing_boolean_is_not_true(tmp_path, store):
    write_step(tmp_path / "0.nc", 0, is_good=("time", [False]))
    write_step(tmp_path / "1.nc", 1)
    join(tmp_path, store)
    np.testing.assert_array_equal(opened(store).is_good, [0, np.nan])


def test_an_array_added_in_the_catalog_keeps_its_type(tmp_path, store):
    join(days(tmp_path, 2), store)
    ids = np.array([2**60 + 1, 2**60 + 2])
    zarr.create_array(store, name="ids", data=ids, fill_value=-1, dimension_names=["time"])
    assert "so it is -1 there" in str(join(days(tmp_path, 0, steps=1), store).notes)
    assert zarr.open_array(store, path="ids")[:].tolist() == [-1, *ids.tolist()]


def test_a_pattern_in_a_folder_with_brackets(tmp_path, store):
    files = days(tmp_path / "run [1]", 0, 2)
    join(tmp_path / "run [1]" / "*.nc", store)
    assert_equals_mfdataset(store, files)


@pytest.mark.databases("sqlite", "postgres")
def test_files_are_added_on_a_branch_and_merged(tmp_path, lab, store, path):
    files = days(tmp_path, 2)
    join(files, store)
    lab.branch(path, "more")
    branch = lab.store(path, branch="more")
    for start in (4, 0):
        files += days(tmp_path, start, steps=1)
        join(files, branch)
        assert_equals_mfdataset(branch, files)
    assert_equals_mfdataset(store, files[:1])
    lab.merge(path, "more")
    assert_equals_mfdataset(store, files)
    assert join(files, store).revision is None
