"""The `json` data type for zarr-python. zarr holds each element as its JSON text."""

import json
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import zarr
from zarr.core.dtype.common import HasObjectCodec
from zarr.dtype import ZDType
from zarr.errors import DataTypeValidationError

from zarrbase.errors import InvalidValueError

_ZARR_CODEC = "zarr.codecs.vlen_utf8.VLenUTF8Codec"
_CHECKED_CODEC = "zarrbase.extensions.interleaved.CheckedVLenUTF8Codec"


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _numpy_to_python(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUTO":
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _check_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("two keys of a dict become the same JSON string")


_KEY_CHECKER = json.JSONDecoder(object_pairs_hook=_check_keys)
_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)
_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_numpy_to_python
)


def to_text(value: object) -> str:
    """Encode a value as JSON text. Raises `InvalidValueError` if JSON cannot hold it."""
    try:
        if "{" in (text := _ENCODER.encode(value)):
            _KEY_CHECKER.decode(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValueError(
            f"this {type(value).__name__} cannot be an element of a json array: {error}"
        ) from None
    # UTF-8 cannot hold a lone surrogate, so write the equivalent JSON escape.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def from_text(text: str) -> Any:
    """Decode an element's text. Raises `InvalidValueError` unless it is strict JSON."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(
            f"the element {text!r:.60} is not JSON text ({error}). zarr holds a json element as "
            "its text; zarrbase.json_values(array) takes and gives values."
        ) from None


@dataclass(frozen=True, kw_only=True)
class Json(ZDType[np.dtypes.StringDType, str], HasObjectCodec):  # type: ignore[type-var]
    """The Zarr v3 data type `json`, whose in-memory form is numpy's variable-length string."""

    dtype_cls = np.dtypes.StringDType  # type: ignore[assignment]
    _zarr_v3_name: ClassVar[Literal["json"]] = "json"
    object_codec_id: ClassVar[str] = "vlen-utf8"

    def __post_init__(self) -> None:
        # zarr's own codec stores any text, so register one that checks for JSON. It defers to
        # zarr's codec for every other data type.
        if zarr.config.get("codecs").get("vlen-utf8") == _ZARR_CODEC:
            zarr.config.set({"codecs.vlen-utf8": _CHECKED_CODEC})

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        # Unpickling runs `__post_init__`, since a shard unpickled later finds codecs by name.
        return type(self), ()

    @classmethod
    def from_native_dtype(cls, dtype: Any) -> Self:
        raise DataTypeValidationError(f"{dtype} is not json, which must be asked for by name")

    def to_native_dtype(self) -> np.dtypes.StringDType:
        return np.dtypes.StringDType(coerce=False)  # Coercion would store a dict's repr.

    @classmethod
    def _from_json_v2(cls, data: Any) -> Self:
        raise DataTypeValidationError("the json data type needs zarr_format=3")

    @classmethod
    def _from_json_v3(cls, data: Any) -> Self:
        if data not in ("json", {"name": "json"}, {"name": "json", "configuration": {}}):
            raise DataTypeValidationError(f"{data!r} is not json")
        return cls()

    def to_json(self, zarr_format: Any) -> Any:
        if zarr_format != 3:
            raise ValueError("the json data type needs zarr_format=3")
        return self._zarr_v3_name

    def _check_scalar(self, data: object) -> bool:
        return isinstance(data, str)

    def cast_scalar(self, data: object) -> str:
        return to_text(from_text(data) if isinstance(data, str) else data)

    def default_scalar(self) -> str:
        return "null"

    def from_json_scalar(self, data: Any, *, zarr_format: Any) -> str:
        return to_text(data)

    def to_json_scalar(self, data: object, *, zarr_format: Any) -> Any:
        return from_text(self.cast_scalar(data))
