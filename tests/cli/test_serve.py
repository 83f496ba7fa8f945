import json
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa

import zarrbase
from tests.conftest import http_client, start_server
from tests.support.programs import Zarrbase


def refusal(folder, *arguments, **options):
    with pytest.raises(RuntimeError, match="did not start") as caught:
        Zarrbase(folder, *arguments, **options).stop()
    assert "Traceback" not in str(caught.value)
    return str(caught.value)


def test_the_first_start_saves_a_private_login_that_follows_the_server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with Zarrbase(tmp_path, token=None) as server:
        zarrbase.connect().store().store_bytes("k", b"v")
        token = server.run("token", "show").stdout.strip()
        assert server.url.startswith("http://127.0.0.1:")
        assert token not in server.log.read_text()
    assert stat.S_IMODE((tmp_path / "config/zarrbase/logins.json").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == 0o700
    files = [file for file in (tmp_path / "data").rglob("*") if file.is_file()]
    assert not any(token.encode() in file.read_bytes() for file in files)
    with Zarrbase(tmp_path, "--data", "other", token=None):
        assert zarrbase.connect().store().load_meta_many([]) == {}
    with Zarrbase(tmp_path, token=None) as server:
        assert zarrbase.connect().store().load_bytes("k") == b"v"
        assert zarrbase.connect(f"http://localhost:{server.port}").endpoint.token == token
    assert zarrbase.connect("http://127.0.0.1:1").endpoint.token is None


def test_with_no_server_known_connect_says_what_to_do():
    with pytest.raises(zarrbase.ZarrbaseError, match="zarrbase serve"):
        zarrbase.connect()
    with pytest.raises(zarrbase.ZarrbaseError, match="such as http://"):
        zarrbase.connect("localhost:8000")


def test_a_later_preset_token_does_not_let_anyone_in(tmp_path):
    Zarrbase(tmp_path).stop()
    with Zarrbase(tmp_path) as server:
        assert "ZARRBASE_ADMIN_TOKEN is ignored" in server.log.read_text()
        with pytest.raises(zarrbase.AccessError):
            zarrbase.Store(server.url, token=server.token).load_bytes("k")


def test_a_token_that_cannot_be_saved_is_not_made(tmp_path):
    (tmp_path / "config").write_text("a file where a folder should be")
    assert "ZARRBASE_ADMIN_TOKEN" in refusal(tmp_path, token=None)
    with Zarrbase(tmp_path) as server:
        zarrbase.Store(server.url, token=server.token).store_bytes("k", b"v")


def test_a_database_from_a_newer_release_is_refused(own_server):
    own_server.stop()
    url = own_server.database_url or f"sqlite:///{own_server.folder}/data/catalog.sqlite"
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    engine.dispose()
    assert "newer release" in refusal(own_server.folder, *own_server.arguments)


def test_the_wrong_chunk_storage_is_refused_and_a_moved_one_is_not(own_server):
    folder, arguments = own_server.folder, own_server.arguments
    zarrbase.Store(own_server.url, token=own_server.token).store_bytes("k", b"v")
    own_server.stop()
    assert f"last at {folder}/data/chunks" in refusal(folder, *arguments, "--chunks", "empty")
    assert "another catalog" in refusal(folder, "--data", "new", "--chunks", "data/chunks")
    (folder / "data/chunks").rename(folder / "moved")
    with Zarrbase(folder, *arguments, ZARRBASE_CHUNKS="moved") as server:
        assert zarrbase.Store(server.url, token=own_server.token).load_bytes("k") == b"v"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--database", "mysql://x"], "must be postgresql://"),
        (["--database", "postgresql://u:hunter2@127.0.0.1:1/x"], "the database failed"),
        (["--database", "postgresql://127.0.0.1:1/x?foo=1"], "foo"),
        (["--chunks", "s3://key:hunter2@bucket/x"], "cannot hold keys"),
        (["--chunks", "ftp://x/y"], "s3://"),
        (["--data", "log"], "cannot make the folder"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(tmp_path, arguments, cause):
    message = refusal(tmp_path, *arguments)
    assert cause in message
    assert "hunter2" not in message


def test_a_port_in_use_is_refused_before_any_login_is_saved(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(tmp_path, "--port", taken.getsockname()[1])
    assert not (tmp_path / "config").exists()


def test_an_unusable_postgres_database_or_bucket_is_refused(tmp_path, postgres, s3):
    assert "UTF8" in refusal(tmp_path, "--database", postgres.new_database("ENCODING 'LATIN1'"))
    assert "chunk storage" in refusal(tmp_path, "--chunks", "s3://absent/x", **s3.environment)
    no_http = s3.environment | {"AWS_ALLOW_HTTP": "false"}
    assert "AWS_ALLOW_HTTP" in refusal(tmp_path, "--chunks", s3.new_prefix(), **no_http)
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE ROLE guest LOGIN")
    assert "should own the database" in refusal(
        tmp_path, "--database", url.replace("test@", "guest@")
    )


def test_several_workers_serve_one_catalog(request, tmp_path, database):
    with start_server(request, tmp_path, database, "directory", "--workers", 2) as server:
        zarrbase.Store(server.url, token=server.token).store_meta(".zgroup", {"zarr_format": 2})

        def patch(number):
            with http_client(server) as http:
                http.patch(
                    "/api/v1/attributes/", json={"attributes": {number: 1}}
                ).raise_for_status()

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(patch, range(40)))
        assert len(json.loads(server.run("attrs", "get", "").stdout)["attributes"]) == 40


def test_servers_that_start_together_share_one_schema_and_admin(tmp_path, postgres):
    arguments = ["--database", postgres.new_database(), "--chunks", tmp_path / "chunks"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda n: Zarrbase(tmp_path / n, *arguments, token="same"), "ab")
    with first, second:
        zarrbase.Store(first.url, token="same").store_bytes("k", b"v")
        assert zarrbase.Store(second.url, token="same").load_bytes("k") == b"v"
