"""Defines the tree of a parsed query. Its values are already encoded as terms."""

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


type Query = Is | Within | Not | And | Or


def joined(kind: type[And] | type[Or], parts: list[Query]) -> Query:
    flat = [inner for part in parts for inner in (part.parts if type(part) is kind else [part])]
    return flat[0] if len(flat) == 1 else kind(tuple(dict.fromkeys(flat)))


def size_of(query: Query) -> tuple[int, int]:
    """Return the number of conditions in a query, and how deeply they nest."""
    if isinstance(query, Is | Within):
        return 1, 0
    sizes = [size_of(part) for part in ([query.part] if isinstance(query, Not) else query.parts)]
    return sum(count for count, _ in sizes), 1 + max((depth for _, depth in sizes), default=0)
