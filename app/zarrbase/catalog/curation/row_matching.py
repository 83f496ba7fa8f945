"""Finds the nodes that the rows of a table are about."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from typing import Any

from zarrbase import limits
from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.index.paths import Roots
from zarrbase.catalog.search.statements import Scan, Statement
from zarrbase.errors import InvalidError, LimitError
from zarrbase.formats import keys
from zarrbase.query import terms
from zarrbase.query.fields import PATH, Field
from zarrbase.query.tree import And, Is
from zarrbase.sheets import cells, columns, notation
from zarrbase.sheets.table import Table, folded

_AT_ONCE = 20_000
_MOST_MATCHES = 3 * limits.BATCH_KEYS


def key_field(key: str) -> Field:
    return PATH if folded(key) in ("path", "@path") else columns.field_of(key)


def find(index: Database, rights: Rights, table: Table, key: Field, under: str) -> list[list[str]]:
    """Return the paths that each row matches, at or below `under`. Hidden nodes match none."""
    roots, own = Roots.of(rights, under), [row[table.key] for _, row in table.rows]
    if key == PATH:
        choices = [[p for p in _paths(cell, under) if rights.can(READ, p)] for cell in own]
        with index.search() as connection:
            wanted = batched({path for some in choices for path in some}, _AT_ONCE, strict=False)
            found = {
                p for some in wanted for p in Statement(connection, roots).matching(And(()), some)
            }
        return [[path for path in some if path in found][:1] for some in choices]
    spellings, paths = [set(_terms(cell)) for cell in own], dict[str, set[str]]()
    with index.search() as connection:
        for some in batched(set().union(*spellings), _AT_ONCE, strict=False):
            sql = Statement(connection, roots)
            source = sql.anywhere(Scan(key.key, some)) + sql.details("w", Is(key, some))
            for term, path in sql.rows(
                f"SELECT w.term, w.path {source} AND {sql.is_under('w.path')}"
            ):
                paths.setdefault(term, set()).add(path)
    # Repeated keys that many nodes share multiply.
    if sum(len(paths.get(term, ())) for some in spellings for term in some) > _MOST_MATCHES:
        raise LimitError(
            f"the rows match nodes over {_MOST_MATCHES:,} times, since many rows and many nodes "
            f"have the same {key.key}; give each key one row, or choose another --key"
        )
    return [sorted({path for term in some for path in paths.get(term, ())}) for some in spellings]


def _texts(cell: Any) -> list[str]:
    """Return a key as text, in both of Unicode's forms, since macOS decomposes file names."""
    with suppress(InvalidError):
        if cell is not None:
            text = cell if type(cell) is str else cells.text_of(cell)
            return [text] if text.isascii() else [text, unicodedata.normalize("NFD", text)]
    return []


def _paths(cell: Any, under: str) -> Iterator[str]:
    """Yield what a key may mean: a whole path, or else one that starts at `under`."""
    for text in _texts(cell):
        with suppress(InvalidError):
            path = keys.clean_path(text)
            yield from [path] * keys.is_within(path, under)
            yield from [keys.clean_path(keys.join(under, path))] * bool(under)


def _terms(cell: Any) -> Iterator[str]:
    for text in _texts(cell):
        if (term := terms.of_text(text)[0]) != terms.LARGE:
            yield term
        number = notation.numbers_in(text).get(".")
        if number is not None and str(number) == text:
            yield terms.of_number(number)
