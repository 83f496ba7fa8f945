"""Lets the server move a request to a worker process before it parses a large document.

Python parses JSON, and frees the result, in single calls that hold the GIL. The size of a stored
document is known only once the catalog has found its row, so the catalog tells the server by
raising LargeDocument. server/large_requests.py handles it.
"""

from contextvars import ContextVar
from dataclasses import dataclass

from zarrbase import limits


class LargeDocument(Exception):
    """The request has stored nothing so far, and should be run in a worker process instead."""


@dataclass(slots=True)
class Handoff:
    """Whether the current request can still be moved to a worker process."""

    is_possible: bool


handoff = ContextVar[Handoff | None]("zarrbase handoff", default=None)


def check(size: int) -> None:
    """Raise LargeDocument if a document of this many bytes is large and the request can move."""
    if size > limits.LARGE_DOCUMENT_BYTES and (own := handoff.get()) and own.is_possible:
        raise LargeDocument


def keep_here() -> None:
    """Keep the request in this process, because a second run would store its bytes again."""
    if own := handoff.get():
        own.is_possible = False


def may_block() -> bool:
    """Whether this code runs outside the process that answers HTTP, as in a worker process."""
    return handoff.get() is None
