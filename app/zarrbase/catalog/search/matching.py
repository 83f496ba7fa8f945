"""What a search, a count or facets are about: a parsed query, and where it looks."""

from dataclasses import dataclass

from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.search.paths import Roots
from zarrbase.query import datasets, parser
from zarrbase.query.tree import Query


@dataclass(frozen=True, slots=True)
class Matching:
    query: Query
    roots: Roots

    @staticmethod
    def of(rights: Rights, text: str, under: str, of_datasets: bool = False) -> Matching:
        """Raises QueryError or AccessError."""
        query = parser.parse(text)
        return Matching(
            datasets.of_datasets(query) if of_datasets else query, Roots.of(rights, under)
        )

    @property
    def is_of_datasets(self) -> bool:
        return datasets.is_about_datasets(self.query)
