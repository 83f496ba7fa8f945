import json
import re
import struct

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import zarrbase
from tests.conftest import http_client
from tests.support.matrix import examples

pytestmark = pytest.mark.databases("sqlite", "postgres")


def frame(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<I", len(text)) + text + data


def test_every_route_but_the_public_status_needs_a_token(http):
    spec = http.get("/openapi.json").json()
    status = "/healthz", "/readyz", "/api/v1/sign-on"
    assert len(spec["paths"]) > 10
    for template, operations in spec["paths"].items():
        url = re.sub(r"\{\w+\}", "zarr.json", template)
        for method, operation in operations.items():
            params = {
                p["name"]: "x"
                for p in operation.get("parameters", [])
                if p["in"] == "query" and p.get("required")
            }
            for token in ("", "Bearer wrong", "Basic YTpi"):
                reply = http.request(method, url, params=params, headers={"Authorization": token})
                expected = 200 if url in status else 204 if method == "options" else 401
                assert reply.status_code == expected, (method, url)
            is_open = method == "options" or url.startswith((*status, "/share/"))
            assert (operation.get("security") == []) == is_open
            assert "422" not in operation["responses"]


@pytest.mark.parametrize(
    ("method", "url", "status", "code"),
    [
        ("GET", "/nowhere", 404, "no_route"),
        ("POST", "/zarr/k", 405, "method_not_allowed"),
        ("GET", "/api/v1/keys?limit=0", 400, "invalid"),
        ("DELETE", "/api/v1/keys", 400, "invalid"),
        ("GET", "/api/v1/keys?path=a//b", 400, "invalid_key"),
        ("GET", "/api/v1/metadata/absent/zarr.json", 404, "not_found"),
        ("GET", "/api/v1/attributes/absent", 404, "no_node"),
        ("POST", "/api/v1/batch/read", 400, "invalid"),
        ("POST", "/api/v1/metadata", 400, "invalid"),
    ],
)
def test_errors_have_one_shape(http, method, url, status, code):
    reply = http.request(method, url)
    assert reply.status_code == status
    assert reply.json() == {"error": {"code": code, "message": reply.json()["error"]["message"]}}


def test_an_empty_path_does_not_delete_the_whole_catalog(own_server):
    with http_client(own_server) as http:
        http.put("/zarr/a/b", content=b"x")
        assert "all=true" in http.delete("/api/v1/keys?path=").json()["error"]["message"]
        assert http.get("/api/v1/usage").json() == {"keys": 1, "bytes": 1}
        zarr.core.sync.sync(zarrbase.Store(own_server.url, token=own_server.token).clear())
        assert http.get("/api/v1/usage").json() == {"keys": 0, "bytes": 0}


def test_a_batch_as_another_language_would_frame_it(http, path):
    a, b, c = (f"{path}/{name}" for name in "abc")
    writes = [
        {"key": a, "size": 3},
        {"key": a, "action": "create", "size": 1},
        {"key": b, "size": 2},
        {"key": b, "action": "delete"},
        {"key": c},
    ]
    written = http.post("/api/v1/batch/write", content=frame({"writes": writes}, b"abcXde"))
    revision = written.json()["revision"]
    reads = [{"key": a, "start": -2}, {"key": b}, {"key": c}]
    reply = http.post("/api/v1/batch/read", json={"reads": reads}).content
    header = b'{"values":[{"size":3,"length":2,"revision":%d},null,' % revision
    header += b'{"size":0,"length":0}]}'
    assert reply == struct.pack("<i", len(header)) + header + b"\2\0\0\0bc"


@pytest.mark.parametrize(
    ("last", "data", "cause"),
    [
        ({"size": 2}, b"ab", "shorter"),
        ({"size": 2}, b"abcd", "longer"),
        ({"size": -1}, b"a", "size"),
        ({"action": "delete", "size": 1}, b"ab", "cannot carry bytes"),
        ({"key": "../x"}, b"a", "cannot be stored"),
    ],
)
def test_a_bad_batch_stores_nothing(http, path, last, data, cause):
    writes = [{"key": f"{path}/a", "size": 1}, {"key": f"{path}/b", **last}]
    reply = http.post("/api/v1/batch/write", content=frame({"writes": writes}, data))
    assert cause in reply.json()["error"]["message"]
    assert http.get("/api/v1/usage", params={"path": path}).json()["keys"] == 0


keys = st.lists(
    st.sampled_from(["a", "a-", "a0", "a.b", "A", "é", "\U0010ffff"]), min_size=1, max_size=3
).map("/".join)


@settings(max_examples=examples(25))
@given(st.sets(keys), st.integers(1, 4))
def test_pages_give_each_key_and_child_once_in_order(http, path, stored, limit):
    def everything(route):
        items, after = [], ""
        while after is not None:
            page = http.get(
                f"/api/v1/{route}", params={"path": path, "limit": limit, "after": after}
            ).json()
            assert len(page["items"]) <= limit
            items, after = items + page["items"], page["next"]
        return items

    http.delete("/api/v1/keys", params={"path": path})
    http.post(
        "/api/v1/batch/write",
        content=frame({"writes": [{"key": f"{path}/{key}"} for key in stored]}),
    ).raise_for_status()
    assert [item["key"] for item in everything("keys")] == sorted(f"{path}/{key}" for key in stored)
    children = [item["name"] + "/" * (item["type"] == "folder") for item in everything("children")]
    assert children == sorted({"".join(key.partition("/")[:2]) for key in stored})


def test_a_read_can_follow_a_shards_index_and_name_its_array(http, store, path):
    options = {"chunks": (2,), "shards": (8,), "compressors": None}
    zarr.create_array(store, data=np.array([1, 2, 3, 4, 0, 0, 7, 8], "u1"), **options)
    array = {"node": f"{path}/zarr.json", "identity": 1}
    reads = [{"key": f"{path}/c/0", "start": -68, "entries": [3, 2, 0, 99]}]
    body = http.post("/api/v1/batch/read", json={"reads": reads, "arrays": [array]}).content
    header = json.loads(body[4 : 4 + int.from_bytes(body[:4], "little")])
    assert (header["values"][0]["spans"], header["values"][0]["length"]) == ([[0, 2], [4, 6]], 72)
    assert body.endswith(bytes([2, 0, 0, 0, 1, 2, 2, 0, 0, 0, 7, 8]))
    assert header["gone"] == [{"array": array, "is_replaced": True, "as_of": None}]
