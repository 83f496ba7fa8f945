"""Reading and writing a json array's elements as Python values."""

from typing import Any

import numpy as np
import zarr
from zarr.abc.codec import BaseCodec

from zarrbase.errors import InvalidError, InvalidValueError
from zarrbase.extensions.elements import Array
from zarrbase.extensions.interleaved import CheckedVLenUTF8Codec
from zarrbase.extensions.json_type import Json, from_text, to_text


class JsonValues:
    """It is indexed as its `array` is. One element is its value, and several are an object array.

    To set several, give lists nested as deeply as the selection, or one value that is no list.
    """

    def __init__(self, array: zarr.Array[Any]) -> None:
        if not isinstance(getattr(getattr(array, "metadata", None), "dtype", None), Json):
            raise InvalidValueError(f"{array!r} is not a zarr array of the json data type")
        self.array = array

    def __repr__(self) -> str:
        return f"zarrbase.json_values({self.array!r})"

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def fill_value(self) -> Any:
        return from_text(self.array.fill_value)

    def __getitem__(self, selection: Any) -> Any:
        texts = np.asarray(self.array[selection], np.dtypes.StringDType())
        values = np.fromiter(map(from_text, texts.ravel().tolist()), object, texts.size)
        return values.reshape(texts.shape) if texts.ndim else values[0]

    def __setitem__(self, selection: Any, value: Any) -> None:
        shape = self._shape_of(selection)
        if shape and not _is_list(value):
            shape = ()
        self.array[selection] = _texts(value, shape)

    def append(self, values: Any) -> None:
        """Add rows along the first axis."""
        if not _is_list(values):
            raise InvalidValueError("append takes a list of rows")
        self.array.append(_texts(values, (len(values), *self.shape[1:])))

    def _shape_of(self, selection: Any) -> tuple[int, ...]:
        """zarr and NumPy differ where a list stands among other indexes."""
        if isinstance(selection, tuple) and any(map(_is_list, selection)):
            blank = zarr.zeros(self.shape, chunks=self.shape, dtype="bool")
            return tuple(np.shape(blank[selection]))
        return tuple(np.broadcast_to(0, self.shape)[selection].shape)


def json_values(array: zarr.Array[Any]) -> JsonValues:
    """The elements of an array of the json data type, as dicts, lists, numbers, text and None."""
    return JsonValues(array)


def create_json_array(store: Any, *, fill_value: Any = None, **options: Any) -> JsonValues:
    """As `zarr.create_array`, for the json data type and in any store. `fill_value` is a value."""
    if options.get("zarr_format", 3) != 3:
        raise InvalidError("json is a data type of Zarr v3")
    given = options.get("serializer", "auto")
    described = given.to_dict() if isinstance(given, BaseCodec) else given
    if (name := described["name"] if isinstance(described, dict) else given) in (
        "auto",
        "vlen-utf8",
    ):
        options["serializer"] = CheckedVLenUTF8Codec()
    elif name in ("bytes", "vlen-bytes"):
        raise InvalidError(f"json does not go with {name}; see `zarrbase extensions json`")
    return JsonValues(
        zarr.create_array(store, dtype="json", fill_value=to_text(fill_value), **options)
    )


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _texts(value: Any, shape: tuple[int, ...]) -> Array:
    items = [value]
    for length in shape:
        if not all(_is_list(item) and len(item) == length for item in items):
            raise InvalidValueError(f"the selection has the shape {shape}, and the lists do not")
        items = [inner for item in items for inner in item]
    return np.array(list(map(to_text, items)), Json().to_native_dtype()).reshape(shape)
