import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings

from tests.support import values
from tests.support.matrix import examples
from tests.support.values import assert_same
from zarrbase.values import media_types
from zarrbase.values.typed import Attributes

GROUP = {"zarr_format": 3, "node_type": "group"}


@pytest.fixture
def node(store):
    store.store_meta("zarr.json", GROUP)
    return store.path


@pytest.mark.parametrize("sent_as", media_types.ALL)
@settings(max_examples=examples(30))
@given(values.attributes)
def test_what_is_sent_in_one_form_is_read_in_all(http, node, sent_as, attributes):
    flat = Attributes.of(attributes)
    message = (
        {"attributes": flat.plain, "types": flat.types}
        if sent_as == media_types.JSON
        else {"attributes": attributes}
    )
    body = gzip.compress(media_types.dumps(message, sent_as))
    headers = {"Content-Type": sent_as, "Content-Encoding": "gzip"}
    http.put(f"/api/v1/attributes/{node}", content=body, headers=headers).raise_for_status()
    for form in media_types.ALL:
        reply = http.get(f"/api/v1/attributes/{node}", headers={"Accept": form})
        found = media_types.loads(reply.content, form)
        assert_same(Attributes(found["attributes"], found.get("types", {})).values(), attributes)
        reply = http.get(f"/api/v1/metadata/{node}/zarr.json", headers={"Accept": form})
        found = media_types.loads(reply.content, form)
        assert_same(
            Attributes(found["document"]["attributes"], found.get("types", {})).values(), attributes
        )
    json.loads(http.get(f"/zarr/{node}/zarr.json").text, parse_constant=pytest.fail)


def test_one_attribute_from_plain_json(http, lab, node):
    url, name = f"/api/v1/attribute/{node}", {"name": "a/b c"}
    http.put(url, params=name, json={"value": 0.5, "type": "float32"}).raise_for_status()
    assert http.get(url, params=name).json() == {"value": 0.5, "type": {"data_type": "float32"}}
    assert_same(lab.attrs(node)["a/b c"], np.float32(0.5))
    http.put(url, params=name, json={"value": None}).raise_for_status()
    assert http.get(url, params=name).json() == {"value": None, "type": None}
    assert [http.delete(url, params=name).status_code for _ in range(2)] == [200, 404]


def test_a_patch_is_all_or_nothing(http, lab, node):
    lab.attrs(node).update(old=1, kept=2)
    patch = {
        "attributes": {"a": 1, "b": 300},
        "types": {"a": "int8", "b": "uint8"},
        "remove": ["old"],
    }
    error = http.patch(f"/api/v1/attributes/{node}", json=patch).json()["error"]
    assert error == {"code": "invalid_value", "message": "attributes.b: 300 does not fit uint8"}
    assert lab.attrs(node) == {"old": 1, "kept": 2}
    patch["types"]["b"] = "uint16"
    http.patch(f"/api/v1/attributes/{node}", json=patch).raise_for_status()
    assert_same(lab.attrs(node).asdict(), {"kept": 2, "a": np.int8(1), "b": np.uint16(300)})


def test_documents_from_plain_json(http, store):
    key = f"{store.path}/zarr.json"
    message = {
        "documents": {key: GROUP | {"attributes": {"n": 1}}},
        "types": {key: {"n": {"data_type": "int8"}}},
    }
    http.post("/api/v1/metadata", json=message).raise_for_status()
    assert_same(store.load_meta("zarr.json")["attributes"], {"n": np.int8(1)})
    assert http.post("/api/v1/batch/metadata", json={"keys": [key]}).json() == message
    assert http.get(f"/api/v1/metadata/{key}?attributes=false").json() == {"document": GROUP}


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("*/*", media_types.JSON),
        ("application/cbor, */*", media_types.CBOR),
        ("application/json;q=0.5, application/x-msgpack", media_types.MESSAGEPACK),
        ("text/html, */*;q=0.8", media_types.JSON),
        ("application/json;q=0, application/*", media_types.CBOR),
        ("text/html", None),
    ],
)
def test_accept_chooses_the_form(http, node, accept, expected):
    reply = http.get(f"/api/v1/attributes/{node}", headers={"Accept": accept})
    assert (reply.status_code, reply.headers["content-type"]) == (
        (200, expected) if expected else (406, media_types.JSON)
    )


def test_a_long_reply_is_compressed_if_asked(http, lab, node):
    lab.attrs(node)["text"] = "x" * 100_000
    for coding, compressed in [("gzip", True), ("identity", False), ("gzip;q=0", False)]:
        reply = http.get(f"/api/v1/attributes/{node}", headers={"Accept-Encoding": coding})
        assert (reply.num_bytes_downloaded < 2000) == compressed
        assert len(reply.json()["attributes"]["text"]) == 100_000


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{}", {"Content-Type": "text/plain"}, 415),
        (b"{}", {"Content-Encoding": "br"}, 415),
        (b"{}", {"Content-Encoding": "gzip"}, 400),
        (gzip.compress(bytes(1 << 20)) * 300, {"Content-Encoding": "gzip"}, 413),
        (b"[]", {}, 400),
        (b"{}", {"If-Match": '"0"'}, 400),
        (b'{"attributes": {"a": 1e999}}', {}, 413),
        (b'{"attributes": {"a": -0.1e-999}}', {}, 413),
        (
            media_types.dumps(
                {"attributes": {"a": 1}, "types": {"a": {"data_type": np.ones(2)}}},
                media_types.CBOR,
            ),
            {"Content-Type": media_types.CBOR},
            400,
        ),
        (b'{"gain": 1}', {}, 400),
        (b'{"attributes": []}', {}, 400),
        (b'{"remove": [1]}', {}, 400),
        (b'{"types": {"a": "int8"}}', {}, 400),
        (b"\xa1\x6aattributes\xa1\x01\x02", {"Content-Type": media_types.CBOR}, 400),
        (b"\x81\x01\x02", {"Content-Type": media_types.MESSAGEPACK}, 400),
    ],
    ids=range(15),
)
def test_a_bad_message_is_refused(http, node, body, headers, status):
    assert (
        http.patch(f"/api/v1/attributes/{node}", content=body, headers=headers).status_code
        == status
    )
