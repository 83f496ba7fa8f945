import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import cloudpickle
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import zarrbase
from tests.conftest import new_user
from tests.support.values import assert_same

both_formats = pytest.mark.parametrize("zarr_format", [2, 3])
writers = pytest.mark.parametrize(
    "write", [xr.Dataset.to_zarr, zarrbase.to_zarr], ids=["xarray", "typed"]
)


def weather(start=0):
    times = np.datetime64("2026-03-01", "ns") + np.arange(start, start + 4) * np.timedelta64(1, "D")
    values = np.arange(start * 3, start * 3 + 12.0).reshape(4, 3)
    return xr.Dataset(
        {"t": (("time", "x"), values)}, {"time": times, "x": [1, 2, 3]}, {"site": "roof"}
    )


def typed():
    data = weather()
    data.attrs |= {"blob": b"\xff", "day": date(2026, 3, 1), "deep": {"n": np.uint64(1)}}
    data.t.attrs = {"gain": np.float32(0.1), "range": np.array([0, 9], "i2"), "gap": np.nan}
    data.x.attrs = {"origin": np.int8(1)}
    return data


def assert_same_attrs(actual, expected):
    assert_same(actual.attrs, expected.attrs)
    for name in expected.variables:
        assert_same(actual[name].attrs, expected[name].attrs)


@both_formats
@writers
def test_write_append_and_region(store, write, zarr_format):
    write(weather().chunk(time=2), store, zarr_format=zarr_format)
    write(weather(4), store, append_dim="time")
    patch = (weather(2) * -1).drop_vars("x")
    # In v2, a writable Store cannot show consolidated metadata, and xarray would warn of that.
    write(
        patch, store, region={"time": slice(2, 6)}, consolidated=False if zarr_format == 2 else None
    )
    expected = xr.concat([weather(), weather(4)], "time")
    expected.t[2:6] *= -1
    xr.testing.assert_identical(xr.open_zarr(store).compute(), expected)
    xr.testing.assert_identical(xr.open_dataset(store, engine="zarrbase"), expected)


@both_formats
@pytest.mark.parametrize("group", [None, "deep/er"])
def test_attributes_keep_their_types(store, zarr_format, group):
    data = typed()
    zarrbase.to_zarr(data, store, zarr_format=zarr_format, group=group)
    assert_same_attrs(data, typed())
    assert_same_attrs(xr.open_dataset(store, engine="zarrbase", group=group), data)
    assert xr.open_zarr(store, group=group).t.attrs["range"] == [0, 9]


def test_an_append_leaves_the_types_of_existing_variables(store):
    zarrbase.to_zarr(typed(), store)
    zarrbase.to_zarr(
        weather(4).assign(u=("x", [1, 2, 3], {"k": np.int8(3)})), store, append_dim="time"
    )
    weather(8).to_zarr(store, append_dim="time")
    found = xr.open_dataset(store, engine="zarrbase")
    assert_same(found.t.attrs, typed().t.attrs)
    assert_same(found.u.attrs, {"k": np.int8(3)})


@both_formats
def test_a_datatree_keeps_its_types(store, zarr_format):
    def make():
        child = xr.Dataset(
            {"v": ("x", [1.0, 2, 3], {"k": np.int16(2)})}, attrs={"n": np.float16(1)}
        )
        return xr.DataTree.from_dict({"/": typed(), "/a": child, "/a/b": child, "/empty": None})

    tree = make()
    zarrbase.to_zarr(tree, store, zarr_format=zarr_format)
    for found in (xr.open_datatree(store, engine="zarrbase"), tree):
        xr.testing.assert_equal(found, make())
        for node in make().subtree:
            assert_same_attrs(found[node.path].dataset, node.dataset)
    assert set(xr.open_groups(store, engine="zarrbase", group="a")) == {"/", "/b"}


