import json
import math

import numpy as np
import pytest
import zarr

import zarrbase
from tests.support.values import assert_same

AWKWARD = {
    "z": 1,
    "a": 1.0,
    "negative zero": -0.0,
    "large": [1e22, 1e300, 2**70, -(2**70)],
    "nul": "a\x00b",
    "\x00": "\ud800",
    "escaped": "\\u0000",
    "nan": math.nan,
    "text nan": "NaN",
    "nested": {"y": -math.inf, "x": [True, None]},
}


def group(**attributes):
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def test_a_dict_comes_back_exactly(store):
    document = {
        "unknown": {"must_understand": False},
        "fill_value": "0x7fc00001",
        **group(**AWKWARD),
    }
    store.store_meta("zarr.json", document)
    assert_same(store.load_meta("zarr.json"), document)
    assert_same(json.loads(store.load_bytes("zarr.json")), document)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_what_zarr_writes_comes_back_exactly(store, zarr_format):
    zarr.create_array(store, shape=(2,), dtype="f4", attributes=AWKWARD, zarr_format=zarr_format)
    assert_same(zarr.open_array(store).attrs.asdict(), AWKWARD)
    loaded = (
        store.load_meta(".zattrs")
        if zarr_format == 2
        else store.load_meta("zarr.json")["attributes"]
    )
    assert_same(loaded, AWKWARD)


def test_the_text_of_a_document_is_kept(store):
    text = '{ "zarr_format" : 3,\r\n\t"x": 1.10, "é": 1e999, "x": 2 }\n'.encode()
    store.store_bytes("zarr.json", text)
    assert store.load_bytes("zarr.json") == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_does_not_hide_a_document(store, encoding):
    store.store_bytes(
        "zarr.json", json.dumps(group(unit="µm"), ensure_ascii=False).encode(encoding)
    )
    assert store.load_meta("zarr.json") == group(unit="µm")


@pytest.mark.parametrize("data", [b"", b"[1]", b"{oops", b"\xff\x00"])
def test_what_is_not_a_json_object_is_kept_as_bytes(store, data):
    store.store_bytes("zarr.json", data)
    assert store.load_bytes("zarr.json") == data
    with pytest.raises(zarrbase.InvalidError, match="not a JSON object"):
        store.load_meta("zarr.json")


def test_an_absent_key_is_a_key_error(store):
    for load in (store.load_meta, store.load_bytes):
        with pytest.raises(KeyError, match=f"{store.path}/zarr.json"):
            load("zarr.json")


def test_many_documents_are_stored_together_or_not_at_all(store):
    good = {f"{n}/zarr.json": group(n=n) for n in range(50)}
    with pytest.raises(zarrbase.InvalidError, match="c/0 is not a metadata key"):
        store.store_meta_many({**good, "c/0": {}})
    assert store.load_meta_many(good) == {}
    store.store_meta_many(good)
    assert store.load_meta_many([*good, "absent/zarr.json"]) == good


def test_structure_may_hold_numpy_numbers_but_no_other_typed_value(store):
    store.store_meta(".zarray", {"shape": (np.int64(3), 4), "fill_value": np.float32(0.5)})
    assert_same(store.load_meta(".zarray"), {"shape": [3, 4], "fill_value": 0.5})
    with pytest.raises(zarrbase.InvalidError, match="fill_value: only attributes keep types"):
        store.store_meta(".zarray", {"fill_value": np.datetime64("2026")})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 128 + "]" * 128, "128 levels"),
        ("[" * 10**5 + "]" * 10**5, "128 levels"),
        ("9" * 5000, "4,300 digits"),
    ],
    ids=["deep", "very deep", "long integer"],
)
def test_a_document_past_a_limit_is_refused(store, text, cause):
    with pytest.raises(zarrbase.LimitError, match=cause):
        store.store_bytes("zarr.json", f'{{"a": {text}}}'.encode())
    assert store.load_meta_many(["zarr.json"]) == {}


def test_a_document_at_the_depth_limit_comes_back(store, http):
    value = np.int8(1)
    for _ in range(126):
        value = {"x": value}
    store.store_meta("zarr.json", group(x=value))
    assert_same(store.load_meta("zarr.json"), group(x=value))
    for form in ("json", "cbor"):
        kind = {"Accept": f"application/{form}", "Content-Type": f"application/{form}"}
        url = f"/api/v1/metadata/{store.path}/zarr.json"
        http.put(url, content=http.get(url, headers=kind).content, headers=kind).raise_for_status()
    assert_same(store.load_meta("zarr.json"), group(x=value))
