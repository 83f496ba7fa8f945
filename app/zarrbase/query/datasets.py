"""Says which nodes are datasets, and turns a query about datasets into one about nodes.

docs/datasets.md states the rule. It needs two kinds of index rows, which each write keeps: `ROOT`
for a node whose attributes decide, and `MEMBER_OF` for an array that names its dimensions.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from zarrbase import conventions
from zarrbase.formats import keys
from zarrbase.query import terms
from zarrbase.query.fields import MEMBER_OF, ROOT, VALID
from zarrbase.query.index_rows import IndexRow
from zarrbase.query.tree import And, Has, Inside, Is, IsDataset, Not, Or, Query, Within

ATTRIBUTE = "zarrbase_dataset"
ALWAYS, BY_CONVENTION, NEVER = (terms.TEXT + word for word in ("always", "convention", "never"))


def of_datasets(query: Query) -> Query:
    """Return the query for the datasets in which some node meets each condition."""
    test = lifted(query)
    return And((IsDataset(), *(test.parts if isinstance(test, And) else [test])))


def root_rows(kind: str | None, attributes: Mapping[str, Any]) -> list[IndexRow]:
    """Return the row that says what a node's attributes make of it, if they decide anything."""
    if type(chosen := attributes.get(ATTRIBUTE)) is bool:
        return [(ROOT.key, ALWAYS if chosen else NEVER, "", None)]
    for convention in conventions.installed() if kind == "group" and attributes else ():
        with suppress(Exception):  # A lab's own code must not stop a write.
            if convention.is_root(attributes):
                return [(ROOT.key, BY_CONVENTION, "", None)]
    return []


def member_rows(path: str, has_dimensions: bool) -> list[IndexRow]:
    """Return the row that makes an xarray group of an array's parent, if the array does that."""
    return [(MEMBER_OF.key, terms.TEXT + keys.parent_of(path), "", None)] * bool(
        path and has_dimensions
    )


def lifted(query: Query) -> Query:
    """Return the test of a root that lets any node at or below it meet each condition."""
    match query:
        case And(parts) | Or(parts):
            return type(query)(tuple(map(lifted, parts)))
        case Not(part):
            return Not(lifted(part))
        case Has() | Inside():
            return query
        case Is(field) | Within(field) if field == VALID:
            return query
        case _:
            return Has(query, with_self=True)
