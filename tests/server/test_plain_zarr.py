import email
import hashlib
import json
import socket
from pathlib import Path

import pytest

from tests.conftest import http_client, start_server

DATA = bytes(range(100))


@pytest.fixture
def url(http, path):
    http.put(f"/zarr/{path}/k", content=DATA).raise_for_status()
    return f"/zarr/{path}/k"


def test_get_head_put_and_delete(http, url):
    got, head = http.get(url), http.head(url)
    assert (got.content, head.content) == (DATA, b"")
    for name in ("etag", "content-length", "content-type", "accept-ranges"):
        assert got.headers[name] == head.headers[name]
    assert http.put(url, content=DATA).headers["etag"] == got.headers["etag"]
    assert [http.delete(url).status_code for _ in range(2)] == [204, 204]
    assert (http.head(url).status_code, http.get(url).json()["error"]["code"]) == (404, "not_found")


@pytest.mark.parametrize(
    ("header", "start", "stop"),
    [
        ("0-0", 0, 1),
        ("10-19", 10, 20),
        ("90-", 90, 100),
        ("-7", 93, 100),
        ("-999", 0, 100),
        ("95-999", 95, 100),
        ("5-6, 200-", 5, 7),
    ],
)
def test_a_range(http, url, header, start, stop):
    reply = http.get(url, headers={"Range": f"bytes={header}"})
    assert (reply.status_code, reply.content) == (206, DATA[start:stop])
    assert reply.headers["content-range"] == f"bytes {start}-{stop - 1}/100"


def test_several_ranges(http, url):
    reply = http.get(url, headers={"Range": "bytes=50-52,0-1,-3"})
    head = f"Content-Type: {reply.headers['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + reply.content).get_payload()
    assert [(part["Content-Range"], part.get_payload(decode=True)) for part in parts] == [
        ("bytes 50-52/100", DATA[50:53]),
        ("bytes 0-1/100", DATA[:2]),
        ("bytes 97-99/100", DATA[97:]),
    ]


@pytest.mark.parametrize("header", ["bytes=100-", "bytes=-0"])
def test_a_range_outside_the_value(http, url, header):
    reply = http.get(url, headers={"Range": header})
    assert (reply.status_code, reply.headers["content-range"]) == (416, "bytes */100")


@pytest.mark.parametrize("header", ["bytes=5-2", "bytes=x", "lines=1-2", "bytes=", "bytes=0-,0-"])
def test_a_range_that_may_be_ignored_gives_the_whole(http, url, header):
    reply = http.get(url, headers={"Range": header})
    assert (reply.status_code, reply.content) == (200, DATA)


def test_conditional_reads(http, url):
    etag = http.head(url).headers["etag"]
    for headers, status in [
        ({"If-None-Match": f'"other", W/{etag}'}, 304),
        ({"If-None-Match": '"other"'}, 200),
        ({"If-Match": etag}, 200),
        ({"If-Match": f"W/{etag}"}, 412),
        ({"Range": "bytes=0-1", "If-Range": etag}, 206),
        ({"Range": "bytes=0-1", "If-Range": '"other"'}, 200),
    ]:
        assert http.get(url, headers=headers).status_code == status


def test_conditional_writes(http, url):
    old = {"If-Match": http.head(url).headers["etag"]}
    assert http.put(url, content=b"no", headers={"If-None-Match": "*"}).status_code == 412
    new = {"If-Match": http.put(url, content=b"new", headers=old).headers["etag"]}
    assert http.put(url, content=b"no", headers=old).status_code == 412
    assert http.delete(url, headers=old).json()["error"]["code"] == "precondition_failed"
    assert http.get(url).content == b"new"
    assert http.delete(url, headers=new).status_code == 204
    assert http.put(url, content=b"no", headers={"If-Match": "*"}).status_code == 412
    assert http.put(url, content=b"yes", headers={"If-None-Match": "*"}).status_code == 204


