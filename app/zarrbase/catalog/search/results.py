"""Returns nodes for searching and browsing, as JSON text spliced from their node summaries."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.db.database import Among, Connection, Database, Row, as_list
from zarrbase.catalog.db.schema import node_summaries
from zarrbase.catalog.read import listings, scopes, stored_keys, trees
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.search import branch_index
from zarrbase.catalog.search.pagination import Finder, Order
from zarrbase.catalog.write.search_index import NO_ATTRIBUTES
from zarrbase.errors import NoNodeError, QueryError
from zarrbase.formats import keys
from zarrbase.query import parser
from zarrbase.values import jsontext
from zarrbase.values.typed import Attributes

_SUMMARIES = sa.select(*node_summaries.c["path", "attributes_key", "summary", "attributes"]).where(
    Among(node_summaries.c.path, sa.bindparam("paths"))
)


@dataclass(frozen=True, slots=True)
class Search:
    """A search request. `attributes` names the attributes to return, and None means all."""

    query: str = ""
    under: str = ""
    sort: str = ""
    attributes: list[str] | None = None
    limit: int = 100
    after: str | None = None


def search(database: Database, rights: Rights, asked: Search) -> Page[str]:
    """Return a page of the matching nodes. Raises QueryError."""
    query, order = parser.parse(asked.query), Order.parse(asked.sort)
    position = order.rank_in(asked.after) if asked.after else None
    roots = rights.roots(keys.clean_path(asked.under))
    with database.search() as connection:
        ranks = Finder(connection, query, roots, order, position).find(asked.limit + 1)
        shown = _describe(
            Tree(connection), [path for _, path in ranks[: asked.limit]], asked.attributes
        )
    after = order.cursor(ranks[len(shown) - 1]) if len(ranks) > len(shown) else None
    return Page([item for item in shown if item], after)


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
    parent = keys.clean_path(path)
    paths = [keys.join(parent, child.name) for child in page.items if child.type == "folder"]
    rights = scope.user.rights
    shown = paths if rights.can(READ, parent) else [p for p in paths if rights.can(READ, p)]
    with database.read() as connection:
        found = _summaries(trees.of(connection, scopes.branch_of(connection, scope, parent)), shown)
    items = [_item(p, found[p][1], NO_ATTRIBUTES) if p in found else _folder(p) for p in paths]
    return Page(items, page.next)


def _summaries(tree: Tree, paths: Sequence[str]) -> dict[str, Row]:
    """Return the attributes' key, the summary and the attributes of each path that is a node."""
    if tree.branch is not None:
        return {row[0]: row[2:] for row, _ in branch_index.rows_of(tree, paths)}
    rows = tree.connection.rows(_SUMMARIES, paths=as_list(paths)) if paths else []
    return {row[0]: row[1:] for row in rows}


def _describe(tree: Tree, paths: Sequence[str], attributes: list[str] | None) -> list[str | None]:
    """Return the JSON for each path, or None if it is not a node. Stops when the page is full."""
    found, connection = _summaries(tree, paths), tree.connection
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
