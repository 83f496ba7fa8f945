"""Returns nodes for searching and browsing, as JSON text spliced from their node summaries."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.db.database import Among, Connection, Database, Row, as_list
from zarrbase.catalog.db.schema import node_summaries
from zarrbase.catalog.read import listings, scopes, stored_keys, trees
from zarrbase.catalog.read.listings import Child, Page
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.search import branch_index
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.search.pagination import Finder, Order
from zarrbase.catalog.search.statements import Statement
from zarrbase.catalog.write.search_index import NO_ATTRIBUTES
from zarrbase.errors import NoNodeError, QueryError
from zarrbase.formats import keys
from zarrbase.query import fields, parser, terms
from zarrbase.query.fields import Field
from zarrbase.values import jsontext
from zarrbase.values.typed import Attributes

_SUMMARIES = sa.select(*node_summaries.c["path", "attributes_key", "summary", "attributes"]).where(
    Among(node_summaries.c.path, sa.bindparam("paths"))
)


@dataclass(frozen=True, slots=True)
class Search:
    """Which page of a search is wanted. `attributes` names those to return, and None means all."""

    sort: str = ""
    attributes: list[str] | None = None
    limit: int = 100
    after: str | None = None


def search(database: Database, matching: Matching, asked: Search) -> Page[str]:
    """Return a page of the matching nodes. Raises QueryError."""
    order = Order.parse(asked.sort)
    position = order.rank_in(asked.after) if asked.after else None
    with database.search() as connection:
        ranks = Finder(connection, matching, order, position).find(asked.limit + 1)
        paths = [path for _, path in ranks[: asked.limit]]
        shown = _describe(Tree(connection), paths, asked.attributes)
        if found := indexed_fields(asked.attributes or ()):
            values = _values(connection, matching, paths[: len(shown)], found)
            shown = [
                item and f'{item[:-1]},"fields":{own}}}'
                for item, own in zip(shown, values, strict=True)
            ]
    after = order.cursor(ranks[len(shown) - 1]) if len(ranks) > len(shown) else None
    return Page([item for item in shown if item], after)


def indexed_fields(names: Iterable[str]) -> dict[str, Field]:
    """Return those of the named fields whose values only the index has."""
    found = {}
    for name in (name for name in names if name.startswith("@")):
        with suppress(QueryError):  # It may be the name of an attribute.
            field = parser.parse_field(name)
            if field.key in ("@size", "@nbytes", "@valid") or fields.is_derived(field.key):
                found[name] = field
    return found


def member_values(
    database: Database, matching: Matching, paths: list[str], name: str
) -> list[list[Any]]:
    """Return the distinct values that a field has in the nodes of each dataset."""
    with database.search() as connection:
        found = _values(connection, matching, paths, {name: parser.parse_field(name)})
    return [[item["value"] for item in json.loads(own)[name]] for own in found]


def _values(
    connection: Connection, matching: Matching, paths: list[str], wanted: dict[str, Field]
) -> list[str]:
    """Return the JSON of the fields' distinct values, in each node or in all of each dataset."""
    limits.check("the list of fields", len(wanted), limits.QUERY_CONDITIONS, "fields")
    found = {path: {name: list[object]() for name in wanted} for path in paths}
    for name, field in wanted.items():
        for value in (False, True) if field == fields.VALID else ():
            for path in Statement(connection, matching.roots).matching(
                matching.valid_is(value), paths
            ):
                found[path][name].append({"value": value, "type": "boolean"})
        sql = Statement(connection, matching.roots)
        nodes = f"SELECT r.value AS path FROM {sql.listed(paths, 'r')}"
        source = sql.rows_in(nodes, field, matching.is_of_datasets)
        rows = sql.rows(
            f"SELECT m.root, l.term, min(l.whole) {source} AND l.term < '{terms.OBJECT}' "
            "GROUP BY 1, 2 ORDER BY 2"
        )
        for path, term, whole in rows:
            if len(own := found[path][name]) < limits.SEARCHED_TEXTS:
                own.append(
                    {"value": terms.value_of(term, whole), "type": terms.KIND_NAMES[term[0]]}
                )
    return list(map(json.dumps, found.values()))


