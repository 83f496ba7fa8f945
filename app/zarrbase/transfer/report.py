"""What an import, an export or a migration did, or would do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from zarrbase.errors import IncompleteError
from zarrbase.formats import labels

# Called with the bytes that are done, and the total.
type Progress = Callable[[int, int], None]


@dataclass(frozen=True, slots=True)
class Note:
    """Something about a file, a node or an attribute."""

    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class ArrayPlan:
    """How a v2 array becomes v3. `reason` says why it is rewritten or refused."""

    path: str
    action: Literal["keep chunks", "rewrite", "refuse"]
    data_type: str = ""
    codecs: tuple[str, ...] = ()
    readers: tuple[str, ...] = ()
    reason: str | None = None


@dataclass(slots=True)
class Report:
    """`keys` counts documents and other values, of which `unchanged` were there already.

    `notes` tell of what was mended, or skipped with no loss. `left_out` is what was lost.
    """

    nodes: int = 0
    keys: int = 0
    bytes: int = 0
    unchanged: int = 0
    revision: int | None = None
    plans: list[ArrayPlan] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    left_out: list[Note] = field(default_factory=list)

    def note(self, name: str, reason: str) -> None:
        self.notes.append(Note(name or "/", reason))

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out.append(Note(name or "/", reason))

    def whole(self, outcome: str) -> Report:
        """Itself, or IncompleteError, which says the `outcome`, if anything was left out."""
        if not self.left_out:
            return self
        first, more = self.left_out[0], len(self.left_out) - 1
        rest = f" (and {more:,} more)" if more else ""
        error = IncompleteError(f"{outcome}. {first.name}: {first.reason}{rest}")
        error.report = self
        raise error


class UnsupportedError(Exception):
    """A file, an array or an attribute has no equivalent. The message is the reason."""


def brief(error: BaseException) -> str:
    """Another library's error on one line."""
    text = " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__
    return labels.cut(text, 200)
