"""Every public test file goes in and comes out, or is refused with its cause."""

import json
import shutil
from collections import Counter

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

import zarrbase
from tests.support.archives import assert_same_nodes, linked_keys
from tests.support.stores import chunks_of, files_of
from zarrbase import IncompleteError, InvalidError

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def entries(corpus, *formats):
    rows = (line.split("\t") for line in (corpus / "INDEX.tsv").read_text().splitlines()[1:])
    return [(row[0], corpus / row[0]) for row in rows if row[-3] in formats]


def corner(array):
    return (
        array[tuple(slice(0, 300) for _ in array.shape) or ...]
        if array.size < 1 << 24
        else array[(0,) * array.ndim]
    )


def test_stores_keep_their_chunks(corpus, lab, path, tmp_path):
    stores, refused = entries(corpus, "v2", "v3", "v2+v3"), {}
    for name, folder in stores:
        try:
            zarrbase.import_data(folder, store := lab.store(f"{path}/{name}"))
        except InvalidError as error:
            refused[name] = str(error)
            continue
        zarrbase.export_data(store, tmp_path / name)
        assert chunks_of(files_of(tmp_path / name)) == chunks_of(files_of(folder)), name
        assert {k for k in files_of(folder) if not k.endswith("~")} <= files_of(
            tmp_path / name
        ).keys()
    assert (len(stores), list(refused)) == (53, ["zarr_implementations/zarrita.zr3"])
    assert "draft" in refused["zarr_implementations/zarrita.zr3"]
    assert zarr.open(tmp_path / "zarr-python/fixture_nested_legacy")[:].ravel().tolist() == [
        1,
        2,
        3,
        4,
    ]
    plate = zarr.open_group(lab.store(f"{path}/zarr-java/ome_v0.5_hcs"))
    assert [n for n, node in plate.members(max_depth=None) if isinstance(node, zarr.Array)] == [
        "A/1/0/0"
    ]


def test_v2_arrays_migrate_with_equal_values(corpus, tmp_path):
    outcomes, refused = Counter(), {}
    for name, folder in entries(corpus, "v2", "v2+v3"):
        copy = shutil.copytree(folder, tmp_path / name)
        try:
            report = zarrbase.migrate(copy, partial=True, overwrite=True, check_all=True)
        except IncompleteError as error:
            report = error.report
        for plan in report.plans:
            if plan.action == "refuse":
                refused[f"{name.partition('/')[2]}/{plan.path}"] = plan.reason
                continue
            new = corner(zarr.open_array(copy / plan.path, mode="r", zarr_format=3))
            try:
                old = corner(zarr.open_array(folder / plan.path, mode="r", zarr_format=2))
            except TypeError, OSError, ValueError:
                outcomes["that zarr cannot read as v2"] += 1
                continue
            is_misread = "nested_legacy" in name
            np.testing.assert_array_equal(new, [[1, 2], [3, 4]] if is_misread else old, name)
            outcomes["that zarr misreads as v2" if is_misread else "equal"] += 1
    assert outcomes == {
        "equal": 159,
        "that zarr cannot read as v2": 3,
        "that zarr misreads as v2": 1,
    }
    causes = {
        "v2_zfpy.zarr/": "not installed",
        "v2_pcodec.zarr/": "not installed",
        "ref_noshape.file/v": "cannot be read as v2",
    }
    causes |= dict.fromkeys(["v2_json2.zarr/", "v2_data.zarr/1d.contiguous.json2.O"], "--rewrite")
    assert {name: causes[name] in reason for name, reason in refused.items()} == dict.fromkeys(
        causes, True
    )


def test_json2_migrates_to_json(corpus, store):
    folder = corpus / "zarrita.js/v2_json2.zarr"
    zarrbase.import_data(folder, store, to_v3=True, rewrite=True)
    expected = [
        item
        for key, data in sorted(chunks_of(files_of(folder)).items())
        for item in json.loads(data)[:-2]
    ]
    assert zarrbase.json_values(zarr.open_array(store))[:].tolist() == expected != []


def assert_same(found, expected, where):
    assert type(found) is type(expected), where
    if getattr(expected, "dtype", None) is not None and not expected.dtype.names:
        assert found.dtype.newbyteorder("=") == expected.dtype.newbyteorder("="), where
    np.testing.assert_equal(np.asarray(found).tolist(), np.asarray(expected).tolist(), where)


@pytest.mark.filterwarnings("ignore:WARNING. unsupported")  # netCDF4 cannot read one attribute.
def test_hdf5_and_netcdf_keep_their_values_and_types(corpus, lab, path, tmp_path):
    compared = Counter()
    files = entries(corpus, "hdf5", "netcdf")
    for name, file in files:
        zarrbase.import_data(file, lab.store(f"{path}/{name}"))
        zarrbase.export_data(lab.store(f"{path}/{name}"), tmp_path / name)
        zarrbase.import_data(tmp_path / name, store := lab.store(f"{path}/back/{name}"))
        with netCDF4.Dataset(file) if name.endswith(".nc") else h5py.File(file) as opened:
            for inner, attributes, data, dims in (
                netcdf_nodes if name.endswith(".nc") else hdf5_nodes
            )(opened):
                found = lab.attrs(f"{store.path}/{inner}").asdict()
                for key, value in attributes.items():
                    assert_same(found[key], value, f"{name} {inner} {key}")
                compared["attributes"] += len(attributes)
                if data is not None:
                    array = zarr.open_array(store, path=inner, mode="r")
                    np.testing.assert_equal(np.asarray(array[...]).tolist(), data.tolist(), inner)
                    assert dims is None or dims == (array.metadata.dimension_names or ())
                    compared["arrays"] += 1
    assert (len(files), compared) == (6, {"attributes": 557, "arrays": 43})
    [ragged] = lab.attrs(f"{path}/back/netcdf-c/ref_tst_xplatform2_1.nc").values()
    assert {type(row) for row in ragged} == {np.ndarray}


def test_hdf5_and_netcdf_linked_equal_their_copies(corpus, lab, path, tmp_path):
    linked = 0
    for name, file in entries(corpus, "hdf5", "netcdf"):
        own = shutil.copy(file, tmp_path / name.replace("/", "-"))  # Under the link root.
        zarrbase.import_data(own, store := lab.store(f"{path}/linked/{name}"), link=True)
        zarrbase.import_data(own, lab.store(f"{path}/copied/{name}"))
        assert_same_nodes(lab, store.path, f"{path}/copied/{name}")
        linked += len({key.partition("/c")[0] for key in linked_keys(store)})
    assert linked > 20


def netcdf_nodes(group):
    group.set_auto_maskandscale(False)
    group.set_auto_chartostring(False)
    readable = [name for name in group.ncattrs() if not name.startswith("We_will_sell")]
    yield "", {name: group.getncattr(name) for name in readable}, None, None
    for name, variable in group.variables.items():
        yield name, variable.__dict__, np.asarray(variable[...]), variable.dimensions


def hdf5_nodes(file):
    names = ["/"]
    file.visit(names.append)
    for name in names:
        item, data = file[name], None
        if isinstance(item, h5py.Dataset):
            data = np.asarray(item.asstr()[...] if item.dtype == object else item[...])
        yield name.strip("/"), dict(item.attrs), data, None
