"""Puts files in the order of their coordinate, among those that the dataset has already."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from zarrbase.errors import InvalidError
from zarrbase.formats import keys, labels
from zarrbase.transfer.concat import encodings
from zarrbase.transfer.concat.manifest import Entry
from zarrbase.transfer.concat.pieces import Piece, Run, is_index
from zarrbase.transfer.data_files.nodes import FileNode
from zarrbase.transfer.report import Report
from zarrbase.transfer.sources.collections import natural_key
from zarrbase.values.elements import Array

_GAP = 1.5  # In usual steps. Months differ by less.
_MOST_NOTES = 20


@dataclass(frozen=True, slots=True)
class Member:
    """One file of the dataset, and its values of the coordinate if there is one."""

    entry: Entry
    run: Run
    values: Array | None

    @property
    def is_new(self) -> bool:
        return self.run.piece.file is not None

    @property
    def name(self) -> str:
        return self.run.piece.name if self.is_new else self.entry.name

    @property
    def first(self) -> Any:
        return None if self.values is None or not len(self.values) else self.values[0]


def arrange(
    stored: Piece,
    entries: list[Entry],
    new: list[Piece],
    named: dict[str, str],
    dimension: str,
    report: Report,
) -> list[Member]:
    """Return the dataset's files in order. A new version of a file replaces the stored one.

    `named` has the location of every file of this run by its place. Raises InvalidError if the
    coordinate would not be in order.
    """
    coordinate, values = _coordinates([stored, *new] if entries else new, dimension)
    old, ends = [], accumulate(entry.length for entry in entries)
    for entry, end in zip(entries, ends, strict=True):
        own = values[stored][end - entry.length : end] if values else None
        old.append(Member(entry, Run(stored, end - entry.length, entry.length), own))
    added = [
        Member(
            Entry.of(piece.file, piece.length, piece.other_files),
            Run(piece, 0, piece.length),
            values.get(piece),
        )
        for piece in new
        if piece.file
    ]
    members = _with_replacements(old, added, named, report)
    if coordinate is None:
        return _by_name(members, named, bool(entries), dimension, report)
    filled = [member for member in members if member.run.length]
    is_falling = any(m.values[0] > m.values[-1] for m in filled if m.values is not None)
    filled.sort(
        key=lambda m: (m.first, m.values[-1] if m.values is not None else 0), reverse=is_falling
    )
    _check(filled, coordinate, is_falling, report)
    return filled + [member for member in members if not member.run.length]


def runs_of(members: list[Member]) -> list[Run]:
    """Return the members' steps, with those that follow each other in one piece as one run."""
    runs: list[Run] = []
    for run in (member.run for member in members if member.run.length):
        if runs and (last := runs[-1]).piece is run.piece and last.start + last.length == run.start:
            runs[-1] = replace(last, length=last.length + run.length)
        else:
            runs.append(run)
    return runs or [members[0].run]


def _coordinates(pieces: list[Piece], dimension: str) -> tuple[FileNode | None, dict[Piece, Array]]:
    """Give the coordinate one encoding in every piece, and return it with each piece's values."""
    found = (n for p in pieces for n in p.nodes.values() if keys.name_of(n.path) == dimension)
    if (path := next((node.path for node in found if is_index(node)), None)) is None:
        return None, {}
    for piece in pieces:
        if path not in piece.nodes or not is_index(piece.nodes[path]):
            raise InvalidError(f"{piece.name} has no coordinate {path}, and other files have")
    nodes = encodings.harmonized({piece.name: piece.nodes[path] for piece in pieces}, False)
    values = {}
    for piece in pieces:
        node = nodes[piece.name]
        assert node.variable is not None
        values[piece] = own = node.variable.read((slice(0, piece.length),))
        if (own != own).any() or (
            own.dtype.kind in "iuf" and (own == encodings.absent(node)).any()
        ):
            raise InvalidError(f"{path} has missing values in {piece.name}")
        if piece.file:  # The stored node stays, to show that its chunks have another encoding.
            piece.nodes[path] = node
    return node, values


