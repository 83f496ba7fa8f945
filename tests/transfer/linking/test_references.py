"""References from kerchunk and VirtualiZarr."""

import json

import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from obstore.store import LocalStore
from pyarrow import parquet

import zarrbase
from tests.support.archives import assert_equals_mfdataset, linked_keys, opened, write_day
from zarrbase import AccessError, IncompleteError, InvalidError

ARRAY = {"zarr_format": 2, "shape": [6], "chunks": [2], "dtype": "|u1", "fill_value": 9}
ARRAY |= {"compressor": None, "filters": None, "order": "C"}


@pytest.mark.parametrize("options", [{"link": True}, {"link": True, "to_v3": True}, {}])
def test_kerchunks_json(tmp_path, store, options):
    from kerchunk.hdf import SingleHdf5ToZarr

    file = write_day(tmp_path / "a.nc", 0, fill_value=1e20)
    references = SingleHdf5ToZarr(str(file), inline_threshold=0).translate()
    (tmp_path / "a.json").write_text(json.dumps(references), "utf-8-sig")
    zarrbase.import_data(tmp_path / "a.json", store, **options)
    xr.testing.assert_equal(opened(store), xr.load_dataset(file))
    assert ("tas/1.1.1" in linked_keys(store)) == bool(options)
    assert zarrbase.import_data(tmp_path / "a.json", store, **options).revision is None


def test_templates_rules_and_inline_values(tmp_path, store):
    (tmp_path / "raw").write_bytes(bytes(range(8)))
    rule = {"key": "a/{{i}}", "url": "{{u}}", "offset": "{{i * 4}}", "length": "2"}
    content = {
        "version": 1,
        "templates": {"u": "raw"},
        "gen": [rule | {"dimensions": {"i": {"stop": 2}}}],
        "refs": {
            "a/.zarray": json.dumps(ARRAY),
            "a/2": "base64:Bwc=",
            ".zgroup": {"zarr_format": 2},
        },
    }
    (tmp_path / "a.json").write_text(json.dumps(content))
    zarrbase.import_data(tmp_path / "a.json", store, link=True)
    assert zarr.open_array(store, path="a")[:].tolist() == [0, 1, 4, 5, 7, 7]


def test_kerchunks_parquet(tmp_path, store):
    (raw := tmp_path / "raw").write_bytes(bytes(range(8)))
    (folder := tmp_path / "refs.parq" / "a").mkdir(parents=True)
    top = {"metadata": {".zgroup": {"zarr_format": 2}, "a/.zarray": ARRAY}, "record_size": 2}
    (folder.parent / ".zmetadata").write_text(json.dumps(top))
    rows = [(f"file://{raw}", 4, 2, None), (None, 0, 0, None), (None, 0, 0, b"\7\7"), (None,) * 4]
    for number in range(2):
        columns = zip(*rows[2 * number :][:2], strict=True)
        table = pa.table(list(map(list, columns)), ["path", "offset", "size", "raw"])
        parquet.write_table(table, folder / f"refs.{number}.parq")
    zarrbase.import_data(folder.parent, store, link=True)
    assert zarr.open_array(store, path="a")[:].tolist() == [4, 5, 9, 9, 7, 7]
    assert linked_keys(store) == {"a/0"}

    (folder / "refs.0.parq").unlink()  # kerchunk writes no file for chunks that are not stored.
    report = zarrbase.import_data(folder.parent, store, link=True, overwrite=True)
    assert "absent, such as a/refs.0.parq" in str(report.notes)
    assert zarr.open_array(store, path="a")[:].tolist() == [9, 9, 9, 9, 7, 7]


def test_bad_references_are_named(tmp_path, store):
    (raw := tmp_path / "raw").write_bytes(bytes(8))
    file = tmp_path / "a.json"

    def attempt(reference):
        content = {"good/.zarray": ARRAY, "a/.zarray": ARRAY, "a/0": reference}
        file.write_text(json.dumps(content))
        zarrbase.import_data(file, store, link=True, overwrite=True)

    for reference, cause in [
        ([str(raw), 7, 2], "past the end"),
        (["gone", 0, 2], "there is no file"),
        (["ftp://127.0.0.1/a", 0, 2], "not a path"),
    ]:
        with pytest.raises(IncompleteError, match=f"a/0: .*{cause}"):
            attempt(reference)
    with pytest.raises(InvalidError, match="cannot read the references"):
        attempt([str(raw), 0])
    with pytest.raises(AccessError, match="not under a link root"):
        attempt([__file__, 0, 2])


@pytest.mark.parametrize("as_tree", [False, True])
def test_a_virtual_dataset(tmp_path, lab, store, path, as_tree):
    from obspec_utils.registry import ObjectStoreRegistry
    from virtualizarr import open_virtual_dataset
    from virtualizarr.parsers import HDFParser

    options = {"dtype": "i2", "fill_value": -99, "attributes": {"scale_factor": 0.5}}
    files = [write_day(tmp_path / f"{start}.nc", start, **options) for start in (0, 2)]
    registry = ObjectStoreRegistry({"file://": LocalStore()})
    parts = [open_virtual_dataset(file.as_uri(), registry, HDFParser()) for file in files]
    virtual = xr.concat(parts, "time", data_vars="minimal", coords="minimal", compat="override")
    virtual.tas.attrs["gain"] = virtual.lat.attrs["gain"] = np.float32(0.1)
    given = xr.DataTree.from_dict({"inner": virtual}) if as_tree else virtual
    zarrbase.link_virtual(given, store)
    assert zarrbase.link_virtual(given, store).revision is None
    path += "/inner" * as_tree
    assert_equals_mfdataset(lab.store(path), files)
    assert "tas/c/3/1/1" in linked_keys(lab.store(path))
    assert [lab.attrs(f"{path}/{name}")["gain"].dtype for name in ("tas", "lat")] == ["f4"] * 2
