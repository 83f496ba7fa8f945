"""Metrics, logs, readiness, stopping, and a path prefix."""

import json
import re
import signal
import socket
import subprocess

import httpx
import numpy as np
import pytest
import zarr
from prometheus_client.parser import text_string_to_metric_families

import zarrbase
from tests.conftest import http_client, start_server
from tests.support.programs import Postgres, Zarrbase, answers, wait_for
from tests.support.visitor import Visitor


def lines_of(server):
    return [json.loads(line) for line in server.log.read_text().splitlines() if line[0] == "{"]


def test_the_metrics_count_by_route_and_name_no_key(own_server):
    with http_client(own_server) as http:
        for _ in range(3):
            http.put("/zarr/private/k", content=bytes(1000))
        http.get("/private")
        text = http.get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["zarrbase_request_seconds_count", "put_value", "204"] == 3
    assert samples["zarrbase_received_bytes_total",] == 3000
    assert "private" not in text


def test_the_log_has_each_requests_id_and_no_secret(tmp_path):
    with Zarrbase(tmp_path, "--access-log") as server, http_client(server) as http:
        lab = zarrbase.connect(server.url, server.token)
        link, ticket = lab.share(""), lab.sign_in_link()
        for url in (link, f"{link}/k", ticket):
            http.get(url)
        given = http.put("/zarr/a%0Ab", headers={"x-request-id": "from-proxy"})
        made = http.put("/zarr/k", content=b"abc", headers={"x-request-id": "a b"})
    by_id = {line["request_id"]: line for line in lines_of(server)}
    assert (given.headers["x-request-id"], by_id["from-proxy"]["status"]) == ("from-proxy", 400)
    wanted = {"method": "PUT", "path": "/zarr/k", "status": 204, "user": "admin", "received": 3}
    assert by_id[made.headers["x-request-id"]].items() >= wanted.items()
    for secret in (server.token, link.rpartition("/")[2], ticket.rpartition("=")[2]):
        assert secret not in server.log.read_text()


def test_a_failure_is_logged_under_its_id_and_a_success_is_not(own_server):
    with http_client(own_server) as http:
        http.put("/zarr/k", content=b"abc")
        next((own_server.folder / "data/chunks").glob("*/*/*")).write_bytes(b"abd")
        name = http.get("/zarr/k").headers["x-request-id"]
    own_server.stop()
    cause, request = lines_of(own_server)
    assert (cause["request_id"], request["request_id"], request["status"]) == (name, name, 500)
    assert "k is damaged" in cause["message"]


def test_a_server_is_ready_while_its_database_and_storage_answer(postgres, tmp_path):
    with Postgres() as own, Zarrbase(tmp_path, "--database", own.new_database()) as server:
        ready, chunks = f"{server.url}/readyz", tmp_path / "data/chunks"
        assert answers(ready)
        chunks.rename(tmp_path / "unmounted")
        refused = httpx.get(ready, trust_env=False)
        assert (refused.status_code, str(tmp_path) in refused.text) == (503, False)
        (tmp_path / "unmounted").rename(chunks)
        own.stop()
        assert (answers(ready), answers(f"{server.url}/healthz")) == (False, True)
        told = httpx.get(f"{server.url}/share/x/k", trust_env=False)
        assert (told.status_code, "127.0.0.1" in told.text) == (503, False)
        own.start()
        wait_for(lambda: answers(ready))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.sampled(1)
def test_a_stop_finishes_the_writes_under_way(tmp_path, workers):
    with Zarrbase(tmp_path, "--workers", workers) as server:
        with socket.create_connection(("127.0.0.1", server.port)) as client:
            head = f"PUT /zarr/k HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {server.token}\r\n"
            client.sendall(f"{head}Expect: 100-continue\r\nContent-Length: 3\r\n\r\n".encode())
            assert b" 100 " in client.recv(1000)
            server.process.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                server.process.wait(1.5)
            client.sendall(b"abc")
            assert b" 204 " in client.recv(1000)
        assert server.process.wait(20) in (0, -signal.SIGTERM)
        assert lines_of(server) == []
        server.start()
        assert zarrbase.connect(server.url, server.token).store().load_bytes("k") == b"abc"


def test_under_a_prefix_every_url_keeps_it(request, tmp_path):
    with start_server(request, tmp_path, "sqlite", "directory", "--prefix", "/lab/cat/") as server:
        lab = zarrbase.connect(server.url, server.token)
        zarr.create_array(lab.store("a/b"), data=np.arange(3), attributes={"n": 1})
        assert zarr.open_array(lab.share("a/b"), mode="r")[2] == 2
        assert server.run("ls").stdout.split() == ["a/", "folder"]
        root = server.url.removesuffix("/lab/cat")
        with Visitor(root, None) as visitor:
            assert visitor.texts(lab.sign_in_link("a"), "h1") == ["a"]
            assert visitor.texts("/lab/cat", "h1") == ["Catalog"]
            assert f"connect({server.url!r})" in visitor.page("/lab/cat/browse/a/b").text
            for view in ("browse/a/b", "history/a", "sharing/a", "tokens", "search", "facets"):
                text = visitor.get(f"/lab/cat/{view}").text
                urls = re.findall(r'(?:href|src|action|data-\w+)="(/[^"]*)', text)
                assert {url[:9] for url in urls} == {"/lab/cat/"}, view
            assert visitor.get("/openapi.json").json()["servers"] == [{"url": "/lab/cat"}]
