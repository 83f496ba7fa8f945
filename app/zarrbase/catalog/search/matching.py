"""What a search, a count or facets are about: a parsed query, and where it looks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from zarrbase import limits
from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.index.paths import Roots
from zarrbase.catalog.rules import registry
from zarrbase.formats import keys
from zarrbase.query import datasets, fields, parser, schema_marks
from zarrbase.query.tree import And, Query, fields_in, joined, size_of


@dataclass(frozen=True, slots=True)
class Matching:
    """`schemas` gives the folder and the condition of each schema that may apply."""

    query: Query
    roots: Roots
    is_of_datasets: bool
    schemas: Callable[[], Mapping[str, Query]]

    @staticmethod
    def of(
        database: Database, rights: Rights, text: str, under: str, of_datasets: bool = False
    ) -> Matching:
        """Raises QueryError or AccessError."""

        @cache
        def schemas() -> dict[str, Query]:
            found = registry.current(database).schemas_around(keys.clean_path(under))
            return {one.path: one.condition for one in found if rights.sees(one.path)}

        query, roots = parser.parse(text), Roots.of(rights, under)
        query = datasets.of_datasets(query) if of_datasets else query
        if fields.VALID in fields_in(query):
            query = schema_marks.resolved(query, schemas())
            nesting = "the nesting of the query, with the queries of the schemas,"
            limits.check(nesting, size_of(query)[1], limits.QUERY_DEPTH, "levels")
        return Matching(query, roots, of_datasets, schemas)

    def valid_is(self, value: bool) -> Query:
        return schema_marks.valid_is([value], self.schemas())

    def narrowed(self, condition: Query) -> Matching:
        return replace(self, query=joined(And, [self.query, condition]))
