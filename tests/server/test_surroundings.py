"""Databases, proxies, buckets and browsers as they are found."""

import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import obstore
import psutil
import psycopg
import pytest
import zarr
from obstore.store import from_url

import zarrbase
from tests.support.programs import Zarrbase, wait_for
from tests.support.stores import contents, files_of
from zarrbase import LimitError, UnavailableError
from zarrbase.blobs.ownership import open_storage
from zarrbase.client.transport import http as client_http
from zarrbase.errors import SetupError
from zarrbase.transfer.sources import files


@contextmanager
def answering(status, body=b""):
    """A server on 127.0.0.1 with one reply to everything."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(status)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = reply

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_databases_own_settings_do_not_matter(postgres, tmp_path):
    url = postgres.new_database()
    own = ["DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'", "bytea_output = escape"]
    own += ["statement_timeout = 50", "lock_timeout = 50", "standard_conforming_strings = off"]
    with psycopg.connect(url, autocommit=True) as other:
        for setting in own:
            other.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")
        with Zarrbase(tmp_path, "--database", url) as server:
            lab = zarrbase.connect(server.url, server.token, retry_seconds=0)
            other.execute("BEGIN; LOCK TABLE entries")
            (unlock := threading.Timer(0.5, other.execute, ["COMMIT"])).start()
            zarr.create_array(lab.store("a"), data=np.arange(3))
            unlock.join()
            [node], tag = lab.search("@name like 'a%'"), lab.tag("a", "v1")
            for instant in (node.modified, tag.time, lab.history()[0].time):
                assert abs(instant.timestamp() - time.time()) < 60
            assert lab.gc().problems == []


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_a_worker_may_be_slow_to_start_and_its_end_is_logged(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\nif '--multiprocessing-fork' in sys.orig_argv: time.sleep(2)\n"
    )
    impatient = "import zarrbase.cli, zarrbase.server.runner as r; r._SILENT_SECONDS = 1"
    program = [sys.executable, "-c", f"{impatient}; zarrbase.cli.main()"]
    with Zarrbase(tmp_path, "--workers", 2, program=program, PYTHONPATH=tmp_path) as server:
        assert "was replaced" not in server.log.read_text()
        children = psutil.Process(server.process.pid).children()
        next(c for c in children if "--multiprocessing-fork" in c.cmdline()).kill()
        wait_for(lambda: "was replaced" in server.log.read_text(), 40)


def test_any_page_may_read_a_public_folder(own_lab, own_server):
    zarr.create_array(own_lab.store("open"), data=np.arange(3))
    own_lab.grant("public", "open", "read")
    with httpx.Client(base_url=f"{own_server.url}/zarr", trust_env=False) as http:
        replies = [
            http.options("/open/c/0"),
            http.get("/open/c/0", headers={"range": "bytes=-2"}),
            http.get("/open/c/9"),
            http.get("/open/c/0", headers={"authorization": f"Bearer {own_server.token}"}),
        ]
    found = [(r.status_code, r.headers.get("access-control-allow-origin")) for r in replies]
    assert found == [(204, "*"), (206, "*"), (404, "*"), (200, None)]
    assert "authorization" not in replies[0].headers["access-control-allow-headers"]


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    return s3.new_prefix()


@pytest.mark.parametrize("name", ["run#1.zarr", "run?1", "run 100%", "run%231"])
def test_a_buckets_path_is_taken_as_written(bucket, lab, tmp_path, store, name):
    zarr.create_array(tmp_path, data=np.arange(3))
    objects = from_url(bucket)
    obstore.put(objects, "run/zarr.json", b"another")
    for key, data in files_of(tmp_path).items():
        obstore.put(objects, f"{name}/{key}", data)
    zarrbase.import_data(f"{bucket}/{name}", store)
    assert contents(store) == files_of(tmp_path)


def test_chunks_do_not_go_to_another_prefix_than_was_named():
    with pytest.raises(SetupError, match="would mean s3://b/run;"):
        open_storage("s3://b/run#1")


def test_a_listing_in_any_order_is_imported(bucket, store, tmp_path, monkeypatch):
    zarr.create_array(tmp_path, data=np.arange(1, 12), chunks=(1,))
    for key, data in files_of(tmp_path).items():
        obstore.put(from_url(bucket), key, data)
    listed = files.Bucket._list
    monkeypatch.setattr(files.Bucket, "_list", lambda self: reversed([*listed(self)]))
    zarrbase.import_data(bucket, store)
    assert zarrbase.import_data(bucket, store).revision is None
    assert contents(store) == files_of(tmp_path)


@pytest.mark.parametrize(
    ("status", "body", "setting"),
    [
        (301, b"", "AWS_REGION"),
        (400, b"<Error><Code>AuthorizationHeaderMalformed</Code></Error>", "AWS_REGION"),
        (403, b"<Error><Code>InvalidAccessKeyId</Code></Error>", "AWS_SKIP_SIGNATURE"),
    ],
)
def test_a_buckets_refusal_names_the_setting(bucket, store, monkeypatch, status, body, setting):
    with answering(status, body) as url:
        monkeypatch.setenv("AWS_ENDPOINT", url)
        with pytest.raises(UnavailableError, match=setting):
            zarrbase.import_data(bucket, store)


def test_a_proxys_limit_is_named():
    with answering(413, b"<html>") as url, pytest.raises(LimitError, match="client_max_body_size"):
        zarrbase.connect(url, "token").store().store_bytes("k", b"x")


@pytest.mark.parametrize(
    ("exempt", "is_direct"),
    [("lab.test:8000", True), ("lab.test", True), (".test:8000", True), ("lab.test:80", False)],
)
def test_no_proxy_may_have_a_port(monkeypatch, exempt, is_direct):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", exempt)
    assert (client_http._proxy.__wrapped__("http://lab.test:8000") is None) == is_direct
