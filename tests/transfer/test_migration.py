import json
import pickle

import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import zarrbase
from tests.support.matrix import examples
from tests.support.stores import chunks_of, contents, files_of, write_json, write_v2
from zarrbase import IncompleteError
from zarrbase.transfer.v2_to_v3 import v2codecs

pytestmark = pytest.mark.filterwarnings(
    "ignore:Numcodecs codecs are not:zarr.errors.ZarrUserWarning"
)

RAMP = np.arange(24).reshape(4, 6)
TEXT = np.array([f"é{n}" for n in range(24)]).reshape(4, 6)
ZLIB, SHUFFLE = {"id": "zlib", "level": 1}, {"id": "shuffle", "elementsize": 4}
NESTED = [("a", ">i4"), ("b", [("c", ">f8"), ("s", "S2")])]


def records(dtype):
    found = np.zeros(RAMP.shape, dtype)
    for name in found.dtype.names:
        found[name] = RAMP + 1
    return found


def objects(items):
    found = np.empty(len(items), object)
    found[:] = items
    return found.reshape(RAMP.shape)


KEPT = {
    "big-endian": (RAMP.astype(">f8"), {}),
    "bytes": (RAMP.astype("S3"), {"fill_value": 0}),
    "text": (TEXT, {"fill_value": ""}),
    "big-endian text": (TEXT.astype(">U4"), {}),
    "raw": (RAMP.astype("<i4").view("V4"), {}),
    "strings": (TEXT.astype(object), {"filters": [{"id": "vlen-utf8"}], "compressor": ZLIB}),
    "strings, F": (TEXT.astype(object), {"filters": [{"id": "vlen-utf8"}], "order": "F"}),
    "byte strings": (
        RAMP.astype("S2").astype(object),
        {"filters": [{"id": "vlen-bytes"}], "fill_value": 0},
    ),
    "big-endian struct": (records([("a", ">i4")]), {"fill_value": "AAAAAQ=="}),
    "nested struct": (records(NESTED), {"order": "F"}),
    "datetimes": (RAMP.astype(">M8[10ms]"), {"fill_value": 0}),
    "durations": (RAMP.astype("<m8[s]"), {"fill_value": "NaT"}),
    "complex": (RAMP * (1 + 2j), {"fill_value": 0}),
    "bits": (RAMP % 3 == 0, {"filters": [{"id": "packbits"}], "fill_value": 0}),
    "nested keys": (RAMP, {"dimension_separator": "/", "compressor": {"id": "gzip", "level": -1}}),
    "blosc": (RAMP, {"order": "F", "compressor": {"id": "blosc", "shuffle": -1}}),
    "zstd": (RAMP.astype("f2"), {"fill_value": "NaN", "compressor": {"id": "zstd", "level": 2}}),
    "lzma": (RAMP, {"compressor": {"id": "lzma"}}),
    "netCDF's filters": (RAMP.astype("i4"), {"filters": [SHUFFLE, ZLIB, {"id": "fletcher32"}]}),
    "default shuffle": (RAMP.astype("i8"), {"filters": [{"id": "shuffle"}, {"id": "crc32c"}]}),
    "big-endian delta": (
        RAMP.astype(">i4"),
        {"filters": [{"id": "delta", "dtype": ">i4"}], "order": "F"},
    ),
    "cast to big": (
        RAMP.astype("<i4"),
        {"filters": [{"id": "astype", "decode_dtype": "<i4", "encode_dtype": ">i2"}]},
    ),
    "scaled to little": (
        RAMP.astype(">f8"),
        {
            "filters": [
                {
                    "id": "fixedscaleoffset",
                    "offset": 1,
                    "scale": 10,
                    "dtype": ">f8",
                    "astype": "<i2",
                }
            ]
        },
    ),
    "quantized": (
        RAMP.astype("f8"),
        {"filters": [{"id": "quantize", "digits": 2, "dtype": "<f8", "astype": "<f4"}]},
    ),
    "rounded": (RAMP.astype("f4"), {"filters": [{"id": "bitround", "keepbits": 9}]}),
}
REWRITTEN = {
    "mixed-endian struct": (records([("a", ">i4"), ("b", "<i4")]), {}),
    "delta of other bytes": (RAMP.astype(">i4"), {"filters": [{"id": "delta", "dtype": "<i4"}]}),
    "base64": (RAMP, {"compressor": {"id": "base64"}}),
    "categories": (
        TEXT.astype(object),
        {"filters": [{"id": "categorize", "labels": TEXT.ravel().tolist(), "dtype": "|O"}]},
    ),
}


