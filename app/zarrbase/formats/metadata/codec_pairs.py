"""The table of which data types work with which array-to-bytes codecs, and a check against it.

Other kinds of codec do not depend on the data type.
"""

from dataclasses import dataclass
from typing import Any, Literal

from zarrbase.errors import InvalidError
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.nodes import SHARDING, name_of, setting_of

type Standing = Literal["core", "registered", "proposed", "unregistered"]

_CORE = "https://zarr-specs.readthedocs.io/en/latest/v3"
_REGISTRY = "https://github.com/zarr-developers/zarr-extensions"
_ZARRS = "https://docs.rs/zarrs/latest/zarrs/array/codec/array_to_bytes"
_ZARR_PYTHON = "https://zarr.readthedocs.io/en/stable/user-guide/data_types/"


@dataclass(frozen=True, slots=True)
class Extension:
    """A data type with its codecs, or a codec with its data types."""

    name: str
    standing: Standing
    specification: str
    goes_with: list[str]


@dataclass(frozen=True, slots=True)
class Table:
    data_types: list[Extension]
    codecs: list[Extension]


def _registered(folder: str, *names: str) -> dict[str, tuple[Standing, str]]:
    return {name: ("registered", f"{_REGISTRY}/tree/main/{folder}/{name}") for name in names}


_NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_NUMBERS += ["float16", "float32", "float64", "complex64", "complex128"]
_FIXED: dict[str, tuple[Standing, str]] = {
    **dict.fromkeys(["bool", *_NUMBERS], ("core", f"{_CORE}/data-types/")),
    **_registered(
        "data-types", "numpy.datetime64", "numpy.timedelta64", "fixed_length_utf32", "struct"
    ),
    **dict.fromkeys(["null_terminated_bytes", "raw_bytes"], ("unregistered", _ZARR_PYTHON)),
}
_VARIABLE: dict[str, tuple[Standing, str]] = {
    **_registered("data-types", "string", "bytes"),
    "variable_length_bytes": ("unregistered", _ZARR_PYTHON),  # zarr-python's name for `bytes`.
    "json": ("proposed", f"{_REGISTRY}/pull/9"),
}
_CODECS: dict[str, tuple[Standing, str]] = {
    "bytes": ("core", f"{_CORE}/codecs/bytes/"),
    **_registered("codecs", "vlen-utf8", "vlen-bytes"),
    "zarrs.vlen": ("proposed", f"{_ZARRS}/vlen/"),
    "zarrs.vlen_v2": ("proposed", f"{_ZARRS}/vlen_v2/"),
}
_TAKES = {
    "bytes": list(_FIXED),
    "vlen-utf8": ["string", "json"],
    "vlen-bytes": ["bytes", "variable_length_bytes"],
    **dict.fromkeys(["zarrs.vlen", "zarrs.vlen_v2"], list(_VARIABLE)),  # noqa: RUF024
}


def codecs_for(data_type: str) -> list[str]:
    return [codec for codec, taken in _TAKES.items() if data_type in taken]


def table() -> Table:
    return Table(
        [
            Extension(name, *source, codecs_for(name))
            for name, source in (_FIXED | _VARIABLE).items()
        ],
        [Extension(name, *source, _TAKES[name]) for name, source in _CODECS.items()],
    )


def check(document: Document) -> Document:
    """Return `document`, or raise InvalidError if its codec cannot store its data type.

    A data type or a codec that is not in the table always passes.
    """
    data_type = name_of(document.content.get("data_type")) or ""
    codec = _serializer(document.content.get("codecs")) if document.kind == "array" else None
    if codec in _TAKES and (fitting := codecs_for(data_type)) and codec not in fitting:
        raise InvalidError(
            f"{document.key}: the data type {data_type} cannot be stored by the codec {codec}; "
            f"use {' or '.join(fitting)}"
        )
    return document


def _serializer(codecs: Any) -> str | None:
    """Return the name of the first codec other than `transpose`, looking inside shards.

    The search stops there, since any other codec may change the data type.
    """
    for codec in codecs if isinstance(codecs, list) else ():
        if (name := name_of(codec)) == SHARDING:
            return _serializer(setting_of(codec, "codecs"))
        if name != "transpose":
            return name
    return None
