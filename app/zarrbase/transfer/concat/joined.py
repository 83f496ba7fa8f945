"""Joins the pieces of one variable into one array, linking every chunk that can be linked.

A row of chunks is those that have one index along the joined dimension. A row is taken by reference
if it lies within one file that has the array's chunks and codecs, and is otherwise encoded anew.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, product
from math import gcd, prod

import numpy as np

from zarrbase.errors import InvalidError
from zarrbase.formats import keys, labels
from zarrbase.formats.metadata import merges, nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.concat import encodings
from zarrbase.transfer.concat.pieces import Piece, Run, is_small, variable_of
from zarrbase.transfer.data_files import tree
from zarrbase.transfer.data_files.nodes import FileNode
from zarrbase.transfer.data_files.ranges import COPY, Contiguous, Ranges, Stored
from zarrbase.transfer.report import Report, UnsupportedError
from zarrbase.transfer.trees import Value
from zarrbase.transfer.v2_to_v3 import arrays
from zarrbase.transfer.v2_to_v3.arrays import Coder, Position, Region
from zarrbase.values.elements import Array

_SMALL_STEPS = 8192  # The length of a chunk of a coordinate.
_LEAST_CHUNK_BYTES = 64 << 10


@dataclass(frozen=True, slots=True)
class Span:
    """A run's steps in the array, from `begin` on. `node` is None if it lacks the variable."""

    run: Run
    begin: int
    node: FileNode | None


