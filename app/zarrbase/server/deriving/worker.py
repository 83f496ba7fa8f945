"""What runs in the worker process that derives search fields."""

import logging.config
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched
from typing import Any

from zarrbase import limits
from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.auth.authentication import User
from zarrbase.catalog.derived import rows
from zarrbase.catalog.derived.progress import Progress
from zarrbase.catalog.derived.steps import Deriver
from zarrbase.catalog.read import node_documents, scopes
from zarrbase.catalog.read.node_documents import NodeDocuments
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.stored_keys import SLICE
from zarrbase.catalog.settings import Settings
from zarrbase.errors import InvalidError
from zarrbase.query.index_rows import IndexRow
from zarrbase.server import confinement
from zarrbase.server.http import telemetry
from zarrbase.server.process_pool import catalog_for
from zarrbase.values.elements import Array

_NICENESS = 5
_EVERYTHING = Scope(User(0, "zarrbase", b"", Rights("zarrbase", {"": READ})))


@dataclass(slots=True)
class _State:
    """`decoding` is shared memory with the path of the node at hand, and a slash."""

    decoding: Any = None
    skipped: Collection[str] = ()


_state = _State()


def prepare(decoding: Any) -> None:
    _state.decoding = decoding
    logging.config.dictConfig(telemetry.LOGGING)
    if sys.platform != "win32":
        os.nice(_NICENESS)


def step(settings: Settings, skipped: Collection[str], known: Progress | None) -> Progress:
    """Take a step, without the `skipped` nodes, which have crashed an earlier process."""
    _state.skipped = skipped
    return _deriver(settings).step(known)


def retry(settings: Settings, skipped: Collection[str]) -> None:
    _state.skipped = skipped
    _deriver(settings).retry()


def on_branch(
    settings: Settings, skipped: Collection[str], scope: Scope, under: str, paths: list[str]
) -> rows.Derived:
    """Return the derived rows of nodes on a branch."""
    _state.skipped, found = skipped, {}
    with catalog_for(settings).database.read() as connection:
        tree, derive = (
            scopes.version_of(connection, scope, under),
            partial(_derive, settings, scope),
        )
        for some in batched(paths, SLICE, strict=False):
            for path, node, _ in node_documents.of(tree, some):
                found[path] = derive(path, node)
    return found


@cache
def _deriver(settings: Settings) -> Deriver:
    return Deriver(catalog_for(settings).database, partial(_derive, settings, _EVERYTHING))


@cache
def _confine() -> None:
    """Load zarr only when there is data to decode, since that takes a second."""
    confinement.confine("zarrbase.server.deriving.reader")


def _derive(settings: Settings, scope: Scope, path: str, node: NodeDocuments) -> list[IndexRow]:
    if path in _state.skipped:
        return []
    _state.decoding.value = f"{path}/".encode()
    try:
        return rows.derive(path, node, partial(_read, settings, scope))
    except MemoryError, InvalidError:  # Its attributes cannot be loaded.
        return []
    finally:
        _state.decoding.value = b""


def _read(settings: Settings, scope: Scope, path: str, node: NodeDocuments) -> Array:
    _confine()
    from zarrbase.server.deriving import reader

    with confinement.time_limit(limits.PREVIEW_SECONDS):
        return reader.read(catalog_for(settings), scope, path, node)
