"""The `json` data type. To zarr, an element is its JSON text."""

import json
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import zarr
from zarr.core.dtype.common import HasObjectCodec
from zarr.dtype import ZDType
from zarr.errors import DataTypeValidationError

from zarrbase.errors import InvalidValueError

_OWN_CODEC = "zarr.codecs.vlen_utf8.VLenUTF8Codec"
_CHECKED_CODEC = "zarrbase.extensions.interleaved.CheckedVLenUTF8Codec"


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUTO":
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _check_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("two of its keys are the same as text")


_KEY_CHECKER = json.JSONDecoder(object_pairs_hook=_check_keys)
_DECODER = json.JSONDecoder(parse_constant=_refuse)
_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
)


def to_text(value: object) -> str:
    """Raises InvalidValueError for a value that JSON cannot hold."""
    try:
        if "{" in (text := _ENCODER.encode(value)):
            _KEY_CHECKER.decode(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValueError(
            f"this {type(value).__name__} cannot be an element: {error}"
        ) from None
    # UTF-8 cannot hold a lone surrogate, and its escape means the same.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def from_text(text: str) -> Any:
    """Raises InvalidValueError unless `text` is strict JSON."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(
            f"the element {text!r:.60} is not JSON text ({error}). zarr holds a json element as "
            "its text; zarrbase.json_values(array) takes and gives values."
        ) from None


@dataclass(frozen=True, kw_only=True)
class Json(ZDType[np.dtypes.StringDType, str], HasObjectCodec):  # type: ignore[type-var]
    dtype_cls = np.dtypes.StringDType  # type: ignore[assignment]
    _zarr_v3_name: ClassVar[Literal["json"]] = "json"
    object_codec_id: ClassVar[str] = "vlen-utf8"

    def __post_init__(self) -> None:
        # zarr's own codec stores any text. Ours gives way to it for every other data type.
        if zarr.config.get("codecs").get("vlen-utf8") == _OWN_CODEC:
            zarr.config.set({"codecs.vlen-utf8": _CHECKED_CODEC})

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()  # A shard that is unpickled after it looks its codecs up by name.

    @classmethod
    def from_native_dtype(cls, dtype: Any) -> Self:
        raise DataTypeValidationError(f"{dtype} is not json, which must be asked for by name")

    def to_native_dtype(self) -> np.dtypes.StringDType:
        return np.dtypes.StringDType(coerce=False)  # Or a dict would become its repr.

    @classmethod
    def _from_json_v2(cls, data: Any) -> Self:
        raise DataTypeValidationError("json is a data type of Zarr v3")

    @classmethod
    def _from_json_v3(cls, data: Any) -> Self:
        if data not in ("json", {"name": "json"}, {"name": "json", "configuration": {}}):
            raise DataTypeValidationError(f"{data!r} is not json")
        return cls()

    def to_json(self, zarr_format: Any) -> Any:
        if zarr_format != 3:
            raise ValueError("json is a data type of Zarr v3")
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
