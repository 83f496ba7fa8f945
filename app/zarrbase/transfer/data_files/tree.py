"""Converts the groups and variables of a data file to a Zarr v3 tree, copied or linked."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, product
from math import prod
from typing import Any

import numpy as np

from zarrbase import limits
from zarrbase.errors import InvalidError
from zarrbase.formats import keys, labels
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.data_files import attributes, formats
from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.data_files.nodes import FileNode, Variable
from zarrbase.transfer.data_files.ranges import COPY, Ranges, Stored, as_ranges
from zarrbase.transfer.report import Report, UnsupportedError, brief
from zarrbase.transfer.trees import Tree, Value, in_order
from zarrbase.transfer.v2_to_v3 import arrays, v2types
from zarrbase.transfer.v2_to_v3.arrays import Coder, Encoded, Position
from zarrbase.transfer.v2_to_v3.v2codecs import Codec
from zarrbase.values.elements import Array

type Content = dict[str, Any]
type Chunks = Callable[[], Iterator[Value]]

GROUP = {"zarr_format": 3, "node_type": "group"}
_CHUNK_BYTES = limits.MIB  # A smaller chunk is doubled until it has this size.


def read_file(file: DataFile, link: bool, report: Report, exits: ExitStack) -> Tree:
    """Return the file as a tree. Raises InvalidError if it cannot be read at all."""
    tree, chunks_of = Tree(file.stamp), {}
    for node in formats.describe(file, report, exits):
        try:
            document, chunks = convert(node, link, report)
        except (UnsupportedError, InvalidError) as error:
            report.leave_out(node.path, str(error))
        else:
            tree.documents[document.key], chunks_of[node.path] = document, chunks
            tree.parts.update(node.other_files)
    tree.values = lambda: chain.from_iterable(
        chunks_of[p]() for p in sorted(chunks_of, key=keys.prefix_of)
    )
    return tree


def convert(node: FileNode, link: bool, report: Report) -> tuple[Document, Chunks]:
    """Return a node's document and its chunks. Raises UnsupportedError or InvalidError."""
    if (variable := node.variable) is None:
        return document_of(node, GROUP, report), lambda: iter(())
    stored = None
    if link and variable.locate and prod(variable.shape):
        try:
            stored = checked(variable, variable.locate())
        except UnsupportedError as error:
            report.note(node.path, f"copied, since {error}")
    content, chunks = _linked(node.path, variable, stored, report) if stored else _copied(node)
    return document_of(node, content, report), chunks


def document_of(node: FileNode, content: Content, report: Report) -> Document:
    key = keys.check_key(keys.join(node.path, keys.ZARR_JSON))
    return Document(key, "", content).replacing(attributes.of(node, report))


def structure_of(
    variable: Variable, chunks: Iterable[int], codecs: list[Codec] | None = None
) -> Content:
    shape, names = variable.shape, list(variable.dimensions)
    found = arrays.structure(
        shape, list(chunks), variable.dtype, variable.objects, variable.fill, codecs
    )
    return found | ({"dimension_names": names} if any(names) else {})


def checked(variable: Variable, stored: Stored) -> Stored:
    """Return `stored` if zarr decodes its first chunk to the values that the file's library reads.

    Raises UnsupportedError otherwise.
    """
    ranges = as_ranges(stored)
    if len(variable.shape) == 1 and ranges.chunks == (1,) and variable.shape[0] > 1:
        raise UnsupportedError("each of its values lies in a place of its own")
    coder = Coder(structure_of(variable, ranges.chunks, ranges.codecs))
    for position, file, offset, size in ranges.rows():
        if size != COPY:
            try:
                found = coder.decode(position, file.read(offset, size))
                is_same = arrays.are_equal(variable.read(coder.region(position)), found)
            except Exception as error:  # Codecs raise many kinds.
                raise UnsupportedError(f"zarr cannot decode its chunks ({brief(error)})") from None
            if not is_same:
                raise UnsupportedError("zarr would decode its chunks to other values")
            break
    return stored


def encoder(path: str, variable: Variable, coder: Coder) -> Encoded:
    """Return the source of a variable's copied chunks."""

    def load(position: Position) -> Array:
        values = variable.read(coder.region(position))
        return values if variable.objects else values.astype(v2types.little(variable.dtype))

    return Encoded(path, coder, load, False)


def chunk_shape(variable: Variable) -> list[int]:
    """Choose a multiple of the file's own chunk shape, so that each chunk is decoded once."""
    shape, item = variable.shape, 64 if variable.objects else variable.dtype.itemsize
    chunks = list(variable.chunks or [1] * len(shape))
    for axis in reversed(range(len(shape))):
        while prod(chunks) * item < _CHUNK_BYTES and chunks[axis] < shape[axis]:
            chunks[axis] *= 2
        chunks[axis] = max(min(chunks[axis], shape[axis]), 1)
    return chunks


def _linked(
    path: str, variable: Variable, stored: Stored, report: Report
) -> tuple[Content, Chunks]:
    ranges = as_ranges(stored)
    content = structure_of(variable, ranges.chunks, ranges.codecs)
    coder, prefix = Coder(content), keys.prefix_of(path)
    source, size = encoder(path, variable, coder), prod(ranges.chunks) * variable.dtype.itemsize
    is_copied = ranges.table[:, -1] == COPY
    copied = [tuple(position) for position in ranges.table[is_copied, :-3].tolist()]
    if copied:
        count = labels.counted(len(copied), "chunk")
        report.note(path, f"{count} of {len(is_copied):,} copied, as short or encoded otherwise")
    ranges = _in_key_order(replace(ranges, table=ranges.table[~is_copied]))

    def linked() -> Iterator[Value]:
        for position, file, offset, length in ranges.rows():
            yield file.value(prefix + coder.layout.name(position), offset, length)

    return content, lambda: in_order(linked(), source.values(copied, size)) if copied else linked()


def _in_key_order(ranges: Ranges) -> Ranges:
    """Sort the chunks as their keys sort: by each index in turn, as text."""
    ranks = []
    for indexes in ranges.table[:, :-3].T[::-1]:
        distinct, inverse = np.unique(indexes, return_inverse=True)
        ranks.append(np.argsort(np.argsort(distinct.astype(np.dtypes.StringDType())))[inverse])
    return replace(ranges, table=ranges.table[np.lexsort(ranks)]) if ranks else ranges


def _copied(node: FileNode) -> tuple[Content, Chunks]:
    variable = node.variable
    assert variable is not None
    shape, chunks = variable.shape, chunk_shape(variable)
    coder = Coder(content := structure_of(variable, chunks))

    def positions() -> Iterable[Position]:
        if variable.corners is None:
            return product(
                *(range(-(-end // step)) for end, step in zip(shape, chunks, strict=True))
            )
        inside = (c for c in variable.corners() if all(map(int.__lt__, c, shape, strict=False)))
        return {tuple(map(int.__floordiv__, corner, chunks, strict=False)) for corner in inside}

    try:
        # Read one chunk, to find a missing filter while the array can still be left out.
        for position in positions():
            variable.read(coder.region(position))
            break
    except (OSError, RuntimeError, ValueError) as error:
        raise UnsupportedError(f"it cannot be read: {brief(error)}") from None
    size = prod(chunks) * variable.dtype.itemsize
    return content, lambda: encoder(node.path, variable, coder).values(positions(), size)