def v3(folder):
    return zarr.open_array(folder, mode="r", zarr_format=3)


@pytest.mark.parametrize("case", KEPT)
def test_an_array_keeps_its_chunks_and_its_values(tmp_path, case):
    data, options = KEPT[case]
    before = files_of(write_v2(tmp_path, data, (2, 3), **options))
    [plan] = zarrbase.migrate(tmp_path).plans
    assert plan.action == "keep chunks"
    assert files_of(tmp_path).items() - before.items() == {
        ("zarr.json", (tmp_path / "zarr.json").read_bytes())
    }
    assert v3(tmp_path)[:].tolist() == data.tolist()
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(tmp_path)}}
    if "tensorstore" in plan.readers:
        assert tensorstore.open(spec).result().read().result().tolist() == data.tolist()
    assert ("tensorstore" in plan.readers) == (
        case in ("big-endian", "complex", "nested keys", "blosc", "zstd")
    )


@pytest.mark.parametrize("case", REWRITTEN)
def test_bytes_change_only_when_that_is_asked_for(tmp_path, case):
    data, options = REWRITTEN[case]
    before = files_of(write_v2(tmp_path, data, (2, 3), **options))
    with pytest.raises(IncompleteError, match="--rewrite"):
        zarrbase.migrate(tmp_path)
    assert files_of(tmp_path) == before
    assert zarrbase.migrate(tmp_path, rewrite=True).plans[0].action == "rewrite"
    assert files_of(tmp_path).items() >= before.items()
    assert v3(tmp_path)[:].tolist() == data.tolist()


@settings(max_examples=examples(60))
@given(
    dtype=st.sampled_from(
        ["?", "u1", "<i2", ">i4", ">u8", "<f4", ">f8", ">c8", "S3", ">U2", ">M8[s]"]
    ),
    chunks=st.lists(st.integers(1, 3), max_size=3),
    order=st.sampled_from("CF"),
    separator=st.sampled_from("./"),
    compressor=st.sampled_from([None, ZLIB, {"id": "blosc"}, {"id": "lz4"}]),
    cut=st.booleans(),
)
def test_any_shape_order_and_separator(
    tmp_path_factory, dtype, chunks, order, separator, compressor, cut
):
    shape = [2 * step for step in chunks]
    data = (np.arange(np.prod(shape, dtype=int)) % 97 + 1).reshape(shape).astype(dtype)
    options = {"order": order, "dimension_separator": separator, "compressor": compressor}
    folder = write_v2(
        tmp_path_factory.mktemp("any"), data, chunks, shape=[n - cut for n in shape], **options
    )
    zarrbase.migrate(folder)
    assert v3(folder)[...].tolist() == data[(*(slice(n - cut) for n in shape), ...)].tolist()


@pytest.mark.parametrize("order", "CF")
def test_json2_is_rewritten_as_json(tmp_path, order):
    items = [{"a": [n]} if n % 2 else str(n) for n in range(22)] + [None, 1]
    write_v2(
        tmp_path,
        objects(items),
        (2, 3),
        filters=[{"id": "json2"}],
        order=order,
        fill_value={"none": 1},
    )
    (tmp_path / "0.1").unlink()
    with pytest.raises(IncompleteError, match="no codec for json2"):
        zarrbase.migrate(tmp_path)
    assert zarrbase.migrate(tmp_path, rewrite=True).plans[0].data_type == "json"
    expected = objects(items)
    expected[:2, 3:] = {"none": 1}
    assert zarrbase.json_values(v3(tmp_path))[:].tolist() == expected.tolist()


def test_a_big_endian_struct_that_holds_1_reads_as_1(tmp_path):
    write_v2(tmp_path, np.array([(1,)], [("a", ">i4")]), shape=[2], fill_value="AAAAAg==")
    zarrbase.migrate(tmp_path)
    assert v3(tmp_path)[:]["a"].tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["S3", ">U3"])