class Joined:
    """The document and the chunks of a joined array. Raises InvalidError if it cannot be joined.

    `stored` is the array's document in the catalog, if its chunks there can still be used. An array
    that is not from the files, but was added in the catalog, keeps its data type.
    """

    def __init__(
        self,
        given: dict[Piece, FileNode],
        runs: Sequence[Run],
        dimension: str,
        stored: Document | None,
        is_from_files: bool,
        link: bool,
        report: Report,
    ) -> None:
        _check_shapes(given, dimension)
        has_gaps = is_from_files and any(run.piece not in given for run in runs)
        same = encodings.harmonized({piece.name: node for piece, node in given.items()}, has_gaps)
        begins = list(accumulate((run.length for run in runs), initial=0))
        self._spans = [
            Span(r, b, same.get(r.piece.name)) for r, b in zip(runs, begins, strict=False)
        ]
        self._begins, self._length = begins[:-1], begins[-1]
        first_piece, first = next(iter(given)), next(iter(same.values()))
        self._stored = stored if first is given[first_piece] else None
        self.path, absent, own = first.path, encodings.absent(first), variable_of(first)
        self._absent = own.fill if absent is None else absent
        self._axis = own.dimensions.index(dimension)
        self._variable = replace(
            own,
            shape=self._along(own.shape, self._length),
            fill=self._absent,
            read=self._read,
        )
        self._is_linked = link and not is_small(own, dimension)
        self._reasons: dict[str, list[str]] = {}  # The files that are copied, for each reason.
        if self._stored:
            self.document = _resized(self._stored, self._variable.shape)
            self._variable = replace(self._variable, fill=own.fill)
        else:
            node = replace(first, variable=self._variable)
            self.document = tree.document_of(node, self._structure(dimension), report)
        self._coder = Coder(self.document.structure)
        self._chunks = tuple(self.document.content["chunk_grid"]["configuration"]["chunk_shape"])
        self._chunk_bytes = prod(self._chunks) * self._variable.dtype.itemsize
        self._plan()
        for reason, names in self._reasons.items() if self._is_linked else ():
            more = f" and {labels.counted(len(names) - 1, 'other file')}" * (len(names) > 1)
            report.note(self.path, f"copied from {names[0]}{more}, since {reason}")
        for span in (span for span in self._spans if span.node is None and span.run.piece.file):
            result = f"so it is {self._absent} there" if absent is None else "and so are its values"
            report.note(self.path, f"missing from {span.run.piece.name}, {result}")

    def keeps_chunks_of(self, old: Document) -> bool:
        """Return whether the array that the catalog has is updated, rather than replaced."""
        return self._stored is not None and merges.has_same_layout(old, self.document)

    def values(self) -> Iterator[Value]:
        for ranges in self._linked:
            for position, file, offset, size in ranges.rows():
                yield file.value(self._key(position), offset, size)
        source = tree.encoder(self.path, self._variable, self._coder)
        for position in self._encoded():  # In the files' order, so that each is opened once.
            yield from source.values([position], self._chunk_bytes)

    def sizes(self) -> list[int]:
        """Return the size of each of the `values`, more quickly than making them would."""
        linked = [size for ranges in self._linked for size in ranges.table[:, -1].tolist()]
        return linked + [self._chunk_bytes for _ in self._encoded()]

    def copies(self) -> Iterator[tuple[str, str]]:
        """Yield the key of each stored chunk that moves, with its former key."""
        for row, former in self._moved.items():
            for position in self._row(row):
                yield self._key(position), self._key(self._along(position, former))

    def stale(self) -> Iterator[str]:
        """Yield the keys of the stored chunks that must go before the others are written."""
        if self._stored:
            rows = -(-self._stored.content["shape"][self._axis] // self._chunks[self._axis])
            for row in set(range(rows)) - self._kept - self._moved.keys() - self._whole_rows:
                yield from map(self._key, self._row(row))

    def _structure(self, dimension: str) -> tree.Content:
        """Choose the chunks and codecs with which the most steps can be linked."""
        variable, votes, layouts = self._variable, Counter[str](), {}
        for span in self._spans if self._is_linked else ():
            if not isinstance(found := _located(span), str):
                chunks = self._cut(found) if isinstance(found, Contiguous) else found.chunks
                layouts[name := repr((chunks, found.codecs))] = chunks, found.codecs
                votes[name] += span.run.length
        if votes:
            return tree.structure_of(variable, *layouts[votes.most_common(1)[0][0]])
        if is_small(variable, dimension):
            lengths = [max(length, 1) for length in variable.shape]
            return tree.structure_of(variable, self._along(lengths, _SMALL_STEPS))
        # The dataset may grow, so its length now must not limit its chunks.
        longer = self._along(variable.shape, max(self._length, _SMALL_STEPS))
        return tree.structure_of(variable, tree.chunk_shape(replace(variable, shape=longer)))

    def _cut(self, found: Contiguous) -> tuple[int, ...]:
        """Return a chunk shape for uncompressed values, with which every file starts a chunk."""
        chunks, axis = found.chunks, self._axis
        step_bytes = prod(chunks[axis + 1 :]) * found.item_bytes
        common = 1
        if step_bytes < _LEAST_CHUNK_BYTES:
            common = gcd(chunks[axis], *self._lengths)
        return chunks if common == chunks[axis] else (*[1] * axis, common, *chunks[axis + 1 :])

    @property
    def _lengths(self) -> set[int]:
        """The lengths of the runs that others follow."""
        return {span.run.length for span in self._spans[:-1] or self._spans}

    def _plan(self) -> None:
        """Decide for each row of chunks whether it is kept, moved, linked, encoded or absent."""
        step = self._chunks[self._axis]
        self._kept, self._moved = set[int](), dict[int, int]()
        self._linked, self._single = list[Ranges](), list[Position]()
        self._whole_rows = set(range(-(-self._length // step)))  # Those that are encoded whole.
        for span in self._spans:
            run, end = span.run, span.begin + span.run.length
            is_last = end == self._length and run.start + run.length == run.piece.length
            rows = range(-(-span.begin // step), -(-end // step) if is_last else end // step)
            shift, is_askew = divmod(span.begin - run.start, step)
            if span.node is None:
                is_done = self._is_fill(self._absent)
            elif run.piece.file is None:
                if is_done := self._stored is not None and not is_askew:
                    self._kept.update(() if shift else rows)
                    self._moved.update((row, row - shift) for row in (rows if shift else ()))
            else:
                is_done = self._is_linked and self._link(span, rows, None if is_askew else shift)
            self._whole_rows.difference_update(rows if is_done else ())

    def _link(self, span: Span, rows: range, shift: int | None) -> bool:
        """Link the rows that lie within a file if that is possible, or else record why not."""
        found, codecs = _located(span), self.document.content["codecs"]
        ranges = None if isinstance(found, str) else found.cut(self._chunks)
        if isinstance(found, str):
            reason = found
        elif ranges is None or ranges.codecs != codecs:
            reason = "its chunks or their compression differ from the array's"
        elif shift is None:
            reason = "an earlier file ends within a chunk"
        elif not rows:
            reason = "it is shorter than a chunk"
        else:
            table = ranges.table.copy()
            table[:, self._axis] += shift
            table = table[table[:, self._axis] < rows.stop]
            is_copied = table[:, -1] == COPY
            self._linked.append(replace(ranges, table=table[~is_copied]))
            self._single += map(tuple, table[is_copied, :-3].tolist())
            assert span.node is not None
            is_sparse = len(table) < len(rows) * prod(map(len, self._axes(0)))
            if is_sparse and not self._is_fill(variable_of(span.node).fill):
                present = set(map(tuple, table[:, :-3].tolist()))
                self._single += (p for row in rows for p in self._row(row) if p not in present)
            return True
        self._reasons.setdefault(reason, []).append(span.run.piece.name)
        return False

    def _is_fill(self, value: object) -> bool:
        """Return whether the array reads as `value` where it has no chunk."""
        variable = self._variable
        pair = (np.array(each, variable.dtype) for each in (value, variable.fill))
        return arrays.are_equal(*pair)

    def _encoded(self) -> Iterator[Position]:
        yield from self._single
        for row in sorted(self._whole_rows):
            yield from self._row(row)

    def _read(self, region: Region) -> Array:
        wanted, axis = region[self._axis], self._axis
        values = np.empty([part.stop - part.start for part in region], self._variable.dtype)
        for index in range(bisect_right(self._begins, wanted.start) - 1, len(self._spans)):
            if (span := self._spans[index]).begin >= wanted.stop:
                break
            start, stop = (
                max(wanted.start, span.begin),
                min(wanted.stop, span.begin + span.run.length),
            )
            place = (*[slice(None)] * axis, slice(start - wanted.start, stop - wanted.start))
            offset = span.run.start - span.begin
            own = self._along(region, slice(start + offset, stop + offset))
            values[place] = variable_of(span.node).read(own) if span.node else self._absent
        return values

    def _axes(self, row: int) -> tuple[range, ...]:
        grid = zip(self._variable.shape, self._chunks, strict=True)
        return self._along([range(-(-end // step)) for end, step in grid], range(row, row + 1))

    def _row(self, row: int) -> Iterator[Position]:
        return product(*self._axes(row))

    def _along[T](self, items: Sequence[T], item: T) -> tuple[T, ...]:
        """Return one item for each axis, with `item` for the joined one."""
        return (*items[: self._axis], item, *items[self._axis + 1 :])

    def _key(self, position: Position) -> str:
        return keys.join(self.path, self._coder.layout.name(position))


def _located(span: Span) -> Stored | str:
    """Return where a span's values lie, or why they cannot be linked."""
    if span.node is None or (locate := variable_of(span.node).locate) is None:
        return "its data type, packing or fill value differs between the files"
    try:
        return locate()
    except UnsupportedError as error:
        return str(error)


def _resized(stored: Document, shape: Sequence[int]) -> Document:
    if nodes.name_of(stored.content["chunk_grid"]) != "regular":
        raise InvalidError(f"{keys.parent_of(stored.key)} cannot grow: its chunks are not regular")
    content = stored.structure | {"shape": list(shape)}
    return Document(stored.key, "", content).replacing(stored.attributes)


def _check_shapes(given: dict[Piece, FileNode], dimension: str) -> None:
    shapes = {}
    for piece, node in reversed(given.items()):
        variable = variable_of(node)
        extents = zip(variable.dimensions, variable.shape, strict=False)
        shapes[", ".join(str(n) if n == dimension else f"{n}: {end}" for n, end in extents)] = piece
    if len(shapes) > 1:
        both = ", but ".join(f"({s}) in {piece.name}" for s, piece in list(shapes.items())[:2])
        raise InvalidError(f"{node.path} has the dimensions {both}")
