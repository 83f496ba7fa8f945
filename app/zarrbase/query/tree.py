"""Defines the tree of a parsed query. Its values are already encoded as terms."""

from collections.abc import Iterator
from dataclasses import dataclass

from zarrbase.query.fields import Field


@dataclass(frozen=True, slots=True)
class Span:
    """The range of terms from `low` up to, but not including, `high`."""

    low: str
    high: str

    def __and__(self, other: Span) -> Span:
        return Span(max(self.low, other.low), min(self.high, other.high))


EVERY_TERM = Span("a", "~")


@dataclass(frozen=True, slots=True)
class Is:
    """Matches a node if any value of the field is one of `terms`."""

    field: Field
    terms: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Within:
    """Matches a node if any value of the field is in `span` and fits the pattern `like`, if set."""

    field: Field
    span: Span
    like: str | None = None


@dataclass(frozen=True, slots=True)
class Meets:
    """Matches a node if an extent in the field meets the range from the term `low` to `high`."""

    field: Field
    low: str
    high: str


@dataclass(frozen=True, slots=True)
class Has:
    """Matches a node if some node below it matches `part`, or `with_self` if it does itself."""

    part: Query
    with_self: bool = False


@dataclass(frozen=True, slots=True)
class Inside:
    """Matches a node if some node above it, which the caller may read, matches `part`."""

    part: Query


@dataclass(frozen=True, slots=True)
class IsDataset:
    """Matches the root of a dataset."""


@dataclass(frozen=True, slots=True)
class Not:
    part: Query


@dataclass(frozen=True, slots=True)
class And:
    """Matches a node if all the parts do. With no parts, it matches every node."""

    parts: tuple[Query, ...]


@dataclass(frozen=True, slots=True)
class Or:
    """Matches a node if any part does. With no parts, it matches nothing."""

    parts: tuple[Query, ...]


type Leaf = Is | Within | Meets
type Query = Leaf | Has | Inside | IsDataset | Not | And | Or


def joined(kind: type[And] | type[Or], parts: list[Query]) -> Query:
    flat = [inner for part in parts for inner in (part.parts if type(part) is kind else [part])]
    return flat[0] if len(flat) == 1 else kind(tuple(dict.fromkeys(flat)))


def size_of(query: Query) -> tuple[int, int]:
    """Return the number of conditions in a query, and how deeply they nest."""
    if not (sizes := list(map(size_of, parts_of(query)))):
        return (0, 1) if isinstance(query, And | Or) else (1, 0)
    own = 2 if isinstance(query, Has | Inside) else 1  # Their SQL nests more.
    return sum(count for count, _ in sizes), own + max(depth for _, depth in sizes)


def parts_of(query: Query) -> tuple[Query, ...]:
    if isinstance(query, Not | Has | Inside):
        return (query.part,)
    return query.parts if isinstance(query, And | Or) else ()


def fields_in(query: Query) -> Iterator[Field]:
    """Yield the field of each condition."""
    if isinstance(query, Is | Within | Meets):
        yield query.field
    for part in parts_of(query):
        yield from fields_in(part)
