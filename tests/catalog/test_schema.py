import numpy as np
import psycopg
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

import zarrbase
from zarrbase.catalog import schema


def test_the_migrations_make_the_declared_schema(catalog):
    with catalog.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_postgres_holds_metadata_as_jsonb_and_no_chunk_or_token(shared_servers, path):
    server = shared_servers("postgres", "directory")
    store = zarrbase.Store(server.url, path, token=server.token)
    attributes = {"gain": np.float32(0.5), "odd": ["\0", float("nan")], "huge": "x" * 2**20}
    store.store_meta("zarr.json", {"node_type": "array", "shape": [3], "attributes": attributes})
    store.store_bytes("c/0", b"these are chunk bytes")
    with psycopg.connect(server.database_url) as connection:
        row = connection.execute(
            "SELECT pg_typeof(attributes)::text, structure, attributes, attribute_types->'gain'"
            " FROM entries WHERE key = %s AND attributes @> '{\"gain\": 0.5}'",
            [f"{path}/zarr.json"],
        ).fetchone()
        assert row == (
            "jsonb",
            {"node_type": "array", "shape": [3]},
            {"gain": 0.5, "odd": ["\ufffd", "NaN"], "huge": None},
            {"data_type": "float32"},
        )
        for table in schema.metadata.tables:
            for secret in ("these are chunk bytes", server.token):
                query = f"SELECT count(*) FROM {table} t WHERE t::text LIKE ANY(%s)"
                patterns = [f"%{secret}%", f"%{secret.encode().hex()}%"]
                assert connection.execute(query, [patterns]).fetchone() == (0,)
