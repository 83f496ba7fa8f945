"""Decodes chunks with a v2 array's filters and compressor, and translates those to v3 codecs."""

import re
from typing import Any

import numcodecs
import numpy as np
from numcodecs.compat import ensure_contiguous_ndarray

from zarrbase.transfer.report import UnsupportedError, brief
from zarrbase.transfer.v2_to_v3 import v2types
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array

type Codec = dict[str, Any]

# For each array filter, the settings that name its input dtype and its output dtype.
_FILTERS = {
    **dict.fromkeys(("delta", "fixedscaleoffset", "quantize"), ("dtype", "astype")),
    "astype": ("decode_dtype", "encode_dtype"),
    **dict.fromkeys(("bitround", "packbits"), ("", "")),
}
_SERIALIZERS = ("zfpy", "pcodec")
_ON_BYTES = (
    *("blosc", "gzip", "zstd", "zlib", "bz2", "lzma", "lz4", "shuffle"),
    *("crc32", "crc32c", "adler32", "fletcher32", "jenkins_lookup3"),
)
_SHUFFLES = {0: "noshuffle", 1: "shuffle", 2: "bitshuffle"}


class NeedsRewrite(UnsupportedError):
    """No v3 codec chain can read the existing chunks, but v3 can store their values."""


def stages_of(content: dict[str, Any]) -> list[Codec]:
    """Return the array's filters, followed by its compressor.

    Raises UnsupportedError for a codec that is malformed, not installed or unsafe to run.
    """
    filters, last = content.get("filters") or [], content.get("compressor")
    stages: Any = (
        [*filters, *([] if last is None else [last])] if isinstance(filters, list) else [None]
    )
    if not all(isinstance(stage, dict) and isinstance(stage.get("id"), str) for stage in stages):
        raise UnsupportedError("its filters or its compressor are not objects with an id")
    for stage in stages:
        if re.search("pickle|dill", stage["id"], re.IGNORECASE):
            raise UnsupportedError(
                "its values are pickles, which could run code and are never loaded"
            )
        try:
            numcodecs.get_codec(stage)
        except numcodecs.errors.UnknownCodecError:
            raise UnsupportedError(
                f"its codec {stage['id']} is not installed, so it cannot be checked"
            ) from None
        except (TypeError, ValueError) as error:
            raise UnsupportedError(
                f"the settings of its codec {stage['id']} are wrong: {brief(error)}"
            ) from None
    return list(stages)


def decode(data: bytes, stages: list[Codec], dtype: DType, shape: list[int], order: Any) -> Array:
    """Decode one chunk by the v2 specification, without using zarr."""
    chunk: Any = data
    for stage in reversed(stages):
        chunk = numcodecs.get_codec(stage).decode(chunk)
    if not dtype.hasobject:
        chunk = ensure_contiguous_ndarray(chunk).view("u1").view(dtype)
    # A JSON chunk has its own shape, whatever the order.
    found: Array = chunk if chunk.shape == tuple(shape) else chunk.reshape(shape, order=order)
    return found


def chain(stages: list[Codec], dtype: DType, objects: str | None) -> list[Codec]:
    """Return the v3 codecs that read the same bytes, or raise NeedsRewrite if there are none.

    The caller adds the `transpose` codec for Fortran order.
    """
    rest, codecs = list(stages), []
    if objects:
        name = rest.pop(0)["id"]
        if not name.startswith("vlen-"):
            raise NeedsRewrite(f"v3 has no codec for {name}")
        return [{"name": name, "configuration": {}}, *(_on_bytes(stage, 1) for stage in rest)]
    while rest and rest[0]["id"] in _FILTERS:
        more, dtype = _filter(rest.pop(0), dtype)
        codecs += more
    orders = v2types.byte_orders(dtype)
    if len(orders) > 1:
        raise NeedsRewrite("its fields differ in byte order, and v3 has one for a whole struct")
    if rest and rest[0]["id"] in _SERIALIZERS:
        return [*codecs, _wrapped(rest[0]), *(_on_bytes(stage, 1) for stage in rest[1:])]
    codecs.append(bytes_codec(orders.pop() if orders else None))
    return codecs + [_on_bytes(stage, 1 if n else dtype.itemsize) for n, stage in enumerate(rest)]


def bytes_codec(endian: str | None) -> Codec:
    return {"name": "bytes", **({"configuration": {"endian": endian}} if endian else {})}


def _filter(stage: Codec, dtype: DType) -> tuple[list[Codec], DType]:
    """Return the v3 codecs for one array filter, and the dtype of its output.

    A v3 filter sees native values, so the byte order moves from the filter to the `bytes` codec.
    """
    takes, gives = _FILTERS[stage["id"]]
    if not takes:
        return [_wrapped(stage)], np.dtype("u1") if stage["id"] == "packbits" else dtype
    if np.dtype(stage[takes]) != dtype:
        raise NeedsRewrite(f"its filter {stage['id']} takes the bytes of {dtype} for another type")
    made = np.dtype(stage.get(gives) or dtype)
    before, after = (v2types.little(each).str for each in (dtype, made))
    if stage["id"] == "quantize" and before != after:
        # zarr's quantize cannot change the type.
        cast = {"id": "astype", "decode_dtype": before, "encode_dtype": after}
        return [_wrapped(stage | {takes: before, gives: before}), _wrapped(cast)], made
    return [_wrapped(stage | {takes: before, gives: after})], made


def _on_bytes(stage: Codec, item_bytes: int) -> Codec:
    if (name := stage["id"]) not in _ON_BYTES:
        where = "in that place" if name in _FILTERS or name in _SERIALIZERS else "at all"
        raise NeedsRewrite(f"v3 has no codec for {name} {where}".removesuffix(" at all"))
    own = numcodecs.get_codec(stage).get_config()  # With numcodecs' defaults, which are not zarr's.
    if name == "blosc":
        shuffle = _SHUFFLES.get(own["shuffle"], "bitshuffle" if item_bytes == 1 else "shuffle")
        settings = {key: own[key] for key in ("cname", "clevel", "blocksize")}
        settings |= {"shuffle": shuffle, "typesize": item_bytes}
    elif name == "gzip":
        settings = {"level": own["level"] if own["level"] >= 0 else 6}
    elif name == "zstd":
        settings = {"level": own["level"], "checksum": bool(own.get("checksum"))}
    elif name == "crc32c" and own.get("location", "end") == "end":
        return {"name": name}
    else:
        return _wrapped(own)
    return {"name": name, "configuration": settings}


def _wrapped(stage: Codec) -> Codec:
    settings = {key: value for key, value in stage.items() if key != "id"}
    return {"name": f"numcodecs.{stage['id']}", "configuration": settings}
