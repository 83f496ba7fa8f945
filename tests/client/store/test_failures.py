"""A failure is an error or a successful retry: never a fill value, and never a write made twice."""

import asyncio
import threading

import numpy as np
import pytest
import zarr

import zarrbase
from tests.conftest import http_client
from tests.support.programs import S3, Postgres, Zarrbase, free_port
from zarrbase.errors import ZarrbaseError


def test_a_refused_token_is_an_error(server, store):
    zarr.create_array(store, data=np.ones(4))
    array = zarr.open_array(store)
    for token in ("wrong", None):
        stranger = zarrbase.Store(server.url, store.path, token=token)
        with pytest.raises(zarrbase.AccessError, match="token"):
            zarr.Array(zarr.AsyncArray(array.metadata, zarr.storage.StorePath(stranger)))[:]
        with pytest.raises(zarrbase.AccessError, match="token"):
            stranger.store_bytes("c/0", b"")


def test_a_server_that_is_not_there_is_an_error():
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(zarrbase.UnavailableError, match=url):
        zarr.open_group(zarrbase.Store(url, token="x"), mode="r")


def test_a_wrong_url_is_an_error_and_not_an_absent_key(server):
    store = zarrbase.Store(f"{server.url}/elsewhere", token=server.token)
    with pytest.raises(ZarrbaseError, match="elsewhere") as caught:
        zarr.open_group(store, mode="r")
    assert not isinstance(caught.value, KeyError | FileNotFoundError)


def test_a_dead_server_is_an_error_and_a_restarted_one_is_waited_for(own_server):
    lab = zarrbase.connect(own_server.url, own_server.token, retry_seconds=60)
    patient = zarr.create_array(lab.store(), data=np.ones(4))
    hasty = zarr.open_array(
        zarrbase.Store(own_server.url, token=own_server.token, retry_seconds=0.1)
    )
    own_server.kill()
    with pytest.raises(zarrbase.UnavailableError):
        hasty[:]
    restart = threading.Thread(target=own_server.start)
    restart.start()
    np.testing.assert_array_equal(patient[:], np.ones(4))
    restart.join()


WRITES = {
    "bytes": lambda store: store.store_bytes("zarr.json", b'{"node_type": "group"}'),
    "document": lambda store: store.store_meta("zarr.json", {"node_type": "group"}),
    "delete": lambda store: zarr.core.sync.sync(store.delete("zarr.json")),
    "delete folder": lambda store: zarr.core.sync.sync(store.clear()),
    "attribute": lambda store: zarrbase.Catalog(store.endpoint).attrs(store.path).update(x=1),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_whose_reply_is_lost_is_applied_once(proxy, store, write):
    later = {"zarr_format": 3, "node_type": "group", "attributes": {"x": "later"}}
    zarr.create_group(store)
    proxy.cut_after, proxy.on_cut = 0, lambda: store.store_meta("zarr.json", later)
    WRITES[write](proxy.lab.store(store.path))
    assert len(proxy.requests) == 2
    assert store.load_meta("zarr.json") == later


@pytest.mark.parametrize("cut", [0, 200, 3_000_000])
def test_a_read_whose_reply_is_cut_is_made_again(proxy, store, cut):
    data = np.random.default_rng(0).bytes(5_000_000)
    store.store_bytes("k", data)
    proxy.cut_after = cut
    assert proxy.lab.store(store.path).load_bytes("k") == data
    assert len(proxy.requests) == 2


async def test_one_bad_write_does_not_fail_its_batch(store):
    deep = b'{"a":' + b"[" * 200 + b"]" * 200 + b"}"
    writes = [
        store.store_bytes_async(f"{n}/zarr.json", deep if n == 3 else b"{}") for n in range(8)
    ]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [type(result) for result in results if result] == [zarrbase.LimitError]
    assert len([key async for key in store.list()]) == 7


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_a_damaged_blob_is_an_error_that_names_the_key(tmp_path, damage):
    with Zarrbase(tmp_path) as server, http_client(server) as http:
        store = zarrbase.Store(server.url, token=server.token)
        store.store_bytes("big", bytes(20_000_000))
        [blob] = tmp_path.glob("data/chunks/*/*/*")
        store.store_bytes("fine", b"fine")
        data = blob.read_bytes()
        blob.unlink()
        if damage != "delete":
            blob.write_bytes(
                data[:-99]
                if damage == "truncate"
                else data[:19_000_000] + b"\1" + data[19_000_001:]
            )

        async def read_both():
            reads = map(store.load_bytes_async, ["big", "fine"])
            return await asyncio.gather(*reads, return_exceptions=True)

        big, fine = asyncio.run(read_both())
        assert (type(big), fine) == (zarrbase.CorruptionError, b"fine")
        assert str(big).startswith("big is damaged")
        reply = http.get("/zarr/big", headers={"Range": "bytes=18999999-"})
        assert (reply.status_code, reply.json()["error"]["code"]) == (500, "corrupt")


def test_the_server_outlives_its_postgres_and_its_bucket(tmp_path, postgres, s3):
    with Postgres() as own_postgres, S3(tmp_path / "s3") as bucket:
        arguments = ["--database", own_postgres.new_database(), "--chunks", bucket.new_prefix()]
        with Zarrbase(tmp_path, *arguments, **bucket.environment) as server:
            store = zarrbase.Store(server.url, token=server.token)
            hasty = zarrbase.Store(server.url, token=server.token, retry_seconds=0)
            for program, cause in [(own_postgres, "database"), (bucket, "chunk storage")]:
                store.store_bytes("k", b"before")
                program.stop()
                with pytest.raises(zarrbase.UnavailableError, match=cause):
                    hasty.load_bytes("k")
                with pytest.raises(zarrbase.UnavailableError, match=cause):
                    hasty.store_bytes("k", b"during")
                program.start()
                assert store.load_bytes("k") == b"before"
