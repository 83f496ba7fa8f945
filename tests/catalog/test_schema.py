import json
from pathlib import Path

import numpy as np
import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

import zarrbase
from zarrbase.catalog.db import schema

pytestmark = pytest.mark.databases("sqlite", "postgres")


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


def test_the_manuals_sql_reads_the_view(catalog, store_documents):
    sample = {"sample": {"element": "Ni"}, "gain": np.float32(1)}
    given = {
        "a/zarr.json": {
            "node_type": "array",
            "shape": [3],
            "dimension_names": ["\0"],
            "attributes": sample,
        },
        "b/.zarray": {"shape": [4], "dtype": "<i2"},
        "b/.zattrs": sample | {"_ARRAY_DIMENSIONS": ["x"]},
        "c/.zgroup": {},
    }
    store_documents(given)
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()

    def rows(sql):
        with catalog.database.read() as connection:
            found = connection.driver.execute(sql).fetchall()
        return sorted(
            [json.loads(v) if str(v)[0] in "[{" and type(v) is str else v for v in row]
            for row in found
        )

    typed = {"data_type": "float32"}
    assert rows(manual.split("```sql")[1].split("```")[0]) == [["a", [3], typed], ["b", [4], typed]]
    assert rows(
        "SELECT path, kind, format, dtype, dims, author FROM nodes WHERE modified IS NOT NULL"
    ) == [
        ["a", "array", 3, None, ["\ufffd"], "admin"],
        ["b", "array", 2, "int16", ["x"], "admin"],
        ["c", "group", 2, None, None, "admin"],
    ]