def test_fixed_strings_get_a_variable_length_on_request(tmp_path, dtype):
    write_v2(tmp_path, RAMP.astype(dtype), (2, 3))
    [plan] = zarrbase.migrate(tmp_path, variable_strings=True).plans
    assert plan.data_type == ("bytes" if dtype == "S3" else "string")
    assert v3(tmp_path)[:].tolist() == RAMP.astype(dtype).tolist()


@pytest.fixture
def weather(tmp_path):
    data = xr.Dataset(
        {
            "t": (("time", "x"), [[1.5, np.nan], [np.nan, 0.0]], {"units": "K"}),
            "count": ("x", [np.nan, 3]),
            "zeros": ("x", np.zeros(2, "i4")),
            "names": ("x", np.array(["a", ""], object)),
            "code": ("x", np.array([b"ab", b"c"])),
            "one": ((), 4.0),
        },
        {"time": np.array(["2026-01-01", "2026-01-02"], "M8[ns]")},
        {"title": "weather"},
    )
    encoding = {"t": {"_FillValue": -9999}, "count": {"dtype": "i2", "_FillValue": -9999}}
    data.to_zarr(tmp_path / "w.zarr", zarr_format=2, encoding=encoding)
    return xr.open_zarr(tmp_path / "w.zarr").load()


@pytest.mark.parametrize("way", ["folder", "import", "link", "catalog"])
def test_xarray_keeps_its_dimensions_and_masks(weather, tmp_path, store, way):
    folder = tmp_path / "w.zarr"
    if way == "folder":
        zarrbase.migrate(folder)
    else:
        zarrbase.import_data(folder, store, to_v3=way != "catalog", link=way == "link")
        zarrbase.migrate(store)
        assert chunks_of(contents(store)) == chunks_of(files_of(folder))
        assert not any(".z" in key for key in contents(store))
    found = xr.open_zarr(folder if way == "folder" else store, zarr_format=3, consolidated=True)
    assert found.identical(weather)
    assert np.isnan(found.t[0, 1])
    assert (found.t.dims, found.zeros.dtype) == (("time", "x"), "i4")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"dtype": "|O", "filters": [{"id": "pickle"}]}, "never loaded"),
        ({"compressor": {"id": "pickle"}}, "never loaded"),
        (
            {"dtype": "|O", "filters": [{"id": "vlen-array", "dtype": "<i4"}]},
            "no data type for objects",
        ),
        ({"dtype": "|O"}, "no codec"),
        ({"dtype": [["a", "<i4", [2]]]}, "field 'a' is an array"),
        ({"dtype": "<q9"}, "not one that numpy knows"),
        ({"compressor": {"id": "unheard"}}, "unheard is not installed"),
        ({"compressor": {"id": "zlib", "bad": 1}}, "settings of its codec zlib"),
        ({"compressor": ZLIB}, "cannot be read as v2"),
        ({"filters": "none"}, "not objects with an id"),
        ({"fill_value": 1.5}, "fill_value 1.5"),
        ({"chunks": [0]}, "do not go together"),
        ({"shape": None}, "do not go together"),
        ({"order": "K"}, "its order"),
    ],
)
def test_one_refused_array_stops_the_whole_tree(tmp_path, monkeypatch, change, reason):
    monkeypatch.setattr(pickle, "loads", lambda *_, **__: pytest.fail("unpickled"))
    write_json(tmp_path / ".zgroup", {"zarr_format": 2})
    for name in ("good", "bad"):
        write_v2(tmp_path / name, np.arange(2))
    write_json(
        tmp_path / "bad/.zarray", json.loads((tmp_path / "bad/.zarray").read_text()) | change
    )
    before = files_of(tmp_path)
    with pytest.raises(IncompleteError, match=f"nothing was migrated.* bad: .*{reason}"):
        zarrbase.migrate(tmp_path, rewrite=True)
    assert files_of(tmp_path) == before
    with pytest.raises(IncompleteError, match="stay v2"):
        zarrbase.migrate(tmp_path, partial=True)
    assert files_of(tmp_path).keys() - before.keys() == {"zarr.json", "good/zarr.json"}


