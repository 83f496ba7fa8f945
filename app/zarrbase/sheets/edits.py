"""Works out what the rows of a table change in the nodes that they have found."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from zarrbase.errors import InvalidError, InvalidValueError
from zarrbase.formats import csv_cells, labels
from zarrbase.formats.metadata import differences, rewrites
from zarrbase.query.result_fields import pick, pick_typed
from zarrbase.schemas.properties import Property
from zarrbase.sheets import cells, columns, nesting
from zarrbase.sheets.columns import Column, Subject
from zarrbase.sheets.table import Options, Row, Table, cleaned, folded
from zarrbase.values import times
from zarrbase.values.to_plain import Flat
from zarrbase.values.typed import Attributes

type Changes = list[dict[str, Any]]

_STRUCTURE = "kind", "dtype", "shape"  # A search writes these columns before the attributes.
_SHOWN_PROBLEMS = 20
_UNDECLARED = Property()
_REPEATING = str, int


class Editor:
    """`rows` has the rows that found each node. Faults are collected, and raised by `check`."""

    def __init__(
        self,
        table: Table,
        options: Options,
        rows: Mapping[str, list[Row]],
        subjects: Mapping[str, Subject],
    ) -> None:
        self._table, self._rows = table, rows
        self.notes: dict[int, str] = {}  # By column.
        self._problems: dict[tuple[int, int], str] = {}
        self._known: dict[object, Flat | None] = {}
        wanted = [n for n in range(len(table.columns)) if self._is_attribute(n, subjects)]
        self._columns = columns.columns_of(table, wanted, options, subjects.values())
        # A column such as `sample.mass` is applied after `sample`, if the table has both.
        steps = {nesting.steps_of(column.field): column.place for column in self._columns}
        self._depths = {
            place: len(own)
            for own, place in steps.items()
            if any(own[:n] in steps for n in range(1, len(own)))
        }
        self._columns.sort(key=lambda column: self._depths.get(column.place, 0))
        if new := [column.label for column in self._columns if column.is_new]:
            self.notes[-1] = f"New to these nodes: {labels.cut(', '.join(new), 500)}"
        self._modified = table.columns.index("@modified") if "@modified" in table.columns else None

    def edit(self, path: str, subject: Subject) -> tuple[Attributes, Changes]:
        """Return a node's new attributes, and the changes as the history lists them."""
        old, changes = subject.attributes, []
        new = Attributes(dict(old.plain), dict(old.types))
        for column in self._columns:
            if (found := self._cell(path, column)) is None:
                continue
            change = self._change_part if column.place in self._depths else self._change
            try:
                if sides := change(column, found[1], subject, new):
                    changes.append(differences.of_attribute(path, column.label, *sides))
            except InvalidError as error:
                if not _is_exported(found[1], old, self._table.columns[column.place]):
                    cause = str(error).replace("COLUMN", self._table.columns[column.place])
                    self._problems.setdefault((found[0], column.place), cause)
        if changes:
            self._check_age(path, subject)
        return new, changes

    def check(self) -> None:
        """Raise InvalidError, naming the cells, if any could not be used."""
        if found := sorted(self._problems.items()):
            lines = [
                f"\n  {self._table.place(*at)}: {cause}" for at, cause in found[:_SHOWN_PROBLEMS]
            ]
            more = f"\n  and {len(found) - len(lines):,} more" * (len(found) > len(lines))
            count = labels.counted(len(found), "cell")
            raise InvalidValueError(
                f"nothing was changed, because of {count}:{''.join(lines)}{more}"
            )

    def _is_attribute(self, place: int, subjects: Mapping[str, Subject]) -> bool:
        header, table = self._table.columns[place], self._table
        if place == table.key or header.startswith("@"):
            return False
        if not any(row[place] is not None for _, row in table.rows):
            return False
        if not header or folded(header) == "path":
            what = f"{header!r}" if header else f"{place + 1}, which has no name,"
            self.notes[place] = f"The column {what} was left out."
            return False
        if (name := folded(header)) not in _STRUCTURE or table.columns.index(header) < place:
            return True
        pairs = (
            (self._rows[path][0][1][place], s.summary.get(name)) for path, s in subjects.items()
        )
        same = [
            cells.text_of(cell) == cells.text_of(own) for cell, own in pairs if cell is not None
        ]
        return 2 * sum(same) < len(same)

    def _cell(self, path: str, column: Column) -> tuple[int, Any] | None:
        """Return the number of the row that has a value for a node's attribute, and that value."""
        first = None
        for number, row in self._rows[path]:
            if (cell := row[column.place]) is None:
                continue
            if first is None:
                first = number, cell
            elif cells.text_of(cell) != cells.text_of(first[1]):
                cause = f"row {first[0]} is about {path or '/'} too, and has another value"
                self._problems[number, column.place] = cause
        return first

    def _change(
        self, column: Column, cell: Any, subject: Subject, attributes: Attributes
    ) -> tuple[Flat | None, Flat] | None:
        """Put a cell's value in the attributes. Return the old and the new, if they differ."""
        old = nesting.get(attributes, column.field)
        declared = (
            _UNDECLARED
            if column.field.place
            else subject.declared.get(column.field.names, _UNDECLARED)
        )
        # Most columns have few distinct values.
        if type(cell) in _REPEATING and (
            old is None or (not old[1] and type(old[0]) in _REPEATING)
        ):
            case = column.place, id(declared), cell, old
            if case not in self._known:
                self._known[case] = self._new_value(column, cell, old, declared)
            new = self._known[case]
        else:
            new = self._new_value(column, cell, old, declared)
        if new is not None:
            nesting.put(attributes, column.field, new)
        return new and (old, new)

    def _change_part(
        self, column: Column, cell: Any, subject: Subject, attributes: Attributes
    ) -> tuple[Flat | None, Flat] | None:
        """As `_change`, for a part of what another column has set. Neither undoes the other."""
        old = subject.attributes
        alone = self._change(column, cell, subject, Attributes(dict(old.plain), dict(old.types)))
        sides = alone and self._change(column, cell, subject, attributes)
        if alone and sides and sides[0] and not (alone[0] and _is_same(alone[0], sides[0])):
            raise InvalidValueError("the column that holds this part gives it another value")
        return sides

    def _new_value(
        self, column: Column, cell: Any, old: Flat | None, declared: Property
    ) -> Flat | None:
        """Return a cell's value, or None if that is no change."""
        present = cells.type_of(old) if old else ""
        wanted = column.type or _type_for(declared, old, present or column.usual_type)
        new = column.cells.value(cell, wanted)
        if wanted == "string" and not column.type:
            new = _as_expected(column, cell, new[0], old, declared), None
        is_retyped = bool(present) and wanted != present
        if old and (
            _is_same(old, new) or (not is_retyped and self._is_resaved(column, cell, old, new))
        ):
            return None
        return new

    def _is_resaved(self, column: Column, cell: Any, old: Flat, new: Flat) -> bool:
        """Whether a cell is only the old value after a trip through CSV or a spreadsheet."""
        was, now = old[0], new[0]
        # A number would have been read as the old value, unless it was taken for 1,234 or is NaN.
        is_simple = type(was) is float and was == was and str(cell)[-4:-3] != "."
        if not is_simple and type(cell) is str and cell in _as_read(cells.printed(old)):
            return True
        if column.type:
            return False
        if type(was) is int and type(now) in (int, float) and 10**15 <= abs(was) < 10**300:
            return abs(now) < 10**300 and (
                float(f"{was:.15g}") == float(now) or (type(now) is float and now == float(was))
            )
        if type(was) is not type(now):
            return False
        if type(was) is float:
            return bool(float(f"{was:.15g}") == now)
        if type(was) is not str:
            return False
        if (instant := times.instant(was)) is not None:
            return times.instant(now) == instant
        if _is_same_number(was, now) or (was.lower() in ("true", "false") and was.upper() == now):
            header = self._table.columns[column.place]
            self.notes.setdefault(
                column.place,
                f"Text such as {was!r} in the column {header} was kept, since a spreadsheet "
                f"program turns it into {now}. To change it, give --type {header}=string.",
            )
            return True
        return False

    def _check_age(self, path: str, subject: Subject) -> None:
        for number, row in self._rows[path] if self._modified is not None else ():
            place, now = self._modified or 0, subject.summary.get("modified")
            seen = row[place] is not None and times.instant(cells.text_of(row[place]))
            if seen and now and (times.instant(now) or 0) > seen + _precision(seen):
                self._problems[number, place] = (
                    f"{subject.summary.get('author')} has changed {path or '/'} since the table "
                    "was made, and this row may undo that; search again, or empty this cell"
                )


