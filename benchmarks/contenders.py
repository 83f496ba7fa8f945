"""The stores that are timed, each with its default settings. Every `open` starts cold."""

from contextlib import contextmanager, suppress
from functools import cache

import icechunk
from obstore.exceptions import GenericError
from obstore.store import S3Store
from zarr.storage import LocalStore, MemoryStore, ObjectStore

import zarrbase
from tests.support.programs import Zarrbase

S3_PEERS = ("zarr on S3", "Icechunk on S3")
POSTGRES, POSTGRES_S3, SQLITE = (
    "zarrbase, Postgres",
    "zarrbase, Postgres and S3",
    "zarrbase, SQLite",
)


class Simple:
    def __init__(self, make):
        self._make = make

    def prepare(self, name):
        self._make(name, False)

    @contextmanager
    def open(self, name, writable):
        yield self._make(name, not writable)


class ZarrOnS3(ObjectStore):
    async def set_if_not_exists(self, key, value):
        # MinIO can drop a connection after refusing a conditional PUT, and obstore does not retry.
        for _ in range(5):
            with suppress(GenericError):
                return await super().set_if_not_exists(key, value)
        return await super().set_if_not_exists(key, value)


class Icechunk:
    def __init__(self, s3, endpoint):
        icechunk.set_logs_filter("error")
        self._s3, self._endpoint = s3, endpoint
        self._repositories = {}

    def _storage(self, name):
        return icechunk.s3_storage(
            bucket=self._s3.bucket,
            prefix=f"icechunk/{name}",
            endpoint_url=self._endpoint,
            region="us-east-1",
            access_key_id=self._s3.key,
            secret_access_key=self._s3.secret,
            allow_http=True,
            force_path_style=True,
        )

    def prepare(self, name):
        """Making a repository is not timed."""
        self._repositories[name] = icechunk.Repository.create(self._storage(name))

    @contextmanager
    def open(self, name, writable):
        if writable:
            session = self._repositories[name].writable_session("main")
            yield session.store
            session.commit("benchmark")
        else:
            yield icechunk.Repository.open(self._storage(name)).readonly_session("main").store


def local(folder):
    memory = {}
    return {
        "MemoryStore": Simple(lambda n, ro: MemoryStore(memory.setdefault(n, {}), read_only=ro)),
        "LocalStore": Simple(lambda n, ro: LocalStore(folder / "local" / n, read_only=ro)),
    }


def on_s3(s3, endpoint):
    @cache  # So that connections are reused, as they are for the other contenders.
    def bucket(name):
        return S3Store(
            s3.bucket,
            prefix=f"zarr/{name}",
            endpoint=endpoint,
            access_key_id=s3.key,
            secret_access_key=s3.secret,
            client_options={"allow_http": True},
        )

    return {
        S3_PEERS[0]: Simple(lambda name, read_only: ZarrOnS3(bucket(name), read_only=read_only)),
        S3_PEERS[1]: Icechunk(s3, endpoint),
    }


def start_server(name, folder, postgres, s3=None, *more):
    url = None if name == SQLITE else postgres.new_database()
    arguments, environment = ["--database", url] if url else [], {}
    if name == POSTGRES_S3:
        arguments, environment = [*arguments, "--chunks", s3.new_prefix()], s3.environment
    server = Zarrbase(folder / name, *arguments, *more, **environment)
    server.database_url = url
    return server


def ours(url, token):
    lab = zarrbase.connect(url, token)
    return Simple(lambda name, read_only: lab.store(name, read_only=read_only))
