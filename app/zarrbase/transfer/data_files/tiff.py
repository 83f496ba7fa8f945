"""Describes the images of a TIFF file as OME-Zarr, with an array for each level of a pyramid."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr

from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.transfer.data_files import ome, tiff_metadata
from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.data_files.nodes import FileNode, Variable
from zarrbase.transfer.data_files.ranges import COPY, Contiguous, Ranges, codecs_for
from zarrbase.transfer.report import Report, UnsupportedError
from zarrbase.transfer.v2_to_v3.arrays import Region
from zarrbase.values.elements import Array

_SUFFIX = re.compile(r"(\.ome)?\.(tiff?|btf)$", re.IGNORECASE)
_KNOWN_AXES = {"T": "t", "C": "c", "S": "c", "Z": "z", "Y": "y", "X": "x"}
_DEFLATE, _ZSTD = {"id": "zlib", "level": 6}, {"id": "zstd", "level": 3}
_STAGES: dict[int, list[Any]] = {1: [], 8: [_DEFLATE], 32946: [_DEFLATE], 50000: [_ZSTD]}


def walk(file: DataFile, report: Report, exits: ExitStack, stack: str | None) -> Iterator[FileNode]:
    """Yield the nodes of a file's images. Each gets the axis `stack`, if it lacks it."""
    if stack not in (None, "t", "c", "z"):
        raise InvalidError(f"images can be joined along t, c or z, and not along {stack}")
    tiff = exits.enter_context(tifffile.TiffFile(file.opened()))
    _check_complete(tiff, file)
    stem = _SUFFIX.sub("", file.name)
    images, own = tiff_metadata.images_of(tiff, stem), tiff_metadata.attributes_of(tiff)
    if not images:
        raise InvalidError(f"{file.location} has no image")
    if len(images) > 1:
        yield FileNode("", ome.COLLECTION | own)
    for number, (series, image) in enumerate(zip(tiff.series, images, strict=True)):
        path = str(number) if len(images) > 1 else ""
        try:
            levels = [_Level(file, level, stack) for level in series.levels]
        except UnsupportedError as error:
            report.leave_out(path, str(error))
            continue
        first = levels[0]
        for letter, axis in first.guessed.items():
            report.note(path, f"its {tifffile.TIFF.AXES_NAMES[letter]} axis is taken for {axis}")
        if stack == ome.CHANNEL and not any(name for name, _ in image.channels):
            count = first.shape[first.axes.index(stack)]
            image.channels = [(stem if count == 1 else f"{stem} {n}", None) for n in range(count)]
        found = ome.attributes(image, first.axes, [level.shape for level in levels], series.dtype)
        yield FileNode(path, found | ({} if path else own))
        for index, level in enumerate(levels):
            others = [other.location for other in level.files[1:]]
            yield FileNode(keys.join(path, str(index)), {}, level.variable(), others)


def _check_complete(tiff: Any, file: DataFile) -> None:
    """Raise InvalidError for a file that ends early, of which tifffile would give what is left."""
    count, first = len(tiff.pages), tiff.pages.first
    is_cut = any(file.read(tiff.pages.next_page_offset, tiff.tiff.offsetsize))
    if count == 1 and tiff.is_imagej and first.is_contiguous:  # It has a page for the first only.
        size = tiff.imagej_metadata.get("images", 1) * first.nbytes
        is_cut |= first.dataoffsets[0] + size > file.size
    if is_cut:
        raise InvalidError(f"{file.location} is cut short or damaged, after {count:,} pages")