def _type_for(declared: Property, old: Flat | None, present: str) -> str:
    """Choose between the schema's type and the one that is there, which may be more exact."""
    if declared.data_type or not (wanted := declared.type_text):
        return declared.data_type or present
    kinds = {"float": (int, float), "int": (int,), "string": (str,), "json": (list, dict)}
    fits = old and old[1] and type(old[0]) in kinds.get(wanted, (bool,))
    return present if fits else wanted


def _as_expected(column: Column, cell: Any, text: str, old: Flat | None, declared: Property) -> str:
    """Return text as the schema or the old value spell it: an allowed value, or an ISO date."""
    if declared.allowed and text not in declared.allowed:
        alike = [
            v for v in declared.allowed if isinstance(v, str) and v.casefold() == text.casefold()
        ]
        return alike[0] if len(alike) == 1 else text
    was_date = old and isinstance(old[0], str) and times.instant(old[0]) is not None
    if (was_date or declared.format in ("date", "date-time")) and times.instant(text) is None:
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            raise InvalidValueError(f"{text} looks like Excel's count of days; format it as a date")
        text = column.cells.date(cell) or text
    # pandas and Excel keep a date as its midnight.
    is_day = declared.format == "date" or (
        not declared.format and was_date and old and len(old[0]) == 10
    )
    return text.removesuffix("T00:00:00") if is_day and text != (old and old[0]) else text


