"""Reading and writing a json array's elements as Python values."""

from typing import Any

import numpy as np
import zarr

from zarrbase.errors import InvalidValueError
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
        shape = np.broadcast_to(0, self.shape)[selection].shape
        if shape and not isinstance(value, list | tuple | np.ndarray):
            shape = ()
        self.array[selection] = _texts(value, shape)

    def append(self, values: Any) -> None:
        """Add rows along the first axis."""
        self.array.append(_texts(values, (len(values), *self.shape[1:])))


def json_values(array: zarr.Array[Any]) -> JsonValues:
    """The elements of an array of the json data type, as dicts, lists, numbers, text and None."""
    return JsonValues(array)


def create_json_array(store: Any, *, fill_value: Any = None, **options: Any) -> JsonValues:
    """As `zarr.create_array`, for the json data type and in any store. `fill_value` is a value."""
    options.setdefault("serializer", CheckedVLenUTF8Codec())
    return JsonValues(
        zarr.create_array(store, dtype="json", fill_value=to_text(fill_value), **options)
    )


def _texts(value: Any, shape: tuple[int, ...]) -> Array:
    items = [value]
    for length in shape:
        if not all(
            isinstance(item, list | tuple | np.ndarray) and len(item) == length for item in items
        ):
            raise InvalidValueError(f"the selection has the shape {shape}, and the lists do not")
        items = [inner for item in items for inner in item]
    return np.array(list(map(to_text, items)), Json().to_native_dtype()).reshape(shape)
