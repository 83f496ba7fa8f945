"""The stores that are timed. zarrbase has its default settings. Every `open` starts cold."""

import json
from contextlib import contextmanager, suppress
from functools import cache

import icechunk
import numpy as np
import tensorstore
import zarr
from obstore.exceptions import GenericError
from obstore.store import S3Store
from zarr.storage import LocalStore, MemoryStore, ObjectStore

import zarrbase
from tests.support.programs import Zarrbase

S3_PEERS = ("zarr on S3", "Icechunk on S3")
TUNED_PEERS = tuple(f"{name}, tuned" for name in S3_PEERS)
TENSORSTORE = "tensorstore on S3"
PYTHON_PEERS = (*S3_PEERS, *TUNED_PEERS)
PEERS = (*PYTHON_PEERS, TENSORSTORE)
DEFAULTS = {"codec_pipeline.path": "zarr.core.codec_pipeline.BatchedCodecPipeline"}
TUNING = {
    "codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline",
    "async.concurrency": 64,
}
POSTGRES, POSTGRES_S3, SQLITE = (
    "zarrbase, Postgres",
    "zarrbase, Postgres and S3",
    "zarrbase, SQLite",
)


class ThroughZarr:
    """A contender that is a zarr-python Store, which its `open` gives."""

    def write_array(self, name, data, **layout):
        with self.open(name, True) as store:
            zarr.create_array(store, shape=data.shape, dtype=data.dtype, **layout)[:] = data

    def read_array(self, name, places):
        with self.open(name, False) as store:
            array = zarr.open_array(store, mode="r")
            return [array[place] for place in places]


class Configured(ThroughZarr):
    def __init__(self, contender, settings):
        self._contender, self._settings = contender, settings
        self.prepare = contender.prepare

    @contextmanager
    def open(self, name, writable):
        with zarr.config.set(self._settings), self._contender.open(name, writable) as store:
            yield store


class Tensorstore:
    """It has arrays only, so it takes no part in work on groups, attributes or xarray."""

    def __init__(self, s3, endpoint, folder):
        # With keys in a file, it looks for no others.
        keys = folder / "tensorstore-keys"
        keys.write_text(
            f"[default]\naws_access_key_id = {s3.key}\naws_secret_access_key = {s3.secret}\n"
        )
        files = dict.fromkeys(("credentials_file", "config_file"), str(keys))
        credentials = {"type": "profile", "profile": "default"} | files
        limit = {"limit": TUNING["async.concurrency"]}
        self._context = tensorstore.Context(
            {"aws_credentials": credentials, "s3_request_concurrency": limit}
        )
        self._bucket = {"driver": "s3", "bucket": s3.bucket, "endpoint": endpoint}

    def prepare(self, name):
        pass

    def _open(self, name, metadata=None):
        kvstore = self._bucket | {"path": f"tensorstore/{name}/", "aws_region": "us-east-1"}
        spec = {"driver": "zarr3", "kvstore": kvstore} | (
            {"metadata": metadata} if metadata else {}
        )
        return tensorstore.open(spec, create=bool(metadata), context=self._context).result()

    def write_array(self, name, data, **layout):
        model = zarr.create_array({}, shape=data.shape, dtype=data.dtype, **layout)
        self._open(name, json.loads(json.dumps(model.metadata.to_dict()))).write(data).result()

    def read_array(self, name, places):
        array = self._open(name)
        return [np.asarray(array[place].read().result()) for place in places]


class Simple(ThroughZarr):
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


class Icechunk(ThroughZarr):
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
        return self._repositories[name]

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


def limit():
    """What zarr's own work costs, with no server at all."""
    memory = {}
    store = Simple(lambda name, ro: MemoryStore(memory.setdefault(name, {}), read_only=ro))
    store.prepare = lambda name: memory.clear()
    return {"MemoryStore, tuned": Configured(store, TUNING)}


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


def peers(s3, endpoint, folder):
    """Those of `on_s3` with zarr's defaults and tuned, and tensorstore."""
    plain = on_s3(s3, endpoint)
    return (
        {name: Configured(plain[name], DEFAULTS) for name in S3_PEERS}
        | {
            t: Configured(plain[name], TUNING)
            for t, name in zip(TUNED_PEERS, S3_PEERS, strict=True)
        }
        | {TENSORSTORE: Tensorstore(s3, endpoint, folder)}
    )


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