def _is_same(old: Flat, new: Flat) -> bool:
    return old[1] == new[1] and rewrites.is_same(old[0], new[0], new[1])


def _is_same_number(was: str, now: str) -> bool:
    """Whether `now` is how a spreadsheet program shows the text `was` as a number."""
    try:
        return was != now and float(was) == float(now) and len(now) < len(was)
    except ValueError:
        return False


def _precision(instant: int) -> int:
    """Return how much an instant may have lost, since Excel keeps only milliseconds."""
    return 0 if instant % (step := times.SECOND // 1000) else step


def _as_read(value: Any) -> tuple[str, str]:
    """Return an exported value as a file's cell, and as pandas reads it from that file."""
    written = csv_cells.cell_of(value)
    return csv_cells.unescaped(cleaned(written)), written


def _is_exported(cell: Any, attributes: Attributes, header: str) -> bool:
    """Whether a cell is what a search, or pandas after `to_pandas`, writes in its column."""
    found = {"attributes": attributes.plain, "types": attributes.types}
    return type(cell) is str and (
        cell in _as_read(pick(found, header))
        or cell in _as_pandas_prints(pick_typed(found, attributes.values(), header))
    )


def _as_pandas_prints(value: Any) -> list[str]:
    if type(value) is timedelta and value >= timedelta():
        clock = datetime.min + (value - timedelta(value.days))
        text = f"{value.days} days {clock.time()}"
        return [text, text.removesuffix(" 00:00:00")]
    return [cleaned(str(value))]