def _with_replacements(
    old: list[Member], added: list[Member], named: dict[str, str], report: Report
) -> list[Member]:
    members = dict(enumerate(old))
    by_place = {member.entry.place: n for n, member in members.items()}
    by_name = defaultdict[tuple[str, Any], list[int]](list)  # Those that may have been moved.
    for number, member in members.items():
        if member.entry.place not in named:
            by_name[member.entry.name, member.first].append(number)
    # Names tell files apart only if there are several, and all differ.
    has_own_names = 1 < len(old) == len({member.entry.name for member in old})
    for number, member in enumerate(added, len(old)):
        was = by_place.get(member.entry.place)
        if was is None and (alike := by_name[member.entry.name, member.first]):
            same = [n for n in alike if old[n].entry.versions == member.entry.versions]
            if not same and member.values is None and not has_own_names:
                raise InvalidError(
                    f"{member.name} has the name of a file that was joined before, and may be a "
                    "copy of it. To add it, name the joined files too; or else use --overwrite"
                )
            alike.remove(was := (same or alike)[0])
        if was is None:
            members[number] = member
        elif old[was].entry.versions == member.entry.versions:  # It has only been moved.
            members[was] = replace(old[was], entry=member.entry)
        else:
            members[was] = member
            report.note(member.name, "it has changed, and replaces the steps that came from it")
    return list(members.values())


def _by_name(
    members: list[Member], named: dict[str, str], is_kept: bool, dimension: str, report: Report
) -> list[Member]:
    """Order files that have no coordinate by their names, and note any gaps in their numbers."""
    if len({member.entry.name for member in members}) == len(members):
        members = sorted(members, key=lambda member: natural_key(member.entry.name))
    elif all(member.entry.place in named for member in members):
        members = sorted(members, key=lambda member: natural_key(named[member.entry.place]))
    else:
        report.note(dimension, "some files have the same name, so the new ones are put last")
    if not is_kept and len(members) > 1:
        report.note(dimension, "it has no coordinate, so the files are in the order of their names")
    for before, after in pairwise(members):
        first, second = (re.split("([0-9]+)", member.entry.name) for member in (before, after))
        differing = [(a, b) for a, b in zip(first, second, strict=False) if a != b]
        is_numbered = len(differing) == 1 and all(map(str.isdecimal, differing[0]))
        is_gap = is_numbered and int(differing[0][1]) > int(differing[0][0]) + 1
        if is_gap and (before.is_new or after.is_new):
            report.note(dimension, f"a gap in the numbers from {before.name} to {after.name}")
    return members


def _check(members: list[Member], coordinate: FileNode, is_falling: bool, report: Report) -> None:
    """Raise InvalidError if the coordinate turns back, and note its new gaps and repeats."""
    if sum(member.run.length for member in members) < 2:
        return
    values = np.concatenate([member.values for member in members if member.values is not None])
    owners = np.repeat(np.arange(len(members)), [member.run.length for member in members])
    earlier, later = (values[1:], values[:-1]) if is_falling else (values[:-1], values[1:])

    def place(step: int) -> str:
        first, second = (
            f"{encodings.label(coordinate, values[n])} in {members[owners[n]].name}"
            for n in (step, step + 1)
        )
        return f"from {first} to {second}"

    for step in np.flatnonzero(later < earlier):
        what = "is not in order" if owners[step] == owners[step + 1] else "overlaps between files"
        raise InvalidError(f"{coordinate.path} {what}: it goes {place(int(step))}")
    found = {"repeat": later == earlier}
    if values.dtype.kind in "iuf" and (steps := later.astype(float) - earlier).any():
        found["gap"] = steps > _GAP * np.quantile(steps[steps > 0], 0.5, method="lower")
    is_new = np.array([member.is_new for member in members])[owners]
    for kind, where in found.items():
        steps = np.flatnonzero(where & (is_new[1:] | is_new[:-1]))
        for step in steps[:_MOST_NOTES]:
            report.note(coordinate.path, f"a {kind} {place(int(step))}")
        if len(steps) > _MOST_NOTES:
            report.note(
                coordinate.path, f"and {labels.counted(len(steps) - _MOST_NOTES, kind)} more"
            )