def test_reading_is_lazy_and_dask_can_pickle_both_ways(proxy, path):
    store = proxy.lab.store(path)
    data = typed().assign(big=("n", np.random.default_rng(0).normal(size=200_000))).chunk(n=50_000)
    delayed = zarrbase.to_zarr(data, store, compute=False)
    pickle.loads(cloudpickle.dumps(delayed)).compute()
    proxy.reset()
    found = xr.open_dataset(store, engine="zarrbase", chunks={})
    assert proxy.received < 20_000
    assert found.big.chunks == ((50_000,) * 4,)
    xr.testing.assert_equal(pickle.loads(pickle.dumps(found)).compute(), data.compute())


def test_a_bad_attribute_is_refused_before_anything_is_written(store):
    zarrbase.to_zarr(weather(), store)
    data = weather(4)
    data.t.attrs["bad"] = {1}
    with pytest.raises(zarrbase.InvalidError, match=r"t\.attrs\.bad"):
        zarrbase.to_zarr(data, store, mode="w")
    xr.testing.assert_identical(xr.open_dataset(store, engine="zarrbase"), weather())


def netcdf_attributes(file):
    with netCDF4.Dataset(file) as dataset:
        holders = {"": dataset, **dataset.variables}
        return {
            name: {k: h.getncattr(k) for k in sorted(h.ncattrs())} for name, h in holders.items()
        }


