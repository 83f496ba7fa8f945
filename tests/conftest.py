"""Fixtures and options. CONTRIBUTING.md says which tests run on which database."""

import gc
import os
import secrets
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
from hypothesis import HealthCheck, settings

import zarrbase
from tests.support import matrix
from tests.support.programs import S3, Postgres, Zarrbase
from tests.support.proxy import Proxy
from zarrbase.catalog.accounts import credentials
from zarrbase.catalog.auth import authentication
from zarrbase.catalog.auth.access import ADMIN, Rights
from zarrbase.catalog.lifecycle import prepare
from zarrbase.catalog.settings import Settings
from zarrbase.catalog.write import metadata
from zarrbase.catalog.write.revisions import Origin
from zarrbase.cli import main
from zarrbase.formats.metadata import documents
from zarrbase.values.validation import Budget

EVERYTHING = Rights("admin", {"": ADMIN})
DATABASES = ["sqlite", "postgres"]


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every case on both databases")
    parser.addoption("--long", action="store_true", help="run the faults and the fuzzing at length")


@pytest.fixture(scope="session")
def is_full(request):
    return wants_all(request.config)


def wants_all(config):
    return config.getoption("--full") or config.getoption("--long")


@pytest.fixture(scope="session")
def size(request):
    """`size(short, long)` gives the one that this run asks for."""
    return lambda short, long: long if request.config.getoption("--long") else short


def pytest_xdist_auto_num_workers():
    return min(os.process_cpu_count() + 1, 4)  # One more, since tests often wait for a server.


def pytest_configure(config):
    settings.register_profile(
        "seeded",
        max_examples=100 if wants_all(config) else 20,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    if not wants_all(config):
        kept = matrix.chosen(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def pytest_collection_finish():
    Zarrbase.is_forked, Zarrbase.derives = True, False
    gc.freeze()  # Or each full collection would walk through all the libraries.


def need(found, what):
    """Skip without `what`, except where CI has promised that it is there."""
    if not found:
        (pytest.fail if os.environ.get("ZARRBASE_TEST_EVERYTHING") else pytest.skip)(
            f"needs {what}"
        )
    return found


@pytest.fixture(autouse=True)
def no_real_login(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "no-logins"))
    for name in ("ZARRBASE_URL", "ZARRBASE_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def postgres():
    need(Postgres.find(), "Postgres (initdb)")
    # The tests that crash Postgres start their own, with its usual settings.
    with Postgres("fsync=off", "full_page_writes=off") as program:
        yield program


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    need(S3.find(), "an S3 server (minio)")
    with S3(tmp_path_factory.mktemp("s3")) as program:
        yield program


@pytest.fixture(scope="session")
def corpus():
    return Path(need(os.environ.get("ZARRBASE_CORPUS"), "public test files in ZARRBASE_CORPUS"))


@pytest.fixture(scope="session")
def shared_servers(request, tmp_path_factory):
    """They may link to any test's own files."""
    running = {}
    with ExitStack() as exits:

        def get(database, chunks):
            if (database, chunks) not in running:
                folder = tmp_path_factory.mktemp(f"{database}-{chunks}")
                running[database, chunks] = exits.enter_context(
                    start_server(request, folder, database, chunks, "--link-root", folder.parent)
                )
            return running[database, chunks]

        yield get


def start_server(request, folder, database, chunks="directory", *arguments):
    url, prefix, environment = None, None, {}
    if database == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        arguments += ("--database", url)
    if chunks == "s3":
        bucket = request.getfixturevalue("s3")
        prefix, environment = bucket.new_prefix(), bucket.environment
        arguments += ("--chunks", prefix)
    program = Zarrbase(folder, *arguments, **environment)
    program.database_url, program.chunks_url = url, prefix
    return program


@pytest.fixture(params=DATABASES)
def database(request):
    return request.param


@pytest.fixture
def server(shared_servers, database):
    return shared_servers(database, "directory")


@pytest.fixture(params=["directory", "s3"])
def stack(request, shared_servers, database):
    return shared_servers(database, request.param)


@pytest.fixture
def own_server(request, tmp_path, database):
    """A server that the test may stop or damage."""
    with start_server(request, tmp_path / "server", database) as program:
        yield program


@pytest.fixture
def own_lab(own_server):
    return zarrbase.connect(own_server.url, own_server.token)


@pytest.fixture
def ana(lab):
    """The catalog as a second user, who may write anywhere."""
    return new_user(lab, {"": "write"})


def new_user(lab, grants):
    lab.create_user(name := "ana-" + secrets.token_hex(3))
    for folder, role in grants.items():
        lab.grant(name, folder, role)
    theirs = zarrbase.connect(lab.url, lab.create_token(name))
    theirs.user = name
    return theirs


def settings_of(server):
    return Settings(server.folder / "data", server.database_url, server.chunks_url)


@pytest.fixture
def path():
    """A folder that no other test uses."""
    return "t" + secrets.token_hex(6)


@pytest.fixture
def lab(server):
    return zarrbase.connect(server.url, server.token)


@pytest.fixture
def store(lab, path):
    return lab.store(path)


def http_client(server):
    headers = {"Authorization": f"Bearer {server.token}"}
    return httpx.Client(
        base_url=server.url, headers=headers, trust_env=False, verify=False, timeout=120
    )


@pytest.fixture
def http(server):
    with http_client(server) as client:
        yield client


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as relay:
        relay.lab = zarrbase.connect(relay.url, server.token)
        yield relay


@pytest.fixture
def catalog(request, tmp_path, database):
    """An empty catalog in this process."""
    url = request.getfixturevalue("postgres").new_database() if database == "postgres" else None
    with closing(Settings(tmp_path / "data", url).open()) as opened:
        prepare(opened)
        yield opened


@pytest.fixture
def origin(catalog):
    credentials.make_first_admin(catalog.database, "secret", lambda _: None)
    return Origin(authentication.authenticate(catalog.database, "secret"))


@pytest.fixture
def store_documents(catalog, origin):
    def store(given):
        def make(key):
            return documents.from_values(key, given[key], None, Budget())

        metadata.store_documents(catalog.database, origin, given, None, make)

    return store


@pytest.fixture
def command(server, monkeypatch, capsysbinary):
    """Runs `zarrbase ...` in this process, and gives its exit code, output and errors."""
    monkeypatch.setenv("ZARRBASE_URL", server.url)
    monkeypatch.setenv("ZARRBASE_TOKEN", server.token)

    def run(*arguments):
        sys.stderr.reconfigure(errors="backslashreplace")  # As in a process of its own.
        monkeypatch.setattr("sys.argv", ["zarrbase", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, errors = capsysbinary.readouterr()
        return ended.value.code, out.decode(errors="surrogateescape"), errors.decode()

    return run
