"""Large values that go straight between the client and the bucket."""

import hashlib
import json
import os
from dataclasses import dataclass

import httpx
import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import new_user, start_server
from tests.server.test_api import frame
from tests.support.programs import free_port
from tests.support.proxy import Proxy
from zarrbase.formats.checksums import Checksummer

LARGE = os.urandom((2 << 20) + 5)


@pytest.fixture
def server(shared_servers, database):
    return shared_servers(database, "s3")


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("zarrbase.client.transport.presigned._resumes", {})


@dataclass
class Uploader:
    http: httpx.Client

    def put(self, change=bytes):
        summer = Checksummer()
        summer.update(memoryview(LARGE))
        checksum, table = summer.finish()
        [slot] = self.http.post("/api/v1/uploads").json()["slots"]
        httpx.put(slot["url"], content=change(LARGE + table), trust_env=False).raise_for_status()
        md5 = hashlib.md5(LARGE + table).hexdigest()
        return slot["url"], {"name": slot["name"], "checksum": checksum, "md5": md5}

    def publish(self, key, upload):
        header = {"writes": [{"key": key, "size": len(LARGE), "upload": upload}]}
        return self.http.post("/api/v1/batch/write", content=frame(header))


def test_large_chunks_do_not_pass_through_the_server(proxy, lab, path, tmp_path):
    data = np.random.default_rng(0).integers(0, 255, (4, 3 << 20), "u1")
    options = {"chunks": (1, 1 << 16), "shards": (1, 3 << 20), "compressors": None}
    array = zarr.create_array(proxy.lab.store(f"{path}/a"), data=data, **options)
    assert np.array_equal(array[:], data)
    assert np.array_equal(array[1, 70_000:2_000_000], data[1, 70_000:2_000_000])
    with proxy.lab.transaction(f"{path}/b") as store:
        store.store_bytes("k", LARGE)
    zarr.create_array(tmp_path / "c", data=np.tile(data, 2), chunks=(4, 6 << 20), compressors=None)
    zarrbase.import_data(str(tmp_path / "c"), proxy.lab.store(f"{path}/c"))
    assert proxy.sent + proxy.received < 100_000
    assert lab.store(path).load_bytes("b/k") == LARGE
    assert np.array_equal(zarr.open_array(lab.store(f"{path}/c"))[:], np.tile(data, 2))


def test_a_client_that_cannot_reach_the_bucket_goes_through_the_server(proxy, path, monkeypatch):
    closed, tried, reach = (
        f"http://127.0.0.1:{free_port()}/",
        [],
        zarrbase.client.transport.http._outside,
    )

    def elsewhere(method, _url, *rest):
        tried.append(method)
        return reach(method, closed, *rest)

    monkeypatch.setattr("zarrbase.client.transport.http._outside", elsewhere)
    store = proxy.lab.store(path)
    for _ in range(2):
        store.store_bytes("k", LARGE)
    zarrbase.client.transport.presigned._resumes.clear()
    assert [store.load_bytes("k") for _ in range(2)] == [LARGE] * 2
    assert tried == ["PUT", "GET"]


@pytest.mark.parametrize(
    "change",
    [lambda data: data[:-1], lambda data: data[:1_500_000] + b"flip" + data[1_500_004:]],
    ids=["short", "flipped"],
)
def test_a_damaged_upload_is_not_published(http, path, change):
    uploader = Uploader(http)
    refused = uploader.publish(f"{path}/k", uploader.put(change)[1])
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "bad_upload")
    assert http.get(f"/zarr/{path}/k").status_code == 404


def test_an_upload_must_have_its_checksum_and_cannot_change_afterwards(http, path):
    uploader = Uploader(http)
    assert uploader.publish(f"{path}/k", uploader.put()[1] | {"checksum": 1}).status_code == 400
    assert uploader.publish(f"{path}/zarr.json", uploader.put()[1]).status_code == 400
    url, upload = uploader.put()
    assert uploader.publish(f"{path}/k", upload | {"md5": ""}).status_code == 200
    httpx.put(url, content=b"later", trust_env=False).raise_for_status()
    assert http.get(f"/zarr/{path}/k").content == LARGE


def test_a_signed_url_opens_one_value_for_one_who_may_read_it(http, lab, path):
    sizes = {"hidden/k": 6, "open/k": len(LARGE), "hidden/j": 6}
    writes = [{"key": f"{path}/{key}", "size": size} for key, size in sizes.items()]
    http.post(
        "/api/v1/batch/write", content=frame({"writes": writes}, b"secret" + LARGE + b"secret")
    )
    asked = {"reads": [{"key": f"{path}/open/k"}], "direct": True}
    found = json.loads(http.post("/api/v1/batch/read", json=asked).content[4:])["values"][0]
    blob = httpx.get(url := found["direct"]["url"], trust_env=False).content
    assert (blob[: len(LARGE)], b"secret" in blob) == (LARGE, False)
    assert httpx.put(url, content=b"x", trust_env=False).status_code == 403
    name = "/".join(httpx.URL(url).path.split("/")[-3:])
    stolen = {"name": name, "checksum": found["direct"]["checksum"]}
    assert Uploader(http).publish(f"{path}/mine", stolen).status_code == 400
    with pytest.raises(zarrbase.AccessError):
        new_user(lab, {f"{path}/hidden": "read"}).store(path).load_bytes("open/k")


def test_a_lost_reply_does_not_write_twice(server, lab, path):
    with Proxy(server.port) as relay:
        store, before = zarrbase.connect(relay.url, server.token).store(path), lab.revision()
        relay.cut_reply_to = "POST /api/v1/batch/write"
        store.store_bytes("k", LARGE)
        assert relay.requests.count("POST /api/v1/batch/write") == 3
    assert (lab.revision(), lab.store(path).load_bytes("k")) == (before + 1, LARGE)


def test_an_operator_can_keep_clients_from_the_bucket(request, tmp_path):
    with (
        start_server(request, tmp_path, "sqlite", "s3", "--no-direct") as server,
        Proxy(server.port) as relay,
    ):
        store = zarrbase.connect(relay.url, server.token).store()
        store.store_bytes("k", LARGE)
        zarrbase.client.transport.presigned._resumes.clear()
        assert store.load_bytes("k") == LARGE
        assert min(relay.sent, relay.received) > len(LARGE)


def test_a_purge_and_a_check_reach_such_blobs(request, tmp_path, database, s3):
    with start_server(request, tmp_path, database, "s3") as server:
        lab, folder = zarrbase.connect(server.url, server.token), s3.folder / "data"
        for name in "ab":
            lab.store(name).store_bytes("k", LARGE)
        lab.purge("a")
        assert (lab.check().bytes, lab.check().damaged) == (len(LARGE), 0)
        assert (
            len(list((folder / server.chunks_url.removeprefix("s3://")).glob("*/*/*/xl.meta"))) == 1
        )
