"""Keeps each process's copy of the schemas and quotas.

A revision's own statement checks that the copy is current, so a write needs no query for them.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, Database
from zarrbase.catalog.db.schema import catalog, folder_schemas, quotas
from zarrbase.formats import keys
from zarrbase.query import datasets, parser
from zarrbase.query.tree import Query

if TYPE_CHECKING:
    from zarrbase.schemas.validator import Validator

VERSION = sa.select(sa.func.coalesce(catalog.c.rules, 0))
_RENEW = catalog.update().values(rules=sa.bindparam("version"))
_later = folder_schemas.alias().c
_SCHEMAS = sa.select(*folder_schemas.c["path", "text", "query", "enforce"]).where(
    folder_schemas.c.text.is_not(None),
    ~sa.exists().where(
        _later.path == folder_schemas.c.path, _later.revision > folder_schemas.c.revision
    ),
)
_QUOTAS = sa.select(quotas.c.path).order_by(quotas.c.path)


@dataclass(frozen=True)
class Schema:
    """The JSON Schema `text`, for the datasets at or below `path` that match `query`."""

    path: str
    text: str
    query: str
    enforce: bool

    @property
    def validator(self) -> Validator:
        from zarrbase.schemas.validator import validator_of  # jsonschema is slow to import.

        return validator_of(self.text)

    @cached_property
    def condition(self) -> Query:
        """The query, as a test of a dataset's root."""
        return datasets.lifted(parser.parse(self.query))


@dataclass(frozen=True, slots=True)
class Rules:
    """The schemas by their folders, and the folders that have a quota, in order."""

    version: int
    schemas: Mapping[str, Schema]
    quotas: list[str]

    def schemas_over(self, path: str) -> list[Schema]:
        """Return the schemas of `path` and of the folders above it, the outermost first."""
        above = keys.lineage_of(path) if self.schemas else ()
        return [self.schemas[folder] for folder in above if folder in self.schemas]

    def schemas_around(self, path: str) -> list[Schema]:
        return [one for folder, one in sorted(self.schemas.items()) if keys.overlap(folder, path)]


_copies = WeakKeyDictionary[Database, Rules]()


def cached(database: Database) -> Rules:
    """Return the rules as this process last saw them."""
    return _copies.get(database) or current(database)


def current(database: Database) -> Rules:
    with database.read() as connection:
        # The version is read first, so a change during this call leaves a copy that counts as old.
        version = connection.value(VERSION)
        if (known := _copies.get(database)) is None or known.version != version:
            rows = connection.rows(_SCHEMAS)
            schemas = {row[0]: Schema(*row[:3], bool(row[3])) for row in rows}  # type: ignore[call-arg]
            limited = [path for (path,) in connection.rows(_QUOTAS)]
            known = _copies[database] = Rules(version, schemas, limited)
    return known


def note_change(connection: Connection) -> None:
    """Outdate every copy. The write must exclude the writers in the folder whose rules change."""
    connection.run(_RENEW, version=secrets.randbits(62) + 1)
