"""The report of what an import, an export or a migration did, or would do in a dry run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from zarrbase.errors import IncompleteError
from zarrbase.formats import labels
from zarrbase.formats.keys import join

# A callback that receives the bytes done so far and the total.
type Progress = Callable[[int, int], None]


@dataclass(frozen=True, slots=True)
class Note:
    """One entry in a `Report`'s `notes` or `left_out`.

    `name` is the file, node or attribute (as `path@attribute`) that it concerns, and `reason` says
    what happened to it.
    """

    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class ArrayPlan:
    """How one Zarr v2 array is converted to v3.

    `action` is `"keep chunks"` if only new metadata is needed, `"rewrite"` if the chunks are
    encoded again, or `"refuse"` if the array cannot be converted. For the last two, `reason` says
    why. `data_type` and `codecs` are the v3 names, and `readers` lists which of zarr-python, xarray
    and tensorstore can open the result.
    """

    path: str
    action: Literal["keep chunks", "rewrite", "refuse"]
    data_type: str = ""
    codecs: tuple[str, ...] = ()
    readers: tuple[str, ...] = ()
    reason: str | None = None


@dataclass(slots=True)
class Report:
    """What `import_data`, `export_data` or `migrate` did, or would do in a dry run.

    `nodes` counts arrays and groups. `keys` counts metadata documents, chunks and other files, and
    `unchanged` says how many of those an import found already in the catalog. `bytes` is their
    size, which includes metadata only for an export. For chunks that are encoded anew, it is an
    estimate of the uncompressed size. A migration counts only what it writes.

    `revision` is the new revision, or None if the catalog did not change. If each file was its own
    revision, it is the last. `plans` has an `ArrayPlan` for each v2 array that was considered for
    conversion to v3. `notes` lists what was repaired, or skipped without losing data. `left_out`
    lists the data that could not be transferred; if there is any, the call raises
    `IncompleteError`, which has this report as its `report`.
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

    def add(self, other: Report, path: str) -> None:
        """Take in the report of an import at `path`, which is relative to this one's."""

        def named(name: str) -> str:
            inner = name.removeprefix("/")
            return path + inner if inner.startswith("@") else join(path, inner).rstrip("/")

        self.nodes, self.keys = self.nodes + other.nodes, self.keys + other.keys
        self.bytes, self.unchanged = self.bytes + other.bytes, self.unchanged + other.unchanged
        self.revision = other.revision or self.revision
        self.plans += [replace(plan, path=named(plan.path)) for plan in other.plans]
        self.notes += [Note(named(note.name), note.reason) for note in other.notes]
        self.left_out += [Note(named(note.name), note.reason) for note in other.left_out]

    def whole(self, outcome: str) -> Report:
        """Return this report, or raise IncompleteError if anything was left out.

        `outcome` is the first sentence of the error's message.
        """
        if not self.left_out:
            return self
        first, more = self.left_out[0], len(self.left_out) - 1
        rest = f" (and {more:,} more)" if more else ""
        error = IncompleteError(f"{outcome}. {first.name}: {first.reason}{rest}")
        error.report = self
        raise error


def meter(progress: Progress | None, total: int) -> Callable[[int], None]:
    """Return a function that adds to the bytes done so far, and tells `progress`."""
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if progress:
            progress(done, total)

    return advance


class UnsupportedError(Exception):
    """A file, an array or an attribute cannot be converted. The message gives the reason."""


def brief(error: BaseException) -> str:
    """Return another library's error message as one short line."""
    text = " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__
    return labels.cut(text, 200)
