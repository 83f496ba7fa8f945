"""Finds the byte ranges of an HDF5 dataset, and the Zarr codecs for its filters."""

from array import array
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.data_files.ranges import COPY, Contiguous, Ranges, Stored, codecs_for
from zarrbase.transfer.report import UnsupportedError
from zarrbase.transfer.v2_to_v3.v2codecs import Codec

_BLOSC_NAMES = "blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"
_BZIP2, _BLOSC, _ZSTD = 307, 32001, 32015


def locate(dataset: Any, file: DataFile, shape: Sequence[int]) -> Stored:
    """Return where a dataset's values lie. Raises UnsupportedError if they must be copied.

    `shape` is the array's, which is longer than the dataset's for an unfinished netCDF variable.
    """
    dtype, inner, own = (stored := dataset.dtype).base, stored.shape, dataset.shape
    if dtype.hasobject:
        raise UnsupportedError("its values vary in length")
    if not _is_plain(dataset.id.get_type(), dtype):
        raise UnsupportedError("HDF5 converts its values when it reads them")
    properties = dataset.id.get_create_plist()
    if properties.get_layout() == h5py.h5d.COMPACT:
        raise UnsupportedError("it is compact, so its values lie within the file's metadata")
    filters = map(properties.get_filter, range(properties.get_nfilters()))
    codecs = codecs_for(dtype, [_stage(number, given, name) for number, _, given, name in filters])
    if properties.get_layout() == h5py.h5d.CONTIGUOUS:
        if tuple(shape) != (*own, *inner):
            raise UnsupportedError("it is shorter than its dimension")
        starts = np.array([0, dataset.id.get_offset()])
        return Contiguous(tuple(shape), dtype.itemsize, codecs, [file], starts)

    found, chunks = array("q"), properties.get_chunk()
    # A chunk has a mask if a filter was skipped for it, as when compression would not have helped.
    dataset.id.chunk_iter(
        lambda c: found.extend((*c.chunk_offset, c.byte_offset, COPY if c.filter_mask else c.size))
    )
    rows = np.frombuffer(found, np.int64).reshape(-1, len(own) + 2)
    rows = rows[(rows[:, :-2] < own).all(axis=1)]
    corners, offsets, sizes = rows[:, :-2], rows[:, -2], rows[:, -1]
    if tuple(shape[: len(own)]) != own:  # The cells past the dataset's end need the fill value.
        crosses = np.minimum(corners + chunks, shape[: len(own)]) > own
        sizes = np.where(crosses.any(axis=1), COPY, sizes)
    zeros = np.zeros((len(rows), len(inner) + 1), np.int64)
    table = np.column_stack([corners // chunks, zeros, offsets, sizes])
    return Ranges((*chunks, *inner), codecs, [file], table)


def _is_plain(stored: Any, dtype: Any) -> bool:
    """Return whether a type's bytes in the file are those that h5py gives."""
    if isinstance(stored, h5py.h5t.TypeArrayID):
        return _is_plain(stored.get_super(), dtype.base)
    if isinstance(stored, h5py.h5t.TypeCompoundID) and dtype.names:
        members = map(stored.get_member_type, range(stored.get_nmembers()))
        return all(_is_plain(m, dtype[name]) for m, name in zip(members, dtype.names, strict=True))
    if isinstance(stored, h5py.h5t.TypeStringID):
        padding = stored.get_strpad()
        is_character = dtype.itemsize == 1 and padding == h5py.h5t.STR_NULLTERM
        return bool(padding == h5py.h5t.STR_NULLPAD or is_character)
    return bool(stored == h5py.h5t.py_create(dtype, logical=True))


def _stage(number: int, given: tuple[int, ...], name: bytes) -> Codec:
    """Return the numcodecs configuration for a filter."""
    match number, given:
        case h5py.h5z.FILTER_DEFLATE, (level, *_):
            return {"id": "zlib", "level": level}
        case h5py.h5z.FILTER_SHUFFLE, (size, *_):
            return {"id": "shuffle", "elementsize": size}
        case h5py.h5z.FILTER_FLETCHER32, _:
            return {"id": "fletcher32"}
        case _ if number == _ZSTD:
            return {"id": "zstd", "level": given[0] if given and given[0] <= 22 else 3}
        case _ if number == _BZIP2:
            return {"id": "bz2", "level": given[0] if given else 9}
        case _, (_, _, _, _, level, shuffle, compressor, *_) if number == _BLOSC:
            if compressor < len(_BLOSC_NAMES) and (cname := _BLOSC_NAMES[compressor]) != "snappy":
                return {"id": "blosc", "cname": cname, "clevel": level, "shuffle": shuffle}
    title = name.decode(errors="replace").partition(";")[0] or number
    raise UnsupportedError(f"Zarr has no codec for its filter, {title}")