def describe(database: Database, scope: Scope, path: str, attributes: list[str] | None) -> str:
    """Return the JSON for one node, or for a plain folder. Raises NoNodeError."""
    roots = scope.user.rights.roots(path := keys.clean_path(path))
    with database.read() as connection:
        tree = trees.of(connection, scopes.branch_of(connection, scope, path))
        [node] = _describe(tree, [path], attributes) if roots == [path] else [None]
        if not node and path and all(listings.is_empty(tree, root) for root in roots):
            raise NoNodeError(f"there is no array, group or folder at {path!r}")
    return node or _folder(path)


def list_nodes(database: Database, scope: Scope, path: str, after: str, limit: int) -> Page[str]:
    """The nodes and other folders directly in `path`, without attributes."""
    page = listings.list_children(database, scope, path, after, limit)
    return nodes_among(database, scope, keys.clean_path(path), page, [])


def nodes_among(
    database: Database, scope: Scope, parent: str, page: Page[Child], attributes: list[str]
) -> Page[str]:
    """Describe the folders among some children of `parent`, with the named attributes."""
    paths = [keys.join(parent, child.name) for child in page.items if child.type == "folder"]
    rights = scope.user.rights
    shown = paths if rights.can(READ, parent) else [p for p in paths if rights.can(READ, p)]
    with database.read() as connection:
        found = summaries(trees.of(connection, scopes.branch_of(connection, scope, parent)), shown)
        items = {
            path: _item(path, summary, _attributes(connection, key, copy, attributes))
            for path, (key, summary, copy) in found.items()
        }
    return Page([items.get(path) or _folder(path) for path in paths], page.next)


def summaries(tree: Tree, paths: Sequence[str]) -> dict[str, Row]:
    """Return the attributes' key, the summary and the attributes of each path that is a node."""
    if tree.branch is not None:
        return {row[0]: row[2:] for row, _ in branch_index.rows_of(tree, paths)}
    rows = tree.connection.rows(_SUMMARIES, paths=as_list(paths)) if paths else []
    return {row[0]: row[1:] for row in rows}


def _describe(tree: Tree, paths: Sequence[str], attributes: list[str] | None) -> list[str | None]:
    """Return the JSON for each path, or None if it is not a node. Stops when the page is full."""
    found, connection = summaries(tree, paths), tree.connection
    names = None if attributes is None else _names(attributes)
    items: list[str | None] = []
    length = 0
    for path in paths:
        if length > listings.PAGE_BYTES:
            break
        if path in found:
            key, summary, copy = found[path]
            items.append(item := _item(path, summary, _attributes(connection, key, copy, names)))
            length += len(item)
        else:
            items.append(None)
    return items


def _names(attributes: list[str]) -> list[str]:
    """Return the attribute names to fetch. Each input is a name, or a field within an attribute."""
    names = list(attributes)
    for text in attributes:
        with suppress(QueryError):
            names += parser.parse_field(text).names[:1]
    return names


def _attributes(connection: Connection, key: str, copy: str | None, names: list[str] | None) -> str:
    if names == []:
        return NO_ATTRIBUTES
    if names is None and copy is not None:
        return copy
    if copy is not None:
        found = Attributes(*json.loads(f"{{{copy}}}").values())
    elif (row := stored_keys.find(Tree(connection), [key]).get(key)) and row.is_document:
        found = row.document(Tree(connection)).attributes
    else:
        return NO_ATTRIBUTES
    chosen = found if names is None else found.only(names)
    members = jsontext.dumps({"attributes": chosen.plain, "types": chosen.types})[1:-1]
    return jsontext.strict(members)


def _item(path: str, summary: str, attributes: str) -> str:
    return f'{{"path":{json.dumps(path)},{summary},{attributes}}}'


def _folder(path: str) -> str:
    return _item(path, '"kind":"folder"', NO_ATTRIBUTES)
