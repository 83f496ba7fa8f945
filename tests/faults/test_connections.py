"""Connections stall, are reset or lose their reply. A write is retried, and applied once."""

import random
import socket
import time
from functools import partial

import numpy as np
import pytest
import zarr

import zarrbase
from tests.faults.ledger import Crowd
from tests.support.programs import Zarrbase, wait_for
from tests.support.proxy import Proxy
from zarrbase.blobs.directory import Directory


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("zarrbase.client.transport.http.SILENT_SECONDS", 1.5)
    monkeypatch.setattr("zarrbase.limits.QUERY_SECONDS", 1)  # What a search may take besides.
    monkeypatch.setattr("zarrbase.client.transport.http._WORKING_SECONDS", {})  # And what gc may.


def meddle(crowd, relays, odds, seconds):
    """Each piece that a relay passes meets a fault with its chance in `odds`."""
    chance, met = random.Random(0), []

    def mischief():
        fault = next((fault for fault, share in odds.items() if chance.random() < share), None)
        met.extend(filter(None, [fault]))
        return fault

    for relay in relays:
        relay.mischief = mischief
    time.sleep(seconds)
    wait_for(lambda: set(met) == odds.keys(), 60)
    crowd.wait_for_all()
    for relay in relays:
        relay.mischief = lambda: None
    print(f"{len(met):,} connections were cut or stalled.")


@pytest.mark.slow
def test_connections_to_the_server_stall_and_are_reset(own_server, tmp_path, size):
    with Proxy(own_server.port) as relay, Crowd(own_server, tmp_path, url=relay.url) as crowd:
        meddle(crowd, [relay], {"reset": 0.04, "stall": 0.005}, size(1, 60))


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_connections_to_postgres_and_the_bucket_are_reset(tmp_path, postgres, s3, size):
    with Proxy(postgres.port) as database, Proxy(s3.port) as bucket:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{database.port}/")
        environment = s3.environment | {"AWS_ENDPOINT": bucket.url}
        arguments = ["--database", url, "--chunks", s3.new_prefix()]
        with (
            Zarrbase(tmp_path / "server", *arguments, **environment) as server,
            Crowd(server, tmp_path) as crowd,
        ):
            meddle(crowd, [database, bucket], {"reset": 0.004}, size(2, 60))


def test_an_upload_that_stalls_is_sent_again(proxy, store):
    data, faults = np.random.default_rng(0).bytes(40_000_000), iter([None] * 5 + ["stall"])
    proxy.mischief = partial(next, faults, None)
    proxy.lab.store(store.path).store_bytes("k", data)
    assert store.load_bytes("k") == data
    assert proxy.requests.count("POST /api/v1/batch/write") == 2


def test_a_server_that_hangs_gives_an_error(tmp_path):
    with Zarrbase(tmp_path) as server:
        store = zarrbase.Store(server.url, token=server.token, retry_seconds=1)
        array = zarr.create_array(store, data=np.ones(4))
        with server.frozen(), pytest.raises(zarrbase.UnavailableError, match="silent for"):
            array[:]
        assert array[:].sum() == 4


def test_each_change_whose_reply_is_lost_is_applied_once(proxy, lab, path):
    def lost(change, *arguments, **options):
        proxy.reset()
        proxy.cut_after = 0
        result = getattr(proxy.lab, change)(*arguments, **options)
        assert len(proxy.requests) == 2, change
        return result

    zarr.create_group(lab.store(path))
    user, team = f"{path}-user", f"{path}-team"
    lost("create_user", user)
    lost("create_team", team)
    lost("add_member", team, user)
    assert zarrbase.connect(lab.url, lost("create_token", user)).whoami().user == user
    [token] = lab.tokens(user)
    assert lost("revoke_token", token.id) == token

    proxy.on_cut = lambda: lab.revoke(user, path)
    lost("grant", user, path, "read")
    assert user not in [grant.holder for grant in lab.grants(path)]
    proxy.on_cut = lambda: lab.attrs(path).update(later=1)
    assert lost("tag", path, "v1") == lab.tags(path)[0]

    proxy.on_cut = lambda: None
    lost("untag", path, "v1")
    lab.grant(team, path, "read")
    lost("revoke", team, path)
    lost("remove_team", team)
    lost("remove_user", user)
    lost("copy", path, f"{path}-copy")
    lost("move", f"{path}-copy", f"{path}-moved")
    lost("delete", f"{path}-moved")
    lost("restore", f"{path}-moved")
    assert [event.action for event in lab.history(f"{path}-moved")] == ["restore", "delete", "move"]


@pytest.mark.parametrize("key", ["chunk", "zarr.json"])
def test_a_client_that_vanishes_in_mid_upload_leaves_nothing(own_server, own_lab, key):
    own_lab.store().store_bytes(key, b"{}")
    stored = partial(bytes_under, own_server.folder / "data" / "chunks")
    head = f"PUT /zarr/{key} HTTP/1.1\r\nHost: x\r\nContent-Length: 90000000\r\n"
    with socket.create_connection(("127.0.0.1", own_server.port)) as client:
        client.sendall(f"{head}Authorization: Bearer {own_server.token}\r\n\r\n".encode())
        client.sendall(bytes(30_000_000))
        wait_for(lambda: key != "chunk" or stored() > 8_000_000)
    wait_for(lambda: stored() < 10_000)
    assert own_lab.store().load_bytes(key) == b"{}"
    assert own_server.check().returncode == 0


def bytes_under(folder):
    return sum(entry.size for entry in Directory(folder).blobs())
