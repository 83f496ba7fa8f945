"""Says what is wrong with invalid datasets, and which schemas apply to a node."""

from collections.abc import Collection

from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.index.paths import Roots
from zarrbase.catalog.read import scopes, trees
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.rules import registry, validity
from zarrbase.catalog.rules.registry import Rules, Schema
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.search.pagination import Finder, Order
from zarrbase.errors import SchemaFinding
from zarrbase.formats import keys
from zarrbase.query.tree import And, IsDataset


def validate(
    database: Database, index: Database, scope: Scope, path: str, after: str, limit: int
) -> Page[SchemaFinding]:
    """Return the findings of the next `limit` invalid datasets, in the order of their paths.

    `index` is the database in which the scope's line is searched.
    """
    scope.user.rights.require_member("validation")
    rules, order = registry.current(database), Order.parse("")
    matching = Matching.of(database, scope.user.rights, "@valid = false", path)
    with index.search() as connection:
        ranks = Finder(connection, matching, order, order.rank_in(after) if after else None).find(
            limit + 1
        )
        paths = [path for _, path in ranks[:limit]]
        invalid = [
            (found, schema)
            for schema in rules.schemas_around(keys.common_folder(map(keys.prefix_of, paths)))
            for found in validity.failing(connection, matching.roots, schema, paths)
        ]
    with database.read() as connection:
        tree = trees.of(connection, scopes.branch_of(connection, scope, keys.clean_path(path)))
        found = validity.Validation(rules).findings(tree, sorted(invalid, key=lambda p: p[0]))
        return Page(list(found), order.cursor(ranks[limit - 1]) if len(ranks) > limit else None)


def of_dataset(
    database: Database, rights: Rights, path: str
) -> tuple[list[Schema], list[SchemaFinding]]:
    """Return the schemas that apply to a node of the main line, and what it fails of them."""
    rules = registry.current(database)
    if rights.is_guest or not rules.schemas_over(path):
        return [], []
    with database.read() as connection:
        if not [*validity.matching(connection, Roots.of(rights, path), IsDataset(), [path])]:
            return [], []
    schemas = schemas_of(database, rules, rights, [path]).get(path, [])
    with database.read() as connection:
        found = validity.Validation(rules).findings(
            trees.Tree(connection), [(path, s) for s in schemas]
        )
        return schemas, list(found)


def schemas_of(
    index: Database, rules: Rules, rights: Rights, paths: Collection[str]
) -> dict[str, list[Schema]]:
    """Return the schemas above each node whose queries it matches, the outermost first."""
    found: dict[str, list[Schema]] = {}
    for schema in rules.schemas_around(keys.common_folder(map(keys.prefix_of, paths))):
        inside = [path for path in paths if keys.is_within(path, schema.path)]
        if inside and schema.condition != And(()):
            with index.search() as connection:
                roots = Roots.of(rights, "")
                inside = list(validity.matching(connection, roots, schema.condition, inside))
        for path in inside:
            found.setdefault(path, []).append(schema)
    return found
