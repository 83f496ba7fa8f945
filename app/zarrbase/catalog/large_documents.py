"""Telling a request that would hold Python's one lock for long, so that it can be done elsewhere.

JSON is parsed and written in single calls, during which no other thread runs.
"""

from contextvars import ContextVar
from dataclasses import dataclass

from zarrbase import limits


class TooHeavy(Exception):
    """Nothing has been stored. The whole request is to be done in the annex."""


@dataclass(slots=True)
class Lane:
    """Where a request is being done."""

    can_leave: bool
    is_annex: bool = False


lane = ContextVar[Lane | None]("zarrbase lane", default=None)


def check(size: int) -> None:
    """Call it before work on a document or a message of this many bytes."""
    if size > limits.LARGE_DOCUMENT_BYTES and (own := lane.get()) and own.can_leave:
        raise TooHeavy


def keep_here() -> None:
    """Call it before storing bytes, which the annex would store a second time."""
    if own := lane.get():
        own.can_leave = False


def may_block() -> bool:
    return bool((own := lane.get()) and own.is_annex)