@both_formats
def test_a_packed_netcdf_variable_goes_there_and_back(store, tmp_path, zarr_format):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as dataset:
        dataset.createDimension("x", 4)
        dataset.version = np.uint8(3)
        packed = dataset.createVariable("t", "i2", "x", fill_value=-32768)
        packed[:] = [1, 1234, -32768, 30001]
        packed.setncatts({"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)})
        packed.valid_range = np.array([-30000, 30001], "i2")
        floats = dataset.createVariable("p", "f4", "x", fill_value=-9.9)
        floats[:], floats.missing_value = [1, 2, -9.9, 4], np.float32(-9.9)
    original = xr.load_dataset(tmp_path / "in.nc")
    zarrbase.to_zarr(original, store, zarr_format=zarr_format)
    found = xr.open_dataset(store, engine="zarrbase")
    assert found.t.dtype == original.t.dtype == np.float32
    for name in ("t", "p"):
        assert_same(found[name].values, original[name].values)
        for key in {"scale_factor", "add_offset", "_FillValue", "missing_value"} & set(
            original[name].encoding
        ):
            assert_same(found[name].encoding[key], original[name].encoding[key])
    np.testing.assert_array_equal(zarr.open_array(store, path="t")[:], [1, 1234, -32768, 30001])
    np.testing.assert_allclose(xr.open_zarr(store).t, original.t, rtol=1e-6)
    found.to_netcdf(tmp_path / "out.nc")
    before, after = netcdf_attributes(tmp_path / "in.nc"), netcdf_attributes(tmp_path / "out.nc")
    assert_same(dict(sorted(after.items())), dict(sorted(before.items())))


@pytest.mark.parametrize("name", ["xarray/bears.nc", "netcdf4-python/test_gold.nc"])
@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
def test_real_netcdf_files_keep_their_attribute_types(store, corpus, name):
    original = xr.load_dataset(corpus / name, decode_times=False)
    zarrbase.to_zarr(original, store)
    found = xr.open_dataset(store, engine="zarrbase", decode_times=False)
    xr.testing.assert_equal(found, original)
    assert_same_attrs(found, original)


@both_formats
@pytest.mark.parametrize("fill", [b"-", np.bytes_(b"-")])
def test_a_bytes_fill_value_masks_its_own_elements(store, zarr_format, fill):
    data = xr.Dataset({"c": ("x", np.array([b"a", b"L", b"-"]))})
    zarrbase.to_zarr(data, store, zarr_format=zarr_format, encoding={"c": {"_FillValue": fill}})
    found = xr.open_dataset(store, engine="zarrbase", concat_characters=False, mode="r")
    assert (found.c.isnull().values.tolist(), found.c.encoding["_FillValue"]) == (
        [False, False, True],
        b"-",
    )


def test_inherited_coordinates_keep_their_types(store):
    tree = xr.DataTree.from_dict({"/": typed(), "/a": xr.Dataset({"v": ("x", [1, 2, 3])})})
    zarrbase.to_zarr(tree, store, write_inherited_coords=True)
    assert_same(xr.open_dataset(store, engine="zarrbase", group="a").x.attrs, typed().x.attrs)


def test_a_trees_requests_grow_with_its_groups(proxy, path, http):
    def requests(count):
        proxy.reset()
        tree = xr.DataTree.from_dict({f"g{n}": xr.Dataset({"v": 1}) for n in range(count)})
        zarrbase.to_zarr(tree, proxy.lab.store(f"{path}/{count}"))
        return len(proxy.requests)

    assert requests(20) <= 4 * requests(5)
    assert (
        len(http.get(f"/zarr/{path}/5/zarr.json").json()["consolidated_metadata"]["metadata"]) == 10
    )


def test_to_zarr_is_one_revision_in_few_round_trips_or_nothing(proxy, lab, path):
    data = xr.Dataset({f"v{n}": ("x", np.arange(3) + n) for n in range(20)}, {"x": np.arange(3)})
    zarrbase.to_zarr(data, proxy.lab.store(path))
    assert (len(proxy.requests) <= 10, len(lab.history(path))) == (True, 1)
    failing = data.chunk().map_blocks(lambda block: block.v0.nothing, template=data.chunk())
    with pytest.raises(AttributeError):
        zarrbase.to_zarr(failing, lab.store(path), mode="w")
    xr.testing.assert_identical(xr.open_dataset(lab.store(path), engine="zarrbase"), data)


def test_writers_of_different_variables_share_their_coordinates(lab, path):
    def write(name):
        data = xr.Dataset({name: ("x", [1, 2])}, {"x": [5, 6]})
        zarrbase.to_zarr(data, lab.store(path), mode="a")

    write("first")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcdefgh"))
    assert set(xr.open_dataset(lab.store(path), engine="zarrbase")) == {"first", *"abcdefgh"}


def test_appends_at_once_each_land_whole(lab, path):
    def append(step):
        data = xr.Dataset(dict.fromkeys("uvw", ("t", [step, step])))
        zarrbase.to_zarr(data, lab.store(path), **({"append_dim": "t"} if step else {}))

    append(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(1, 7)))
    found = xr.open_dataset(lab.store(path), engine="zarrbase")
    assert found.u.values.tolist() == found.v.values.tolist() == found.w.values.tolist()
    assert sorted(found.u.values) == sorted([*range(7)] * 2)


def test_to_zarr_needs_a_grant_on_its_group_alone(lab, path):
    data, ana = xr.Dataset({"v": ("x", [1, 2])}), new_user(lab, {f"{path}/mine": "write"})
    zarrbase.to_zarr(data, ana.store(path), group="mine", mode="a")
    xr.testing.assert_identical(xr.open_dataset(lab.store(f"{path}/mine"), engine="zarrbase"), data)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("write", [xr.Dataset.to_zarr, zarrbase.to_zarr])
def test_an_append_keeps_the_attributes_that_people_have_added(lab, store, write, zarr_format):
    data = xr.Dataset({"t": ("time", [1.0])}, attrs={"step": 1})
    write(data, store, zarr_format=zarr_format, consolidated=False)
    lab.attrs(store.path)["reviewed"] = np.int8(1)
    write(data.assign_attrs(step=2), store, append_dim="time", consolidated=False)
    assert lab.attrs(store.path).asdict() == {"step": 2, "reviewed": 1}
    assert type(lab.attrs(store.path)["reviewed"]) is np.int8
