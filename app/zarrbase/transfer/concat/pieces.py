"""Describes the files that are to be joined, and the dataset that they are added to."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import zarr
from xxhash import xxh3_64

from zarrbase.client.store.store import Store
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.concat.encodings import comparable, meaning, time_encoding
from zarrbase.transfer.data_files import formats, tree
from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.data_files.nodes import FileNode, Variable
from zarrbase.transfer.data_files.ranges import Stored, as_ranges
from zarrbase.transfer.report import Report, UnsupportedError, brief
from zarrbase.transfer.v2_to_v3.arrays import Region
from zarrbase.values.elements import Array

_OPEN_FILES = 4
_STEP_BYTES = 16  # A coordinate or its bounds.
_BLOCK_ITEMS = 1 << 20


@dataclass(slots=True, eq=False)
class Piece:
    """A file, or the stored dataset if `file` is None, with `length` steps along the dimension.

    `digests` has a digest of the values of each of a file's variables that lack the dimension.
    """

    file: DataFile | None
    nodes: dict[str, FileNode]
    length: int
    digests: dict[str, str] = field(default_factory=dict)
    report: Report = field(default_factory=Report)

    @property
    def name(self) -> str:
        return self.file.location if self.file else "the stored dataset"

    @property
    def other_files(self) -> list[DataFile]:
        """The other files that hold its values, as for an OME-TIFF image that spans several."""
        found = sorted({other for node in self.nodes.values() for other in node.other_files})
        return [self.file.source.file(location) for location in found] if self.file else []


@dataclass(frozen=True, slots=True)
class Run:
    """Consecutive steps of the joined dataset, which come from a piece's steps from `start` on."""

    piece: Piece
    start: int
    length: int


class Scanner:
    """Describes files one at a time, and opens them again when their values are read."""

    def __init__(self, dimension: str, link: bool) -> None:
        self._dimension, self._link = dimension, link
        self._checked: dict[str, str | None] = {}  # Why each kind of variable cannot be linked.
        self._open: dict[DataFile, tuple[dict[str, FileNode], ExitStack]] = {}
        self._lock = threading.Lock()

    def scan(self, file: DataFile) -> Piece:
        """Return a file's piece. Raises InvalidError if it cannot be read or joined."""
        piece, dimension = Piece(file, {}, 0), self._dimension
        with ExitStack() as exits:
            found = {n.path: n for n in formats.describe(file, piece.report, exits, dimension)}
            _give_bounds_their_units(found)
            try:
                for node in found.values():
                    piece.nodes[node.path] = self._detached(piece, file, node)
            except (OSError, RuntimeError, ValueError) as error:
                reason = f"cannot read {node.path} in {file.location}: {brief(error)}"
                raise InvalidError(reason) from None
        file.check_unchanged()
        if not any(has_dimension(node, dimension) for node in piece.nodes.values()):
            _stack_fields(piece, dimension)
        piece.length = length_of(piece, dimension)
        return piece

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][1].close()

    def _detached(self, piece: Piece, file: DataFile, node: FileNode) -> FileNode:
        """Return a node that can be used after its file has been closed."""
        if (variable := node.variable) is None:
            return node
        read, locate = partial(self._read, file, node.path), None
        is_joined = self._dimension in variable.dimensions
        if not is_joined:
            piece.digests[node.path] = _digest(node, variable)
        if is_small(variable, self._dimension) and (is_joined or not variable.shape):
            read = partial(_part, variable.read(whole(variable)))
        if self._link and variable.locate and prod(variable.shape):
            locate = partial(self._locate_later, file, node.path)
            if not is_index(node):  # A coordinate is seldom linked.
                locate = partial(_known, self._locate(node.path, variable))
        return replace(node, variable=replace(variable, read=read, corners=None, locate=locate))

    def _locate(self, path: str, variable: Variable) -> Stored | str:
        assert variable.locate is not None
        try:
            stored = variable.locate()
        except UnsupportedError as error:
            return str(error)
        if (kind := f"{path} {variable.dtype} {stored.codecs}") not in self._checked:
            try:
                tree.checked(variable, stored)
                self._checked[kind] = None
            except UnsupportedError as error:
                self._checked[kind] = str(error)
        return self._checked[kind] or stored

    def _locate_later(self, file: DataFile, path: str) -> Stored:
        with self._reopened(file, path) as variable:
            return _known(self._locate(path, variable))

    def _read(self, file: DataFile, path: str, region: Region) -> Array:
        with self._reopened(file, path) as variable:
            return variable.read(region)

    @contextmanager
    def _reopened(self, file: DataFile, path: str) -> Iterator[Variable]:
        with self._lock:
            if file not in self._open:
                if len(self._open) == _OPEN_FILES:
                    self._open.pop(next(iter(self._open)))[1].close()
                with ExitStack() as exits:
                    found = formats.describe(file, Report(), exits, self._dimension)
                    self._open[file] = {node.path: node for node in found}, exits.pop_all()
            try:
                yield variable_of(self._open[file][0][path])
            except (OSError, RuntimeError, ValueError) as error:
                raise InvalidError(
                    f"cannot read {path} in {file.location}: {brief(error)}"
                ) from None
            finally:
                file.check_unchanged()


