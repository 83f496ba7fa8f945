import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from hypothesis import given, settings

import zarrbase
from tests.support import values
from tests.support.matrix import examples
from tests.support.values import assert_same

TYPED = {
    "gain": np.float32(0.1),
    "whole": np.float32(2),
    "count": np.uint64(42),
    "blob": b"\xff",
    "gap": np.float32("nan"),
    "taken": np.datetime64("2026-03-01T12:00:00.123456789"),
    "nested": {"z": np.array([1, 2], "i2"), "a": -math.inf},
}


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def array(request, store):
    return zarr.create_array(store, name="a", shape=(2,), dtype="i4", zarr_format=request.param)


@pytest.fixture
def attrs(lab, array, path):
    return lab.attrs(f"{path}/a")


@settings(max_examples=examples(40))
@given(values.attributes)
def test_generated_values_come_back_from_store_meta(store, attributes):
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    store.store_meta("zarr.json", document)
    assert_same(store.load_meta("zarr.json"), document)
    found = zarrbase.attrs(zarr.open_group(store))
    assert_same({name: found[name] for name in found}, attributes)


def test_it_is_a_mutable_mapping(attrs):
    attrs.update(TYPED)
    assert_same(dict(attrs), TYPED)
    attrs["gain"] = 1
    del attrs["blob"]
    assert_same(attrs.pop("count"), np.uint64(42))
    assert (list(attrs)[:3], len(attrs)) == (["gain", "whole", "gap"], 5)
    assert_same(attrs["gain"], 1)
    assert ("gap" in attrs, "blob" in attrs, 1 in attrs, attrs.get("blob", 7)) == (
        True,
        False,
        False,
        7,
    )
    for act in (attrs.__getitem__, attrs.__delitem__):
        with pytest.raises(KeyError, match="has no attribute 'blob'"):
            act("blob")
    attrs.clear()
    assert attrs == {}


def test_an_update_is_one_request_and_all_or_nothing(proxy, path, array):
    attrs = proxy.lab.attrs(f"{path}/a")
    with pytest.raises(zarrbase.InvalidError, match=r"attributes\.bad\[0\]"):
        attrs.update({**TYPED, "bad": [{1}]})
    attrs.update({"x": 1}, y=2)
    assert len(proxy.requests) == 1
    assert attrs.asdict() == {"x": 1, "y": 2}


def test_a_copy_as_a_dict_takes_two_requests_and_later_reads_are_fresh(proxy, path, attrs):
    attrs.update({f"name{n}": n for n in range(50)})
    relayed = proxy.lab.attrs(f"{path}/a")
    assert dict(relayed) == attrs.asdict()
    assert len(proxy.requests) == 2
    seen = []
    for name in list(relayed.keys())[:3]:
        seen.append(relayed[name])
        attrs["name2"] = "changed"
    assert seen == [0, 1, "changed"]


def test_a_missing_node_is_an_error_even_for_get(lab, path):
    for act in (lambda a: a.get("x"), lambda a: a.pop("x", 1), lambda a: a.update(x=1), len):
        with pytest.raises(KeyError, match=f"no array or group at '{path}'"):
            act(lab.attrs(path))


def test_a_read_only_node_and_a_foreign_one_are_refused(store, array):
    with pytest.raises(zarrbase.InvalidError, match="read-only"):
        zarrbase.attrs(zarr.open_array(store, path="a", mode="r"))["x"] = 1
    with pytest.raises(zarrbase.InvalidError, match="on a zarrbase Store"):
        zarrbase.attrs(zarr.create_group({}))


def test_a_v2_node_needs_no_zattrs(lab, store):
    store.store_meta(".zgroup", {"zarr_format": 2})
    lab.attrs(store.path)["x"] = np.int8(1)
    assert_same(store.load_meta(".zattrs"), {"x": np.int8(1)})


def test_concurrent_updates_all_survive(attrs):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: attrs.update({str(n): np.int16(n)}), range(80)))
    assert_same(dict(sorted(attrs.items())), dict(sorted((str(n), np.int16(n)) for n in range(80))))


