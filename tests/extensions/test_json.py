import json
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import zarrbase
from tests.support.matrix import examples
from zarrbase import InvalidError, VlenCodec

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=4)
    | st.just("\ud800"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=5,
)
LAYOUTS = [
    {},
    {"shards": (4, 2)},
    {"serializer": VlenCodec()},
    {"serializer": {"name": "zarrs.vlen_v2"}},
]


def test_a_chunk_and_its_metadata_are_as_proposed():
    held = {}
    values = zarrbase.create_json_array(
        held, shape=(4,), fill_value={"some": "value"}, compressors=None
    )
    values[:3] = ["1", 1, {"é": [None]}]
    texts = ['"1"', "1", '{"é":[null]}', '{"some":"value"}']
    parts = (struct.pack("<I", len(data)) + data for data in map(str.encode, texts))
    assert held["c/0"].to_bytes() == struct.pack("<I", 4) + b"".join(parts)
    document = json.loads(held["zarr.json"].to_bytes())
    assert (document["data_type"], document["fill_value"]) == ("json", {"some": "value"})
    assert [codec["name"] for codec in document["codecs"]] == ["vlen-utf8"]


@settings(max_examples=examples(80))
@given(
    fill=VALUES,
    rows=st.lists(st.lists(VALUES, min_size=2, max_size=2), min_size=3, max_size=3),
    one=VALUES,
    layout=st.sampled_from(LAYOUTS),
)
def test_any_value_comes_back_and_any_is_a_fill_value(fill, rows, one, layout):
    written = zarrbase.create_json_array(
        held := {}, shape=(5, 2), chunks=(2, 2), fill_value=fill, **layout
    )
    written[:2] = rows[:2]
    written[0, 1] = one
    written.append(rows[2:])
    values = zarrbase.json_values(zarr.open_array(held))
    expected = [[rows[0][0], one], rows[1], *[[fill, fill]] * 3, rows[2]]
    assert repr(values[:].tolist()) == repr(expected)
    assert repr((values[0, 1], values[4, 0], values.fill_value)) == repr((one, fill, fill))


def test_values_that_python_takes_for_equal_stay_apart():
    values = zarrbase.create_json_array({}, shape=(5,), chunks=(1,), fill_value=0)
    values[:4] = [False, 0.0, "0", None]
    assert repr(values[:].tolist()) == "[False, 0.0, '0', None, 0]"
    values[1:] = {"all": np.float32(0.5)}
    assert values[[0, 4]].tolist() == [False, {"all": 0.5}]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_invalid_json_never_reaches_a_chunk(layout):
    values = zarrbase.create_json_array(held := {}, shape=(4, 2), chunks=(2, 2), **layout)
    for wrong in (float("nan"), b"x", {1}, [[1, 2], [3]], [1, 2, 3]):
        with pytest.raises(InvalidError):
            values[:2] = wrong
    for array in (values.array, zarr.open_array(held)):
        for wrong in ("{oops", "", "NaN", "1 2", {"a": 1}, np.array([True, False])):
            with pytest.raises(ValueError, match=r"is not JSON text|only allows string"):
                array[0] = wrong
    assert list(held) == ["zarr.json"]
    assert (
        type(zarr.open_array(zarr.create_array({}, shape=1, dtype=str).store).serializer)
        is zarr.codecs.VLenUTF8Codec
    )


def test_a_process_that_imports_only_zarr_opens_them(store, tmp_path):
    for place in (store, tmp_path):
        zarrbase.create_json_array(place, name="j", shape=(2,))[0] = {"a": "1"}
        zarr.create_array(place, name="s", data=np.array(["é", ""], "T"), serializer=VlenCodec())
    code = """if True:
        import pickle, sys, zarr
        for place in (sys.argv[1], None):
            root = zarr.open_group(place or pickle.load(sys.stdin.buffer), mode="r")
            assert root["j"][:].tolist() == ['{"a":"1"}', "null"] and root["s"][0] == "é"
    """
    subprocess.run([sys.executable, "-c", code, tmp_path], input=pickle.dumps(store), check=True)


def array_of(data_type, *codecs):
    return {"zarr_format": 3, "node_type": "array", "data_type": data_type, "codecs": list(codecs)}


def test_store_meta_refuses_a_known_pair_that_cannot_work(store, lab, path):
    sharded = {
        "name": "sharding_indexed",
        "configuration": {"codecs": ["transpose", {"name": "vlen-utf8"}]},
    }
    with lab.transaction(path) as inside:
        for target in (store, inside):
            with pytest.raises(
                InvalidError, match=r"json .* codec bytes; use vlen-utf8 or zarrs.vlen or"
            ):
                target.store_meta("zarr.json", array_of("json", {"name": "bytes"}))
            with pytest.raises(InvalidError, match=r"use bytes$"):
                target.store_meta("zarr.json", array_of({"name": "int8"}, sharded))
    for passing in (
        array_of("json", sharded),
        array_of("new", "bytes"),
        array_of("json", "new", "bytes"),
        array_of([], 1),
    ):
        store.store_meta("zarr.json", passing)
        assert store.load_meta("zarr.json") == passing


def test_the_table_reads_both_ways_everywhere(lab, command):
    table = lab.extensions()
    forwards = {(entry.name, codec) for entry in table.data_types for codec in entry.goes_with}
    assert forwards == {(name, entry.name) for entry in table.codecs for name in entry.goes_with}
    assert {("json", "vlen-utf8"), ("bytes", "zarrs.vlen"), ("float32", "bytes")} <= forwards
    assert [
        entry["name"] for entry in json.loads(command("extensions", "--json")[1])["codecs"]
    ] == [e.name for e in table.codecs]
    assert "proposed" in command("extensions", "json")[1]
    assert command("extensions", "unheard")[0] == 1


def test_a_sharded_array_is_checked_in_the_process_that_unpickles_it(tmp_path):
    made = zarrbase.create_json_array(tmp_path, shape=(4,), chunks=(2,), shards=(4,))
    program = "import pickle, sys; pickle.load(sys.stdin.buffer)[0] = '{oops'"
    given = pickle.dumps(made.array)
    done = subprocess.run([sys.executable, "-c", program], input=given, capture_output=True)
    assert b"is not JSON text" in done.stderr
    assert made[0] is None


def test_a_list_among_other_indexes_selects_as_in_zarr():
    values = zarrbase.create_json_array({}, shape=(2, 3, 4))
    values[0, :, [1, 2]] = [[1, 2], [3, 4], [5, 6]]
    assert values[0, :, [1, 2]].tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(InvalidError, match="shape"):
        values[0, :, [1]] = [[1, 2, 3]]


@pytest.mark.parametrize("serializer", ["auto", zarr.codecs.VLenUTF8Codec(), {"name": "vlen-utf8"}])
def test_each_way_to_name_the_default_codec_is_checked(serializer):
    with pytest.raises(InvalidError, match="not JSON"):
        zarrbase.create_json_array({}, shape=(1,), serializer=serializer).array[0] = "{oops"


def test_what_cannot_work_is_refused_with_its_cause():
    with pytest.raises(InvalidError, match="does not go with bytes"):
        zarrbase.create_json_array({}, shape=(1,), serializer=zarr.codecs.BytesCodec())
    values = zarrbase.create_json_array({}, shape=(1,))
    for value, cause in (({1: "a", "1": "b"}, "same JSON string"), (10**5000, "digits")):
        with pytest.raises(InvalidError, match=cause):
            values[0] = value
