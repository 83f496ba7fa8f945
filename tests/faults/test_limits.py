"""Input past a limit is refused by name, by a server with little memory. Input at it works."""

import gzip
import json
import resource
import secrets
import socket
import struct
from contextlib import closing, suppress
from http.client import parse_headers

import numpy as np
import psutil
import pytest
import sqlalchemy as sa
import zarr

import zarrbase
from tests.conftest import DATABASES, http_client, start_server
from zarrbase import limits
from zarrbase.catalog.lifecycle import open_database
from zarrbase.catalog.settings import Settings
from zarrbase.formats.metadata import documents
from zarrbase.limits import MIB
from zarrbase.values import media_types
from zarrbase.values.typed import Attributes
from zarrbase.values.validation import Budget

GROUP = {"zarr_format": 3, "node_type": "group"}
CBOR, MESSAGEPACK = ({"Content-Type": f"application/{name}"} for name in ("cbor", "msgpack"))
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(scope="module", params=DATABASES)
def database(request):
    return request.param


@pytest.fixture(scope="module")
def capped(request, tmp_path_factory, database):
    """Each of its processes may take 1 GiB more than the server starts with."""
    with start_server(request, tmp_path_factory.mktemp("capped"), database) as server:
        top = psutil.Process(server.process.pid)
        top.rlimit(resource.RLIMIT_DATA, (top.memory_info().data + 1024 * MIB,) * 2)
        with http_client(server) as server.http:
            server.lab = zarrbase.connect(server.url, server.token)
            zarr.create_group(server.lab.store("node"))
            yield server
        assert server.check().returncode == 0


def frame(header):
    return struct.pack("<I", len(text := json.dumps(header).encode())) + text


def put(body, headers=None):
    return "PUT", "/api/v1/attribute/node?name=a", body, headers


def post(route, body):
    return "POST", f"/api/v1/{route}", body if type(body) is bytes else json.dumps(body), None


def document(attributes):
    return "PUT", "/zarr/other/zarr.json", b'{"attributes":%b}' % attributes, None


def typed(value, data_type, **more):
    return put(json.dumps({"value": value, "type": {"data_type": data_type, **more}}))


def nested(times):
    return b"[" * times + b"]" * times


def chain(times):
    return "(" * times + "a = 0" + "".join(f" or a = {n})" for n in range(times))


def alternation(times):
    return (
        "".join(f"a = 1 {'or' if n % 2 else 'and'} (" for n in range(times)) + "b = 1" + ")" * times
    )