def test_zarr_sees_plain_values(store, attrs):
    attrs.update(TYPED)
    plain = zarr.open_array(store, path="a").attrs.asdict()
    expected = {
        "gain": 0.10000000149011612,
        "whole": 2.0,
        "count": 42,
        "blob": "/w==",
        "gap": math.nan,
        "taken": "2026-03-01T12:00:00.123456789",
        "nested": {"z": [1, 2], "a": -math.inf},
    }
    assert_same(plain, expected)


def test_when_zarr_rewrites_untouched_attributes_keep_their_types(array, attrs):
    zarrbase.attrs(array).update(TYPED)
    array.attrs.update({"count": 43, "whole": 2, "gap": "NaN", "new": 0.5})
    array.resize((9,))
    assert_same(attrs.asdict(), TYPED | {"count": 43, "whole": 2, "gap": "NaN", "new": 0.5})
    array.attrs["count"] = 42
    assert_same(attrs["count"], 42)


def test_when_javascript_rewrites_untouched_attributes_keep_their_types(store, http):
    store.store_meta(".zgroup", {"zarr_format": 2})
    store.store_meta(".zattrs", TYPED)
    url = f"/zarr/{store.path}/.zattrs"
    document = json.loads(http.get(url).text, parse_constant=pytest.fail)
    assert (document["gap"], document["nested"]["a"]) == ("NaN", "-Infinity")
    http.put(url, content=json.dumps(document | {"whole": 2, "count": True})).raise_for_status()
    assert_same(store.load_meta(".zattrs"), TYPED | {"count": True})
    assert math.isnan(zarr.open_group(store).attrs["gap"])


def test_a_nan_from_zarr_survives_a_rewrite_over_http(store, http):
    zarr.create_group(store, attributes={"number": math.nan, "text": "NaN"})
    url = f"/zarr/{store.path}/zarr.json"
    http.put(url, content=http.get(url).content).raise_for_status()
    assert_same(zarr.open_group(store).attrs.asdict(), {"number": math.nan, "text": "NaN"})


def test_store_meta_replaces_types(store):
    store.store_meta(".zattrs", {"x": np.int8(1)})
    store.store_meta(".zattrs", {"x": 1})
    assert_same(store.load_meta(".zattrs"), {"x": 1})


@pytest.mark.parametrize(
    "large",
    [
        lambda size: {f"name{n}": np.int32(n) if n % 10 == 0 else n for n in range(size)},
        lambda size: {
            "blob": bytes(range(256)) * 2 * size,
            "wave": np.arange(10**5, dtype="f4") / 7,
        },
    ],
    ids=["many attributes", "long bytes"],
)
@pytest.mark.sampled(1)
def test_large_metadata_is_whole_and_one_attribute_travels_alone(proxy, store, large, is_full):
    attributes = large(100_000 if is_full else 10_000) | {"small": np.int8(1)}
    structure = {"zarr_format": 3, "node_type": "group"}
    store.store_meta("zarr.json", structure | {"attributes": attributes})
    attrs = proxy.lab.attrs(store.path)
    assert_same(attrs["small"], np.int8(1))
    attrs["small"] = attributes["small"] = np.int8(2)
    assert_same(attrs["small"], np.int8(2))
    assert proxy.lab.store(store.path).load_meta("zarr.json", attributes=False) == structure
    assert proxy.sent + proxy.received < 3000
    assert_same(store.load_meta("zarr.json")["attributes"], attributes)


def test_an_instant_with_no_unit_is_refused(attrs):
    with pytest.raises(zarrbase.InvalidError, match="needs a unit"):
        attrs["x"] = np.array([5]).view("M8")
    assert attrs == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b'{"node_type": "group",}', "not a valid JSON"), (b'{"node_type": "Group"}', "node_type")],
)
def test_a_malformed_node_says_why_it_is_none(lab, store, text, cause):
    store.store_bytes("zarr.json", text)
    with pytest.raises(KeyError, match=cause):
        lab.attrs(store.path).asdict()
