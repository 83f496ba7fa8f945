"""Reads and writes the elements of a `json` array as Python values instead of JSON text."""

from typing import Any

import numpy as np
import zarr
from zarr.abc.codec import BaseCodec

from zarrbase.errors import InvalidError, InvalidValueError
from zarrbase.extensions.elements import Array
from zarrbase.extensions.interleaved import CheckedVLenUTF8Codec
from zarrbase.extensions.json_type import Json, from_text, to_text


class JsonValues:
    """A view of a zarr array of the `json` data type, whose elements are Python values.

    Get one from `json_values` or `create_json_array`. Index it as you would the zarr array, which
    is its `array`. Reading one element gives its value, and reading several gives a numpy object
    array. To set several, assign lists nested as deeply as the selection, or one value that is not
    a list, which is then repeated.

    Assigning raises `InvalidError` if the lists do not have the selection's shape, or for a value
    that JSON cannot hold, such as NaN or bytes. As in Python's `json`, a tuple becomes a list and a
    numeric key becomes text.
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
        """The shape of the zarr array."""
        return self.array.shape

    @property
    def fill_value(self) -> Any:
        """The Python value of an element that has never been written."""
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
        """Grow the array along its first axis by the list of rows `values`.

        In a one-dimensional array, each row is one element. Raises `InvalidError` if `values` is
        not a list, or if the rows do not match the array's other dimensions.
        """
        if not _is_list(values):
            raise InvalidValueError("append takes a list of rows")
        self.array.append(_texts(values, (len(values), *self.shape[1:])))

    def _shape_of(self, selection: Any) -> tuple[int, ...]:
        """Return a selection's shape. With a list among the indexes, zarr differs from numpy."""
        if isinstance(selection, tuple) and any(map(_is_list, selection)):
            blank = zarr.zeros(self.shape, chunks=self.shape, dtype="bool")
            return tuple(np.shape(blank[selection]))
        return tuple(np.broadcast_to(0, self.shape)[selection].shape)


def json_values(array: zarr.Array[Any]) -> JsonValues:
    """Wrap a zarr array of the `json` data type, to read and write its elements as Python values.

    Returns a `JsonValues`, whose elements are dicts, lists, numbers, text, booleans or None. zarr
    alone would give each element's JSON text. Raises `InvalidError` for any other data type.
    """
    return JsonValues(array)


def create_json_array(store: Any, *, fill_value: Any = None, **options: Any) -> JsonValues:
    """Create a zarr array of the `json` data type, and return it as a `JsonValues`.

    `store` is any store or path that zarr accepts, and needs no zarrbase server. `options` are
    those of `zarr.create_array`, such as `shape` and `chunks`, but not `dtype`. `fill_value` is a
    Python value, not JSON text.

    Raises `InvalidError` for Zarr v2, for a `bytes` or `vlen-bytes` serializer, or for a
    `fill_value` that JSON cannot hold.
    """
    if options.get("zarr_format", 3) != 3:
        raise InvalidError("the json data type needs zarr_format=3")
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
    """Encode nested lists of values as an array of JSON text with this shape."""
    items = [value]
    for length in shape:
        if not all(_is_list(item) and len(item) == length for item in items):
            raise InvalidValueError(f"nest the lists to match the selection's shape, {shape}")
        items = [inner for item in items for inner in item]
    return np.array(list(map(to_text, items)), Json().to_native_dtype()).reshape(shape)
