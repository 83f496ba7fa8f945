"""Shows a table as HTML in a notebook and as text in a terminal, with users' text escaped."""

import html
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from zarrbase.errors import ZarrbaseError
from zarrbase.formats import labels

ROWS = 30  # The most that a table shows.
_CELL_CHARACTERS = 100
_SHORT = reprlib.Repr(maxlevel=2, maxlist=8, maxtuple=8, maxdict=6, maxstring=100, maxother=100)


@dataclass(frozen=True, slots=True)
class Table:
    """`has_more` is true if there are rows beyond these."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    has_more: bool = False

    @property
    def text(self) -> str:
        lines = labels.aligned([self.header, *self._cells]) if self.rows else []
        return "\n".join([labels.shown(self.title), *lines, *["..."] * self._is_cut])

    @property
    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            start = f'<{tag} style="text-align: left">'
            return f"<tr>{''.join(f'{start}{_escaped(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(row("td", cells) for cells in [*self._cells, *[["..."]] * self._is_cut])
        table = f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>"
        # Without these classes, a notebook would typeset the text between two dollar signs.
        classes, title = "tex2jax_ignore mathjax_ignore", _escaped(self.title)
        return f'<div class="{classes}"><p><b>{title}</b></p>{table * bool(self.rows)}</div>'

    @property
    def _cells(self) -> list[list[str]]:
        return [
            [labels.cut(str(cell), _CELL_CHARACTERS) for cell in row] for row in self.rows[:ROWS]
        ]

    @property
    def _is_cut(self) -> bool:
        return self.has_more or len(self.rows) > ROWS


def methods(make: Callable[[Any], Table]) -> tuple[Callable[..., str], Callable[..., None]]:
    """Return IPython's `_repr_html_` and `_repr_pretty_` for a class whose table `make` builds."""

    def table_of(self: Any) -> Table:
        try:
            return make(self)
        except ZarrbaseError as error:
            return Table(f"{type(error).__name__}: {error}")

    def as_html(self: Any) -> str:
        return table_of(self).html

    def as_text(self: Any, printer: Any, _is_cycle: bool) -> None:
        printer.text(table_of(self).text)

    return as_html, as_text


def of_attributes(title: str, attributes: Mapping[str, Any]) -> Table:
    rows = [(name, labels.type_name(value), brief(value)) for name, value in attributes.items()]
    return Table(title, ["attribute", "type", "value"], rows)


def brief(value: Any) -> str:
    """Spell a value shortly, in a time that does not depend on its size."""
    if isinstance(value, np.ndarray):
        return " ".join(np.array2string(value, threshold=8, separator=", ").split())
    if isinstance(value, datetime):
        return value.isoformat(" ")
    is_container = isinstance(value, dict | list | tuple | bytes | str) and not isinstance(
        value, np.generic
    )
    return _SHORT.repr(value) if is_container or type(value) is int else str(value)


def local_time(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else ""


def _escaped(text: str) -> str:
    return html.escape(labels.shown(text))
