"""The cost of a change does not grow with its array. SQLite counts steps, and Postgres rows."""

import pytest

from zarrbase.blobs.packer import Location
from zarrbase.catalog.db.database import Connection
from zarrbase.catalog.merging import branch_merges
from zarrbase.catalog.versions import branches, diffs, feed
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.revisions import Origin

pytestmark = pytest.mark.databases("sqlite", "postgres")

_FETCHED = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname !~ '^pg_'"


@pytest.fixture
def work(database, monkeypatch):
    counts, run = [], Connection.run

    def counted(self, statement, **parameters):
        if database == "sqlite":
            self.driver.set_progress_handler(lambda: counts.append(1), 20)
            return run(self, statement, **parameters)
        before = self.driver.execute(_FETCHED)
        cursor = run(self, statement, **parameters)
        counts.append(max(self.driver.execute(_FETCHED).fetchone()[0] - before.fetchone()[0], 0))
        return cursor

    monkeypatch.setattr(Connection, "run", counted)
    return counts


def test_a_branch_its_diff_its_merge_and_the_feed_cost_what_the_change_does(catalog, origin, work):
    def write(path, numbers, value, branch=None):
        changes = [Change(f"{path}/c/{n}", Location("0", 0, 1, value)) for n in numbers]
        side = Origin(origin.author, branch=branch)
        return writer.publish(catalog.database, side, changes).revision

    costs, database = [], catalog.database
    for path, size in (("small", 50), ("large", 5000)):
        start = write(path, range(size), 1)
        work.clear()
        branches.start(database, origin, path, "fix", None)
        write(path, range(0, size, size // 10), 2, "fix")
        write(path, range(1, size, size // 10), 3)
        side = Origin(origin.author, branch="fix").scope
        assert len(diffs.compare(database, side, path, None)) == 10
        branch_merges.merge(catalog, origin, path, "fix", None, None)
        assert len(diffs.compare(database, origin.scope, path, str(start))) == 20
        assert len(feed.read(database, origin.scope, path, str(start)).changes) == 20
        costs.append(sum(work))
    assert 0 < costs[1] < 2 * costs[0]
