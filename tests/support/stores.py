"""Zarr stores as files, written and read with no help from zarrbase."""

import itertools
import json

import numcodecs
import numpy as np
from zarr.core.sync import collect_aiterator


def files_of(folder):
    return {
        f.relative_to(folder).as_posix(): f.read_bytes() for f in folder.rglob("*") if f.is_file()
    }


def chunks_of(files):
    return {k: v for k, v in files.items() if not k.rpartition("/")[2].startswith((".z", "zarr"))}


def contents(store):
    return {key: store.load_bytes(key) for key in collect_aiterator(store.list())}


def write_json(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content, indent=1))


def write_v2(folder, data, chunks=None, attributes=None, nested=False, **given):
    """An array, by the v2 specification. Its shape must be a multiple of its chunks."""
    chunks = chunks or data.shape
    dtype = data.dtype.descr if data.dtype.names else data.dtype.str
    content = {"zarr_format": 2, "shape": data.shape, "chunks": chunks, "dtype": dtype}
    content |= {"order": "C", "fill_value": None, "filters": None, "compressor": None} | given
    write_json(folder / ".zarray", content)
    if attributes is not None:
        write_json(folder / ".zattrs", attributes)
    separator = "/" if nested else content.get("dimension_separator", ".")
    counts = (range(end // step) for end, step in zip(data.shape, chunks, strict=True))
    for position in itertools.product(*counts):
        region = tuple(
            slice(n * step, (n + 1) * step) for n, step in zip(position, chunks, strict=True)
        )
        chunk = np.array(data[(*region, ...)], order=content["order"])
        for stage in filter(None, [*(content["filters"] or ()), content["compressor"]]):
            chunk = numcodecs.get_codec(stage).encode(chunk)
        file = folder / (separator.join(map(str, position)) or "0")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(chunk.tobytes("A") if isinstance(chunk, np.ndarray) else chunk)
    return folder
