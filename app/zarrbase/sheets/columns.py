"""Finds the attribute that each column names, and its type on the other nodes."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

from zarrbase.errors import InvalidError, QueryError
from zarrbase.query import fields, parser
from zarrbase.query.fields import Field
from zarrbase.schemas.properties import Names, Property
from zarrbase.sheets import cells, nesting
from zarrbase.sheets.cells import Cells
from zarrbase.sheets.styles import Style
from zarrbase.sheets.table import OUTLINE, Options, Table, folded
from zarrbase.values import text_input
from zarrbase.values.typed import Attributes

# The dots in `pH 7.4` and `Temp. (K)` do not nest.
_NESTING_DOT = re.compile(r"(?<=\S)\.(?=[^\W\d])")


@dataclass(frozen=True, slots=True)
class Subject:
    """A node that a row has found. `summary` has its structure, as a search result does."""

    attributes: Attributes
    declared: Mapping[Names, Property]
    summary: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Column:
    """`type` is the one that an option has given the column, if any."""

    place: int
    field: Field
    type: str
    cells: Cells
    subjects: Collection[Subject]

    @cached_property
    def label(self) -> str:
        """The attribute's name, or for a part of one its field."""
        if nesting.is_top(self.field):
            return self.field.names[0]
        steps = zip(self.field.names, self.field.positions, strict=True)
        return ".".join(fields.key_of("", n) + "".join(f"[{i}]" for i in at) for n, at in steps)

    @property
    def is_new(self) -> bool:
        return not any(self.field.names[0] in subject.attributes.plain for subject in self.subjects)

    @cached_property
    def usual_type(self) -> str:
        """The type of the attribute on the nodes that have it, if they agree."""
        found = set()
        for subject in self.subjects:
            try:
                found.add(
                    (old := nesting.get(subject.attributes, self.field)) and cells.type_of(old)
                )
            except InvalidError:
                continue
        found -= {None, "", cells.NUMBER if "float" in found else ""}
        return str(found.pop()) if len(found) == 1 else ""


def columns_of(
    table: Table, places: list[int], options: Options, subjects: Collection[Subject]
) -> list[Column]:
    """Raises InvalidError."""
    types, found = _types(table, options), dict[Field, Column]()
    spelled = (row[place] for _, row in table.rows for place in places if place not in types)
    whole = Style(spelled, options, table.delimiter, None)
    # A header such as PATH,OWNER or Path,Owner has had its letter case changed as a whole.
    is_recased = options.key.islower() and all(
        name[:1].isupper() for name in table.columns if name[:1].isalpha()
    )
    for place in places:
        own = [row[place] for _, row in table.rows]
        style = Style(own, options, table.delimiter, whole)
        named = _known(table.columns[place], table.columns, subjects, is_recased)
        converter = Cells(own, style, table.delimiter is not None)
        if named in found:
            both = " and ".join(repr(table.columns[n]) for n in (found[named].place, place))
            raise InvalidError(f"the columns {both} name one attribute; keep one")
        found[named] = Column(place, named, types.get(place, ""), converter, subjects)
    return list(found.values())


def field_of(header: str) -> Field:
    """Parse a header as a query's field if it is one, and otherwise as names with dots between."""
    try:
        return parser.parse_field(header)
    except QueryError:
        return _field(_NESTING_DOT.split(header))


def _field(names: Iterable[str]) -> Field:
    names = tuple(names)
    return Field(reduce(fields.key_of, names, ""), None, names, ((),) * len(names))


def _types(table: Table, options: Options) -> dict[int, str]:
    found = {}
    for name, type_text in options.types.items():
        alike = [n for n, header in enumerate(table.columns) if folded(header) == folded(name)]
        if not alike:
            raise InvalidError(f"a type is given for {name!r}, but there is no such column")
        place = next((n for n in alike if table.columns[n] == name), alike[0])
        found[place] = text_input.canonical_name(type_text)
    return found


def _known(
    header: str, headers: list[str], subjects: Collection[Subject], is_recased: bool
) -> Field:
    """Return a header's field, spelled as the nodes or their schemas spell it."""
    if any(header in subject.attributes.plain for subject in subjects):
        return _field([header])
    # This is how `to_pandas` names an attribute that one of its own columns would hide.
    if (bare := header.removeprefix("attrs.")) != header and bare in OUTLINE:
        return _field([bare])
    given = field_of(header)
    if "`" in header:
        return given
    declared = {
        names for own in {id(s.declared): s.declared for s in subjects}.values() for names in own
    }
    names: Names = ()
    level: list[Any] = [subject.attributes.plain for subject in subjects]
    for name in given.names:
        known = {own[-1] for own in declared if own[:-1] == names}.union(*level)
        alike = sorted(other for other in known if folded(other) == folded(name))
        if alike and name not in known and ".".join((*names, alike[0])) not in headers:
            # T and t are seldom the same quantity.
            if len(alike) > 1 or len(name) == 1:
                raise InvalidError(
                    f"the column {header!r} may mean the attribute {' or '.join(alike)}; spell it "
                    f"exactly, or write `{name}` with the backticks for a new one"
                )
            name = alike[0]
        elif is_recased and not alike and len(name) > 2:
            name = name.lower()
        names = (*names, name)
        level = [inner for own in level if isinstance(inner := own.get(name), dict)]
    return replace(_field(names), place=given.place, positions=given.positions)
