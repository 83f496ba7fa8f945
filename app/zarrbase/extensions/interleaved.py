"""The codecs that write each element after its length: `zarrs.vlen_v2`, and `vlen-utf8`."""

from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, Self

from zarr import codecs
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer
from zarr.dtype import VariableLengthBytes

from zarrbase.extensions import elements
from zarrbase.extensions.json_type import Json


@dataclass(frozen=True)
class VLenUTF8Codec(ArrayBytesCodec):
    """`zarrs.vlen_v2`. zarr takes a codec for `string` only if its class has this name."""

    name: ClassVar[str] = "zarrs.vlen_v2"

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls()

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "configuration": {}}

    def validate(self, *, shape: Any, dtype: Any, chunk_grid: Any) -> None:
        elements.check_data_type(dtype, self.name)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError

    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        # numcodecs would make room for as many elements as the chunk says it has.
        count = int.from_bytes(chunk_bytes[:4].to_bytes(), "little")
        if count != prod(chunk_spec.shape) or len(chunk_bytes) < 4 * (count + 1):
            raise elements.damaged(f"it does not hold {prod(chunk_spec.shape):,} elements")
        try:
            return await _zarrs_own(chunk_spec)._decode_single(chunk_bytes, chunk_spec)
        except ValueError as error:
            raise elements.damaged(str(error)) from None

    async def _encode_single(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer | None:
        elements.check_values(chunk_array.as_numpy_array(), chunk_spec.dtype)
        return await _zarrs_own(chunk_spec)._encode_single(chunk_array, chunk_spec)


@dataclass(frozen=True)
class CheckedVLenUTF8Codec(VLenUTF8Codec):
    """`vlen-utf8`, which takes only JSON for the json data type."""

    name: ClassVar[str] = "vlen-utf8"

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Any:
        return self if isinstance(array_spec.dtype, Json) else codecs.VLenUTF8Codec()


CheckedVLenUTF8Codec.__name__ = VLenUTF8Codec.__name__  # zarr checks the name of the class.


def _zarrs_own(chunk_spec: ArraySpec) -> ArrayBytesCodec:
    is_bytes = isinstance(chunk_spec.dtype, VariableLengthBytes)
    return codecs.VLenBytesCodec() if is_bytes else codecs.VLenUTF8Codec()