def test_a_wrong_plan_is_caught_by_comparing_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(v2codecs, "chain", lambda *_: [v2codecs.bytes_codec("little")])
    write_v2(tmp_path, RAMP.astype(">i4"))
    with pytest.raises(IncompleteError, match=r"chunk 0\.0 differs"):
        zarrbase.migrate(tmp_path)


def test_check_all_finds_a_damaged_chunk_that_samples_miss(tmp_path):
    write_v2(tmp_path, np.arange(500), (1,))
    (tmp_path / "123").write_bytes(b"short")
    assert zarrbase.migrate(tmp_path, dry_run=True).plans[0].action == "keep chunks"
    with pytest.raises(IncompleteError, match="chunk 123 cannot be read"):
        zarrbase.migrate(tmp_path, check_all=True)


def test_zlib_that_is_called_gzip_and_nested_chunks_with_no_separator(tmp_path):
    write_v2(tmp_path, RAMP, (2, 3), nested=True, compressor=ZLIB)
    content = json.loads((tmp_path / ".zarray").read_text())
    write_json(tmp_path / ".zarray", content | {"compressor": {"id": "gzip", "level": 1}})
    assert len(zarrbase.migrate(tmp_path).notes) == 2
    assert v3(tmp_path)[:].tolist() == RAMP.tolist()


def test_v3_metadata_is_replaced_only_when_that_is_asked_for(tmp_path):
    write_v2(tmp_path, RAMP, attributes={"n": 1})
    zarrbase.migrate(tmp_path)
    write_json(tmp_path / ".zattrs", {"n": 2})
    assert (zarrbase.migrate(tmp_path).nodes, v3(tmp_path).attrs["n"]) == (0, 1)
    assert (zarrbase.migrate(tmp_path, overwrite=True).nodes, v3(tmp_path).attrs["n"]) == (1, 2)


def test_a_path_in_the_catalog_keeps_its_types_and_can_be_restored(tmp_path, store, lab, path):
    data, options = REWRITTEN["mixed-endian struct"]
    write_json(tmp_path / ".zgroup", {"zarr_format": 2})
    write_v2(tmp_path / "mixed", data, (2, 3), **options)
    (tmp_path / "mixed" / "notes.txt").write_text("kept")
    write_v2(tmp_path / "plain", RAMP, (2, 3))
    with pytest.raises(IncompleteError) as caught:
        zarrbase.import_data(tmp_path, store, to_v3=True)
    assert [plan.action for plan in caught.value.report.plans] == ["refuse", "keep chunks"]
    lab.attrs(f"{path}/mixed")["gain"] = np.float32(0.1)
    before = contents(store)
    revision = zarrbase.migrate(store, rewrite=True).revision
    assert zarr.open_group(store)["mixed"][:].tolist() == data.tolist()
    assert lab.attrs(f"{path}/mixed")["gain"].dtype == "f4"
    assert sorted(contents(lab.store(f"{path}/mixed")))[-3:] == ["c/1/1", "notes.txt", "zarr.json"]
    lab.restore(path, as_of=revision - 1)
    assert contents(store) == before


def test_finishing_a_partial_migration_lists_the_rest_in_the_consolidated_root(tmp_path):
    root = zarr.create_group(tmp_path, zarr_format=2)
    root.create_array("fine", data=np.arange(2))
    root.create_array("mixed", data=np.ones(2, [("a", ">i4"), ("b", "<i4")]))
    zarr.consolidate_metadata(tmp_path)
    with pytest.raises(zarrbase.IncompleteError):
        zarrbase.migrate(tmp_path, partial=True)
    zarrbase.migrate(tmp_path, rewrite=True)
    assert sorted(zarr.open_group(tmp_path, zarr_format=3)) == ["fine", "mixed"]


def test_a_second_rewrite_leaves_no_chunk_of_the_first(tmp_path):
    old = zarr.create_array(tmp_path, data=np.array(list("abcd")), chunks=(2,), zarr_format=2)
    zarrbase.migrate(tmp_path, variable_strings=True)
    old[2:] = ""
    zarrbase.migrate(tmp_path, variable_strings=True, overwrite=True)
    assert zarr.open_array(tmp_path, zarr_format=3)[:].tolist() == ["a", "b", "", ""]