def stored_piece(store: Store, documents: dict[str, Document], dimension: str) -> Piece:
    """Describe the dataset in the catalog, from its documents by path."""
    piece = Piece(None, {}, 0)
    for path, document in documents.items():
        variable = None
        if document.kind == "array":
            array: Any = zarr.open_array(store, path=path, mode="r", zarr_format=3)
            kind = {"T": "string", "O": "bytes"}.get(array.dtype.kind)
            dtype, names = np.dtype(object) if kind else array.dtype, array.metadata.dimension_names
            read = partial(_read_stored, array, dtype)
            variable = Variable(array.shape, dtype, kind, array.fill_value, read, None, names or ())
        piece.nodes[path] = FileNode(path, document.attributes.values(), variable)
    piece.length = length_of(piece, dimension)
    return piece


def stacked(node: FileNode, dimension: str, length: int) -> FileNode:
    """Return a node whose values are repeated along a new first dimension."""
    old = variable_of(node)

    def read(region: Region) -> Array:
        values = old.read(region[1:])
        return np.broadcast_to(values, (region[0].stop - region[0].start, *values.shape))

    def locate() -> Stored:
        if length > 1 or old.locate is None:
            raise UnsupportedError(f"it is repeated along {dimension}")
        return as_ranges(old.locate()).with_first_axis()

    shape, names = (length, *old.shape), (dimension, *old.dimensions)
    chunks = (1, *(old.chunks or [1] * len(old.shape)))
    new = Variable(shape, old.dtype, old.objects, old.fill, read, chunks, names, None, locate)
    return replace(node, variable=new)


def length_of(piece: Piece, dimension: str) -> int:
    """Return the length of a piece's dimension. Raises InvalidError unless it has one length."""
    lengths = {
        variable.shape[variable.dimensions.index(dimension)]: path
        for path, variable in variables_in(piece)
        if dimension in variable.dimensions
    }
    if len(lengths) > 1:
        both = " and ".join(f"{length} in {path}" for length, path in list(lengths.items())[:2])
        raise InvalidError(f"in {piece.name}, {dimension} has the lengths {both}")
    return next(iter(lengths), 0)


def variables_in(piece: Piece) -> Iterator[tuple[str, Variable]]:
    return ((path, node.variable) for path, node in piece.nodes.items() if node.variable)


def variable_of(node: FileNode) -> Variable:
    assert node.variable is not None
    return node.variable


def has_dimension(node: FileNode, dimension: str) -> bool:
    return node.variable is not None and dimension in node.variable.dimensions


def is_index(node: FileNode) -> bool:
    """Return whether a node is the coordinate of its one dimension."""
    return node.variable is not None and list(node.variable.dimensions) == [keys.name_of(node.path)]


def is_small(variable: Variable, dimension: str) -> bool:
    """Return whether a step is so small that copied chunks of many steps are much quicker."""
    others = (
        n for n, name in zip(variable.shape, variable.dimensions, strict=False) if name != dimension
    )
    return not variable.objects and prod(others) * variable.dtype.itemsize <= _STEP_BYTES


def whole(variable: Variable) -> Region:
    return tuple(slice(0, end) for end in variable.shape)


def _stack_fields(piece: Piece, dimension: str) -> None:
    """Make a dimension of a scalar coordinate, for it and for each data variable."""
    scalar = next((n for n in piece.nodes.values() if keys.name_of(n.path) == dimension), None)
    if scalar is None or scalar.variable is None or prod(scalar.variable.shape) != 1:
        names = sorted({str(n) for _, variable in variables_in(piece) for n in variable.dimensions})
        raise InvalidError(
            f"{piece.name} has no dimension or scalar {dimension!r}; its dimensions are "
            f"{', '.join(names) or 'none'}"
        )
    named = {
        name
        for node in piece.nodes.values()
        for kind in ("coordinates", "bounds", "grid_mapping")
        if node is not scalar
        for name in str(node.attributes.get(kind, "")).split()
    }
    for path, node in piece.nodes.items():
        is_field = not is_index(node) and keys.name_of(path) not in named
        if node.variable and (node is scalar or is_field):
            piece.nodes[path] = stacked(node, dimension, 1)
            del piece.digests[path]


def _give_bounds_their_units(nodes: dict[str, FileNode]) -> None:
    """In the CF conventions, the bounds of a time have its units without saying so."""
    for node in list(nodes.values()):
        path = keys.join(keys.parent_of(node.path), str(node.attributes.get("bounds")))
        if (bounds := nodes.get(path)) and (encoding := time_encoding(node)):
            nodes[path] = replace(bounds, attributes=encoding | bounds.attributes)


def _digest(node: FileNode, variable: Variable) -> str:
    """Return a digest of a variable's shape and values, whichever type of number stores them."""
    summer, region = xxh3_64(repr([list(variable.shape), meaning(node)]).encode()), whole(variable)
    step = max(_BLOCK_ITEMS // max(prod(variable.shape[1:]), 1), 1)
    for start in range(0, variable.shape[0] if region else 1, step):
        rows = [slice(start, min(start + step, part.stop)) for part in region[:1]]
        values = comparable(node, variable.read((*rows, *region[1:])))
        summer.update(repr(values.tolist()).encode() if variable.objects else values.tobytes())
    return summer.hexdigest()


def _part(values: Array, region: Region) -> Array:
    return np.asarray(values[region], values.dtype)


def _known(stored: Stored | str) -> Stored:
    if isinstance(stored, str):
        raise UnsupportedError(stored)
    return stored


def _read_stored(array: Any, dtype: Any, region: Region) -> Array:
    return np.asarray(array[region or ...]).astype(dtype)