def test_a_consolidated_groups_etag_follows_its_members_but_guards_only_itself(http, path):
    group, url = {"zarr_format": 3, "node_type": "group"}, f"/zarr/{path}/zarr.json"
    http.put(url, json=group | {"consolidated_metadata": {}})
    etag = http.head(url).headers["etag"]
    http.put(f"/zarr/{path}/child/zarr.json", json=group)
    assert http.get(url, headers={"If-None-Match": etag}).status_code == 200
    assert (
        http.put(url, json=group | {"attributes": {}}, headers={"If-Match": etag}).status_code
        == 204
    )
    assert http.put(url, json=group, headers={"If-Match": etag}).status_code == 412


def test_the_etag_of_a_put_is_that_of_what_was_stored(http, path):
    url = f"/zarr/{path}/.zattrs"
    http.put(url, content=b'{"x": NaN}')
    assert http.put(url, content=b'{"x": "NaN"}').headers["etag"] == http.head(url).headers["etag"]


def test_an_idempotency_key_stands_for_one_write(http, url):
    key = {"Idempotency-Key": "1"}
    http.put(url, content=b"first", headers=key)
    http.put(url, content=b"second")
    http.put(url, content=b"first", headers=key)
    assert http.get(url).content == b"second"
    http.put(url, content=b"another write under the same key", headers=key)
    assert http.get(url).content == b"another write under the same key"


def test_documents_are_strict_json_and_other_values_never_pages(http, path):
    http.put(f"/zarr/{path}/.zarray", content=b'{"fill_value": NaN, "a": [-Infinity, "NaN"]}')
    reply = http.get(f"/zarr/{path}/.zarray")
    assert reply.headers["content-type"] == "application/json"
    assert json.loads(reply.text) == {"fill_value": "NaN", "a": ["-Infinity", "NaN"]}
    http.put(f"/zarr/{path}/x.html", content=b"<script>", headers={"Content-Type": "text/html"})
    headers = http.get(f"/zarr/{path}/x.html").headers
    assert (headers["content-type"], headers["x-content-type-options"]) == (
        "application/octet-stream",
        "nosniff",
    )


@pytest.mark.parametrize("name", ["k%0A", "%FF", "%2E%2E/k", "a//b", "a%00"])
def test_a_url_that_is_no_key_is_refused(http, path, name):
    assert http.put(f"/zarr/{path}/{name}", content=b"x").json()["error"]["code"] == "invalid_key"
    assert http.get("/api/v1/keys", params={"path": path}).json()["items"] == []


def send_raw(server, key, length, body):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        head = f"PUT /zarr/{key} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + body)
        return b"" if body else connection.recv(1000)


def test_an_upload_that_is_cut_short_stores_nothing(server, http, url):
    send_raw(server, url.removeprefix("/zarr/"), 20_000_000, bytes(15_000_000))
    assert http.get(url).content == DATA


def test_a_value_past_the_limit_is_refused_before_it_is_sent(server, path):
    assert send_raw(server, f"{path}/zarr.json", 1 << 30, b"").startswith(b"HTTP/1.1 413")
    assert send_raw(server, f"{path}/c", 1 << 40, b"").startswith(b"HTTP/1.1 413")


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory from /proc")
@pytest.mark.parametrize("chunks", ["directory", "s3"])
@pytest.mark.slow
@pytest.mark.sampled(1)
def test_a_large_value_streams_both_ways(request, tmp_path, chunks):
    def peak_megabytes():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def pieces():
        return (bytes([n]) * 3_000_000 for n in range(200))

    with start_server(request, tmp_path, "sqlite", chunks) as server, http_client(server) as http:
        before = peak_megabytes()
        http.put("/zarr/big", content=pieces()).raise_for_status()
        sent, received = hashlib.sha1(), hashlib.sha1()
        for piece in pieces():
            sent.update(piece)
        with http.stream("GET", "/zarr/big") as reply:
            for piece in reply.iter_raw():
                received.update(piece)
        assert received.digest() == sent.digest()
        assert peak_megabytes() - before < 300


@pytest.mark.parametrize(
    ("header", "status"),
    [({"Content-Range": "bytes 2-3/100"}, 400), ({"Content-Encoding": "gzip"}, 415)],
)
def test_a_put_that_is_not_the_whole_value_is_refused(http, url, header, status):
    assert http.put(url, content=b"ab", headers=header).status_code == status
    assert http.get(url).content == DATA
