import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pytest
import sqlalchemy as sa

from zarrbase import AccessError, ConflictError
from zarrbase.blobs.packer import Location
from zarrbase.catalog.auth import authentication
from zarrbase.catalog.db import schema
from zarrbase.catalog.read import listings, stored_keys, trees
from zarrbase.catalog.write import metadata, writer
from zarrbase.catalog.write.changes import Change

pytestmark = pytest.mark.databases("sqlite", "postgres")


def put(catalog, origin, *keys, size=1):
    changes = [Change(key, Location("blob", 0, size, size)) for key in keys]
    return writer.publish(catalog.database, origin, changes).revision


def rows(catalog, *columns):
    with catalog.database.engine.connect() as connection:
        return [tuple(row) for row in connection.execute(sa.select(*columns).order_by(*columns))]


def test_replaced_and_deleted_rows_are_kept_with_their_revisions(catalog, origin):
    first = put(catalog, replace(origin, message="why"), "a/x", "a/y", size=1)
    second = put(catalog, origin, "a/x", size=2)
    third = writer.delete_folder(catalog.database, origin, "a")
    past, revisions = schema.past_entries.c, schema.revisions.c
    assert rows(catalog, past.key, past.revision, past.replaced_by, past.size) == [
        ("a/x", first, second, 1),
        ("a/x", second, third, 2),
        ("a/y", first, third, 1),
    ]
    assert rows(catalog, revisions.id, revisions.author_id, revisions.message)[0] == (
        first,
        origin.author.id,
        "why",
    )
    assert rows(catalog, revisions.time, revisions.id) == sorted(
        rows(catalog, revisions.time, revisions.id), key=lambda row: row[1]
    )


def test_concurrent_writers_leave_one_unbroken_history_for_each_key(catalog, origin):
    keys = [f"{a}/{b}/{c}" for a in "pq" for b in "rs" for c in range(12)]

    def work(seed):
        chance = random.Random(seed)
        for _ in range(40):
            if chance.random() < 0.15:
                writer.delete_folder(catalog.database, origin, chance.choice(["", "p", "q/r"]))
            else:
                put(catalog, origin, *chance.sample(keys, chance.choice([1, 5, 40])))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    past, live = schema.past_entries.c, schema.entries.c
    spans = rows(catalog, past.key, past.revision, past.replaced_by)
    spans += [(*row, 1 << 62) for row in rows(catalog, live.key, live.revision)]
    assert all(start < end for _, start, end in spans)
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(sorted(spans)))
    assert len(rows(catalog, schema.revisions.c.id)) == 8 * 40


def test_racing_copies_of_one_write_make_one_revision(catalog, origin):
    once = replace(origin, idempotency_key="k")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: put(catalog, once, "a"), range(16)))) == 1
    assert rows(catalog, schema.past_entries.c.key) == []


def test_a_token_that_has_just_gone_publishes_nothing(catalog, origin):
    authentication.authenticate_writer(catalog.database, "secret")
    with catalog.database.setup() as connection:
        connection.execute(schema.tokens.delete())
    with pytest.raises(AccessError):
        put(
            catalog,
            replace(origin, author=authentication.authenticate_writer(catalog.database, "secret")),
            "a",
        )
    assert rows(catalog, schema.entries.c.key) == []


def test_a_long_write_holds_up_only_its_own_folder(catalog, origin, database):
    if database == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    with ThreadPoolExecutor(2) as pool, catalog.database.write(["slow"]) as connection:
        connection.value(sa.select(1))
        inside, outside = (pool.submit(put, catalog, origin, key) for key in ("slow/k", "other/k"))
        assert outside.result(20)
        assert not inside.done()
    assert inside.result() > outside.result()


def test_listing_a_folder_reads_its_children_and_not_their_descendants(catalog, origin, database):
    put(catalog, origin, *(f"top/{child}/c/{n}" for child in "abc" for n in range(5000)))
    parameters = {"low": "top/", "high": "top0", "prefix_length": 4, "limit": 100}
    compiled = catalog.database.compile(listings._first_keys(trees.PRESENT))
    with catalog.database.read() as connection:
        driver, parameters = connection.driver, compiled.constants | parameters
        if database == "sqlite":
            steps = []
            driver.set_progress_handler(lambda: steps.append(1), 1)
            driver.execute(compiled.sql, parameters).fetchall()
            driver.set_progress_handler(None, 1)
            assert len(steps) < 1000
        else:
            explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {compiled.sql}"
            assert (
                driver.execute(explain, parameters).fetchone()[0][0]["Plan"]["Shared Hit Blocks"]
                < 30
            )
    assert [
        c.name for c in listings.list_children(catalog.database, origin.scope, "top", "", 9).items
    ] == [*"abc"]


def test_a_refused_write_leaves_its_connection_usable(catalog, origin, store_documents):
    def refuse(_):
        raise ConflictError("no")

    group = {"zarr_format": 3, "node_type": "group"}
    store_documents({"a/zarr.json": group})
    with pytest.raises(ConflictError) as kept:
        metadata.change_attributes(catalog.database, origin, metadata.NodeRef("a"), None, refuse)
    store_documents({"b/zarr.json": group})
    assert str(kept.value) == "no"


@pytest.mark.parametrize("database", ["postgres"])
def test_a_transactions_keys_are_probed_even_if_the_plan_was_made_for_none(catalog):
    compiled = catalog.database.compile(stored_keys.select(trees.MAIN.pending))
    given = compiled.constants | {"transaction": "t", "as_of": 0, "keys": '["a"]'}
    with catalog.database.read() as connection:
        plan = "\n".join(
            line for (line,) in connection.driver.execute(f"EXPLAIN {compiled.sql}", given)
        )
    probes = re.findall(r"Index Cond: .*transaction_id.*", plan)
    assert probes
    assert all("key = " in probe and "ANY" not in probe for probe in probes), plan