class _Level:
    """One resolution of an image, with its axes in OME-Zarr's order.

    The samples of a pixel, such as red, green and blue, become channels.
    """

    def __init__(self, file: DataFile, series: Any, stack: str | None) -> None:
        self._series, self._page = series, series.keyframe
        self._lengths = dict(zip(series.axes, series.shape, strict=True))
        if len(self._lengths) < len(series.shape) or series.dtype is None:
            raise UnsupportedError(f"its axes {series.axes} or its type have no form in OME-Zarr")
        self._targets = {a: _KNOWN_AXES[a] for a in self._lengths if a in _KNOWN_AXES}
        self.guessed: dict[str, str] = {}
        for letter in reversed([a for a in self._lengths if a not in _KNOWN_AXES]):
            free = [axis for axis in "ztc" if axis not in self._targets.values()]
            if not free:
                raise UnsupportedError(f"its axes {series.axes} are more than OME-Zarr's five")
            self._targets[letter] = self.guessed[letter] = free[0]
        present = {*self._targets.values(), "y", "x", stack}
        self.axes = [axis for axis in ome.AXES if axis in present]
        self.shape = self._converted(self._lengths)
        self.files, self._file_numbers = [file], {series.parent: 0}
        for page in series:
            self._check(page)

    def variable(self) -> Variable:
        dtype, page = self._series.dtype, self._page
        own = {"Y": page.tilelength or page.rowsperstrip, "X": page.tilewidth or page.imagewidth}
        fill = np.array(page.nodata).astype(dtype)[()]
        chunks = self._converted(own | {"S": self._lengths.get("S", 1)})
        return Variable(
            self.shape, dtype, None, fill, self._read, chunks, self.axes, None, self._locate
        )

    def _converted(self, lengths: dict[str, int]) -> tuple[int, ...]:
        """Convert a shape from the file's axes to OME-Zarr's."""
        return tuple(
            prod(n for letter, n in lengths.items() if self._targets.get(letter) == axis)
            for axis in self.axes
        )

    def _check(self, page: Any) -> None:
        """Note the file that holds a page. Raises InvalidError if the page is not all there."""
        if page is None:  # tifffile would give zeros.
            raise InvalidError(
                f"{self.files[0].location} lacks some planes of its image: it is cut short, or "
                "other files of the image are missing"
            )
        if page.parent not in self._file_numbers:
            self._file_numbers[page.parent] = len(self.files)
            self.files.append(self.files[0].source.file(self._location_of(page.parent)))
        file = self.files[self._file_numbers[page.parent]]
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file.size:
            raise InvalidError(f"{file.location} is cut short")

    def _location_of(self, other: Any) -> str:
        """Return another file of the image by way of the first's folder, which may be a symlink."""
        real = Path(other.filehandle.path)
        beside = Path(self.files[0].location).with_name(real.name)
        return str(beside if beside.exists() and beside.samefile(real) else real)

    @cached_property
    def _array(self) -> Any:
        return zarr.open(self._series.aszarr(level=0), mode="r")

    def _read(self, region: Region) -> Array:
        parts, samples = dict(zip(self.axes, region, strict=True)), self._lengths.get("S", 1)
        wanted = parts.get("c", slice(0, 1))
        channels = slice(wanted.start // samples, -(-wanted.stop // samples))
        parts["c"] = channels
        values = self._array[
            tuple(slice(None) if a == "S" else parts[self._targets[a]] for a in self._lengths)
        ]
        letters = list(self._lengths)
        order = sorted(letters, key=lambda a: (self.axes.index(self._targets[a]), a == "S"))
        shape = self._converted(dict(zip(letters, values.shape, strict=True)))
        values = values.transpose([letters.index(a) for a in order]).reshape(shape)
        skipped = channels.start * samples
        within = slice(wanted.start - skipped, wanted.stop - skipped)
        return np.asarray(values[tuple(within if a == "c" else slice(None) for a in self.axes)])

    def _locate(self) -> Ranges:
        page, series = self._page, self._series
        dtype = series.dtype.newbyteorder(series.parent.byteorder)
        if page.compression not in _STAGES:
            raise UnsupportedError(
                f"Zarr has no codec for its compression, {page.compression.name}"
            )
        if page.predictor != 1 or page.fillorder != 1 or page.bitspersample != dtype.itemsize * 8:
            raise UnsupportedError("Zarr has no codec for its predictor or its packed bits")
        outer = list(self._lengths)[: len(series.shape) - len(page.shape)]
        if series.axes[len(outer) :] != page.axes or "Z" in page.axes or series.transform:
            raise UnsupportedError("its pages are not the planes of its image")
        codecs = codecs_for(dtype, _STAGES[page.compression])
        cut, segments = self._contiguous() if page.is_contiguous else self._segments()
        # Number every segment by the file's axes, and then by OME-Zarr's.
        steps = dict.fromkeys(outer, 1) | dict(zip(page.axes, cut, strict=True))
        grid = [-(-self._lengths[letter] // step) for letter, step in steps.items()]
        indexes = dict(zip(steps, np.indices(grid).reshape(len(grid), -1), strict=True))
        positions = np.zeros((len(self.axes), prod(grid)), int)
        for letter in sorted(steps, key=lambda a: a == "S"):
            row = positions[self.axes.index(self._targets[letter])]
            row[:] = row * grid[list(steps).index(letter)] + indexes[letter]
        if page.axes.endswith("S"):  # The samples of each pixel lie together.
            order = sorted(range(len(self.axes)), key=lambda n: self.axes[n] == "c")
            codecs = [{"name": "transpose", "configuration": {"order": order}}, *codecs]
        table = np.column_stack([positions.T, segments])
        return Ranges(self._converted(steps), codecs, self.files, table[table[:, -1] != 0])

    def _contiguous(self) -> tuple[Sequence[int], Array]:
        """Return a chunk shape for uncompressed pages, and each chunk's file, offset and size."""
        page, series = self._page, self._series
        count = prod(series.shape) // prod(page.shape)
        if series.dataoffset is not None:  # A large ImageJ file describes only its first page.
            offsets = series.dataoffset + np.arange(count) * page.nbytes
            starts = np.column_stack([np.zeros(count, int), offsets])
        else:
            starts = np.array([(self._file_numbers[p.parent], p.dataoffsets[0]) for p in series])
        if page.axes.startswith("S"):  # Each chunk has one channel.
            planes = np.arange(page.shape[0]) * (page.nbytes // page.shape[0])
            starts = starts[:, None] + np.column_stack([0 * planes, planes])
        pages = Contiguous((count, *page.shape), series.dtype.itemsize, [], self.files, starts)
        ranges = pages.cut(pages.chunks)
        assert ranges is not None
        return pages.chunks[1:], ranges.table[:, -3:]

    def _segments(self) -> tuple[Sequence[int], Array]:
        """Return the shape of a strip or a tile, and the file, offset and size of each."""
        page = self._page
        own = {"Y": page.tilelength or page.rowsperstrip, "X": page.tilewidth or page.imagewidth}
        own["S"] = page.samplesperpixel if page.axes.endswith("S") else 1
        table = np.concatenate(
            [
                np.column_stack(
                    np.broadcast_arrays(
                        self._file_numbers[p.parent], p.dataoffsets, p.databytecounts
                    )
                )
                for p in self._series
            ]
        ).astype(int)
        if not page.is_tiled and page.imagelength % own["Y"]:  # The last strip is not padded.
            strips = -(-page.imagelength // own["Y"])
            table[strips - 1 :: strips, -1] = COPY
        return [own[letter] for letter in page.axes], table