TOO_MUCH = {
    "key": (lambda: ("PUT", "/zarr/" + "k" * 2049, b"", None), "2,048 bytes"),
    "key in a batch": (lambda: post("batch/read", {"reads": [{"key": "é" * 1025}]}), "2,048"),
    "nesting": (lambda: document(nested(128)), "128 levels"),
    "nesting past the stack": (lambda: document(nested(1_000_000)), "128 levels"),
    "nesting of a value": (lambda: put(b'{"value":%b}' % nested(200)), "128 levels"),
    "nesting in MessagePack": (
        lambda: put(b"\x81\xa5value" + b"\x91" * 100_000 + b"\0", MESSAGEPACK),
        "128 levels",
    ),
    "nesting in CBOR": (lambda: put(b"\xa1\x65value" + b"\x81" * 100_000 + b"\0", CBOR), "128 lev"),
    "digits": (lambda: document(b'{"a":%b}' % (b"7" * 5000)), "4,300 digits"),
    "decompression": (lambda: put(gzip.compress(bytes(MIB)) * 4000, GZIP), "268,435,456 bytes"),
    "objects": (lambda: document(b'{"a":[%b0]}' % (b"{}," * 20_000_000)), "50,000,000 items"),
    "objects in a value": (
        lambda: put(gzip.compress(b'{"value":[%b0]}' % (b"{}," * 20_000_000), 1), GZIP),
        "50,000,000 items",
    ),
    "objects in MessagePack": (
        lambda: put(b"\x81\xa5value\xdd\x01\0\0\0" + b"\x80" * 2**24, MESSAGEPACK),
        "50,000,000 items",
    ),
    "numbers in MessagePack": (
        lambda: put(b"\x81\xa5value\xdd\x04\0\0\0" + bytes(2**26), MESSAGEPACK),
        "50,000,000 items",
    ),
    "lists in CBOR": (
        lambda: put(b"\xa1\x65value\x9a\x02\xc0\0\0" + b"\x80" * 0x2C00000, CBOR),
        "50,000,000 items",
    ),
    "an array's size": (lambda: typed([], "float64", shape=[10**12, 0]), "268,435,456 bytes"),
    "an array's items": (
        lambda: put(
            media_types.dumps({"value": np.zeros((7_000_000, 1), "u1")}, media_types.CBOR), CBOR
        ),
        "50,000,000 items",
    ),
    "attributes": (
        lambda: document(json.dumps(dict.fromkeys(range(250_001))).encode()),
        "250,000 attributes",
    ),
    "keys in a read": (lambda: post("batch/read", {"reads": [{"key": "k"}] * 100_001}), "100,000"),
    "keys in a write": (
        lambda: post("batch/write", frame({"writes": [{"key": "k"}] * 100_001})),
        "100,000 keys",
    ),
    "a batch's header": (lambda: post("batch/write", b"\xff\xff\xff\x7f"), "67,108,864 bytes"),
    "a value in a batch": (
        lambda: post("batch/write", frame({"writes": [{"key": "k", "size": 2**40}]})),
        "137,438,953,472 bytes",
    ),
    "documents in a batch": (
        lambda: post("batch/write", frame({"writes": [{"key": ".zattrs", "size": MIB}] * 257})),
        "268,435,456 bytes",
    ),
    "a query": (lambda: post("search", {"query": " " * 1_000_001}), "1,000,000 characters"),
    "conditions": (lambda: post("search", {"query": chain(50_000)}), "200 conditions"),
    "a query's depth": (lambda: post("search", {"query": alternation(14)}), "12 levels"),
    "a query's depth past the stack": (
        lambda: post("search", {"query": alternation(900)}),
        "12 levels",
    ),
    "a pattern": (lambda: post("search", {"query": f"a like '{'%a' * 501}'"}), "1,000 characters"),
    "a page": (lambda: post("search", {"limit": 10_001}), "10000"),
    "a message": (lambda: post("transactions", {"path": "", "message": "m" * 10_001}), "10,000"),
    "a tag": (lambda: post("tags", {"path": "node", "name": "t" * 201}), "200 bytes"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_input_past_a_limit_is_refused_by_name(capped, case):
    make, words = TOO_MUCH[case]
    (method, url, body, headers), before = make(), capped.lab.revision()
    reply = capped.http.request(method, url, content=body, headers=headers)
    assert reply.status_code in (400, 413)
    assert words in reply.json()["error"]["message"]
    assert capped.lab.revision() == before


@pytest.mark.parametrize(
    ("start", "rest", "words"),
    [
        ("PUT /zarr/k HTTP/1.1\r\nContent-Length: 200000000000", "\r\n\r\n", "137,438,953,472"),
        ("PUT /zarr/.zattrs HTTP/1.1\r\nContent-Length: 300000000", "\r\n\r\n", "268,435,456"),
        ("POST /api/v1/metadata HTTP/1.1\r\nContent-Length: 300000000", "\r\n\r\n", "268,435,456"),
        (f"GET /{'a' * 70_000} HTTP/1.1", "\r\n\r\n", "65,535 bytes"),
        ("GET / HTTP/1.1", "\r\na: b" * 180_000, "1,048,576 bytes"),
    ],
    ids=["value", "document", "message", "URL", "headers"],
)
def test_a_request_is_refused_before_the_rest_of_it_comes(capped, start, rest, words):
    with socket.create_connection(("127.0.0.1", capped.port), 20) as client:
        with suppress(ConnectionError):
            head = f"{start}\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {capped.token}"
            client.sendall((head + rest).encode())
        with client.makefile("rb") as reply:
            assert reply.readline().startswith(b"HTTP/1.1 413")
            length = int(parse_headers(reply)["content-length"])
            assert words in json.loads(reply.read(length))["error"]["message"]


def test_one_document_cannot_be_multiplied_in_a_reply(capped):
    capped.lab.store().store_bytes("long/.zattrs", b'{"a":"%b"}' % (b"x" * MIB))
    reads = [{"key": "long/.zattrs", "start": 1}] * 5000
    reply = capped.http.post("/api/v1/batch/read", json={"reads": reads})
    assert (reply.status_code, "268,435,456" in reply.text) == (413, True)


def test_edits_cannot_grow_a_document_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 10_000)
    half = documents.from_values(".zattrs", {"a": [[]] * 600}, None, Budget())
    with pytest.raises(zarrbase.LimitError, match="10,000 items"):
        half.replacing(Attributes({"a": [[]] * 600, "b": [[]] * 600}))


def test_a_false_length_takes_no_memory(capped):
    body = b"\x81\xa5value" + b"\xdd\0\x80\0\0" * 1000 + bytes(2**23)
    reply = capped.http.put("/api/v1/attribute/node?name=a", content=body, headers=MESSAGEPACK)
    assert (reply.status_code, "cut short" in reply.text) == (400, True)


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_what_needs_more_memory_than_there_is_harms_nothing(capped):
    body = b"\x81\xa5value\xdd\x02\0\0\0" + b"\xa2ab" * 2**25
    reply = capped.http.put("/api/v1/attribute/node?name=a", content=body, headers=MESSAGEPACK)
    assert (reply.status_code, "server's memory" in reply.text) == (413, True)
    assert dict(capped.lab.attrs("node")) == {}


@pytest.mark.databases("sqlite", "postgres")
def test_input_at_the_limits_is_stored_and_found(capped):
    lab, text = capped.lab, secrets.token_urlsafe
    path = f"{text(9)}/{text(2000)}"[: limits.KEY_BYTES - len("/zarr.json")]
    name, value, deep = "n" + secrets.token_hex(200), text(2000), 0
    for _ in range(limits.NESTING_DEPTH - 2):
        deep = [deep]
    attributes = {name: value, "deep": deep, "digits": 10**4299}
    with lab.transaction(path, message="m" * limits.MESSAGE_CHARACTERS) as store:
        store.store_meta("zarr.json", GROUP | {"attributes": attributes})
    lab.tag(path, tag := "t" + text(200)[: limits.TAG_BYTES - 1])
    assert lab.attrs(path, as_of=tag).asdict() == attributes

    others = "".join(f" or a = {n}" for n in range(limits.QUERY_CONDITIONS - 1))
    assert [node.path for node in lab.search(f"{name} = '{value}'{others}")] == [path]
    assert lab.search(alternation(limits.QUERY_DEPTH)).count() == 0


def test_a_write_in_many_deep_folders_takes_few_locks(postgres):
    claims = ["/".join([str(n)] * 16) for n in range(30)]
    with (
        closing(open_database(postgres.new_database())) as opened,
        opened.write(claims) as connection,
    ):
        held = connection.value(sa.text(LOCKS))
    assert 0 < held <= 64


LOCKS = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"


def test_a_crowded_node_keeps_its_small_attributes_in_the_index(capped):
    lab, frames = capped.lab, {f"f{n}": {"t": n, "tag": "dark"} for n in range(110_000)}

    def found(query):
        return bool(lab.search(query, under="crowded"))

    lab.store("crowded").store_meta("zarr.json", GROUP | {"attributes": {"frames": frames}})
    lab.attrs("crowded")["sample"] = {"element": "Ni"}
    assert found("sample.element = 'Ni' and exists(frames)")
    assert lab.fields("crowded")["frames"] == ["large"]
    lab.attrs("crowded")["frames"] = {"f7": frames["f7"]}
    assert found("sample.element = 'Ni' and frames.f7.t = 7")


@pytest.mark.databases("sqlite", "postgres")
def test_a_query_that_runs_too_long_is_stopped(request, monkeypatch, tmp_path, database):
    monkeypatch.setattr(limits, "QUERY_SECONDS", 0.05)
    url = request.getfixturevalue("postgres").new_database() if database == "postgres" else None
    endless = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c) SELECT count(*) FROM c"
    with (
        closing(Settings(tmp_path, url).open()) as catalog,
        pytest.raises(zarrbase.LimitError, match=r"0\.05 seconds"),
        catalog.database.search() as connection,
    ):
        connection.rows(sa.text(endless))
