"""Search reads in proportion to its answer: steps are counted in SQLite, and pages in Postgres."""

import pytest
import sqlalchemy as sa

from tests.conftest import EVERYTHING
from zarrbase.catalog.db import schema
from zarrbase.catalog.search import results, statements
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.write import metadata
from zarrbase.values.typed import Attributes

pytestmark = pytest.mark.databases("sqlite", "postgres")

SEARCHES = [
    {"query": "n = 7"},
    {"query": "n = 7 and common = 1"},
    {"query": "common = 1 and n = 7"},
    {"query": "n >= 900 and n < 910"},
    {"query": "text('shared w7') or n in (8, 9)"},
    {"query": "common = 1", "limit": 10},
    {"query": "common = 1", "sort": "-n", "limit": 10},
    {"query": "n > 500", "sort": "n", "limit": 10},
    {"query": "not n = 3", "under": "g1"},
    {"query": "@name like 'x00077%'"},
    {"query": "n between 900 and 910"},
    {"query": "has(n = 7 and common = 1)"},
    {"query": "inside(run = 3) and common = 1"},
    {"query": "run = 3 and common = 1", "datasets": True},
    {"query": "common = 1 and n between 900 and 910", "datasets": True},
    {"query": "common = 1", "datasets": True, "limit": 10, "under": "g1"},
    {"query": "common = 1", "datasets": True, "sort": "-n", "limit": 3},
]


def groups(numbers):
    return {
        f"g{n // 20}/x{n:05}/zarr.json": {
            "node_type": "group",
            "attributes": {"n": n, "common": 1, "t": f"shared w{n}"},
        }
        for n in numbers
    } | {
        f"g{n // 20}/zarr.json": {
            "node_type": "group",
            "attributes": {"run": n // 20, "zarrbase_dataset": True},
        }
        for n in numbers
    }


@pytest.fixture
def cost(catalog, database, monkeypatch):
    work, rows = [], statements.Statement.rows

    def counted(statement, sql):
        driver = statement._connection.driver
        if database == "sqlite":
            driver.set_progress_handler(lambda: work.append(1), 1)
        else:
            explained = driver.execute(
                f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}", statement._parameters
            )
            plan = explained.fetchone()[0][0]["Plan"]
            work.append(plan["Shared Hit Blocks"] + plan["Shared Read Blocks"])
        return rows(statement, sql)

    def measure(asked):
        work.clear()
        matching = Matching.of(
            catalog.database,
            EVERYTHING,
            asked["query"],
            asked.get("under", ""),
            "datasets" in asked,
        )
        page = results.Search(asked.get("sort", ""), limit=asked.get("limit", 100))
        assert results.search(catalog.database, matching, page).items
        return sum(work)

    monkeypatch.setattr(statements.Statement, "rows", counted)
    return measure


@pytest.mark.sampled(1)
def test_ten_times_the_nodes_do_not_double_the_work(store_documents, cost):
    store_documents(groups(range(1500)))
    before = list(map(cost, SEARCHES))
    store_documents(groups(range(1500, 15_000)))
    assert [
        asked for asked, small in zip(SEARCHES, before, strict=True) if cost(asked) > 2 * small
    ] == []


def test_only_changed_attributes_are_indexed_again(catalog, origin, store_documents):
    store_documents(groups([0]))
    with catalog.database.setup() as connection:
        connection.execute(schema.index_rows.update().values(whole="untouched"))
    node, new = metadata.NodeRef("g0/x00000"), Attributes.of({"n": 5})
    metadata.change_attributes(
        catalog.database, origin, node, None, lambda old: old.patched(new, [])
    )
    with catalog.database.setup() as connection:
        written = sa.select(schema.index_rows.c.field).where(
            schema.index_rows.c.whole.is_distinct_from("untouched")
        )
        assert set(connection.scalars(written)) == {"n", "@modified", "@author"}
