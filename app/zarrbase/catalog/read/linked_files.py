"""Looks up linked files, reads values from them, and says what a folder links to."""

from collections.abc import Collection, Sequence
from dataclasses import fields

import sqlalchemy as sa

from zarrbase.blobs.linked_files import LinkedFile
from zarrbase.blobs.reader import Part
from zarrbase.catalog.db.database import Among, Database, as_list, bounds_of
from zarrbase.catalog.db.schema import is_linked, linked_files
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import trees
from zarrbase.catalog.read.scopes import Scope, open_tree
from zarrbase.catalog.read.trees import Sources
from zarrbase.formats import keys, locations
from zarrbase.formats.wire.reports import Linked

COLUMNS = [linked_files.c[field.name] for field in fields(LinkedFile)]
_BY_ID = sa.select(*COLUMNS).where(Among(linked_files.c.id, sa.bindparam("ids")))


def _by_file(sources: Sources) -> sa.ClauseElement:
    row = trees.rows_of(sources, ["blob", "size"], lambda t: trees.is_inside(t) & is_linked(t))
    file = linked_files.c
    totals = sa.select(file.location, sa.func.count(), sa.func.sum(row.c.size))
    return totals.join_from(row, linked_files, file.id == row.c.blob).group_by(file.location)


def find(database: Database, ids: Collection[str]) -> dict[str, LinkedFile]:
    with database.read() as connection:
        return {row[0]: LinkedFile(*row) for row in connection.rows(_BY_ID, ids=as_list(ids))}


def read(catalog: Catalog, parts: Sequence[Part]) -> list[memoryview]:
    """Return the bytes of parts that lie in linked files. Raises CorruptionError."""
    files = find(catalog.database, {part.location.blob for part in parts})
    return catalog.linked_files.read(files, parts)


def summarize(catalog: Catalog, scope: Scope, path: str) -> list[Linked]:
    """Say how much of a folder is linked, with one item for each link root that it uses."""
    scope.user.rights.require_member("the locations of linked files")
    found: dict[str | None, Linked] = {}
    for folder in scope.user.rights.roots(keys.clean_path(path)):
        with open_tree(catalog.database, scope, folder) as tree:
            for location, count, size in tree.run(_by_file, **bounds_of(folder)):
                root = catalog.linked_files.roots.root_of(location)
                was = found.get(root) or Linked(location, 0, 0, 0)
                source = locations.common_folder(was.source, location)
                found[root] = Linked(source, was.files + 1, was.keys + count, was.bytes + int(size))
    return sorted(found.values(), key=lambda item: item.source)
