"""The index rows that say whether a node passes a schema, and how `@valid` is read from them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from zarrbase.query import terms
from zarrbase.query.fields import VALID, Field
from zarrbase.query.index_rows import IndexRow
from zarrbase.query.tree import And, Has, Inside, Is, IsDataset, Not, Or, Query, Within, joined

MARKS = Field("@schema")
_TERMS = {passes: f"{terms.BOOLEAN}{passes:d}" for passes in (False, True)}


def row_of(folder: str, passes: bool) -> IndexRow:
    """Return the row for a node that passes or fails the schema of a folder."""
    return MARKS.key, f"{terms.TEXT}{passes:d}{terms.shortened(folder, 100)}", "", None


def marked(folders: Iterable[str], results: list[bool]) -> Is:
    return Is(MARKS, tuple(row_of(folder, passes)[1] for folder in folders for passes in results))


def valid_is(values: Iterable[bool], schemas: Mapping[str, Query]) -> Query:
    """Return the query for the datasets whose `@valid` is among the values.

    `schemas` has the folder and the condition of each schema. A dataset to which none applies has
    no `@valid`.
    """

    def with_result(*results: bool) -> Query:
        folders: dict[Query, list[str]] = {}
        for folder, condition in schemas.items():
            folders.setdefault(condition, []).append(folder)
        options = [joined(And, [marked(own, [*results]), c]) for c, own in folders.items()]
        return joined(Or, options)

    wanted = sorted(set(values))
    if not (wanted and schemas):
        return Or(())
    others = [Not(with_result(False))] if wanted == [True] else []
    return joined(And, [with_result(*wanted), *others, IsDataset()])


def resolved(query: Query, schemas: Mapping[str, Query]) -> Query:
    """Replace each condition on `@valid` with one that the index can answer."""
    match query:
        case And(parts) | Or(parts):
            return joined(type(query), [resolved(part, schemas) for part in parts])
        case Not(part) | Has(part) | Inside(part):
            return replace(query, part=resolved(part, schemas))
        case Is(field, wanted) if field == VALID:
            return valid_is((value for value, term in _TERMS.items() if term in wanted), schemas)
        case Within(field, span) if field == VALID:
            inside = (value for value, term in _TERMS.items() if span.low <= term < span.high)
            return valid_is(inside, schemas)
    return query
