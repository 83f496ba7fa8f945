"""Converts ordinary numpy numbers directly, since going through an array is much slower."""

from typing import Any

import numpy as np

_NAMES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_INTEGERS = {name: (np.dtype(name).type, np.iinfo(name).min, np.iinfo(name).max) for name in _NAMES}
_FLOATS = {
    name: (np.dtype(name).type, float(np.finfo(name).tiny), float(np.finfo(name).max))
    for name in ("float16", "float32", "float64")
}
NAMES = {kind: name for name, (kind, *_) in (*_INTEGERS.items(), *_FLOATS.items())}


def of_plain(plain: Any, name: str) -> Any:
    """Return a number as the named type, or None unless it plainly fits."""
    if type(plain) is int and (integer := _INTEGERS.get(name)):
        return integer[0](plain) if integer[1] <= plain <= integer[2] else None
    if type(plain) is float and (real := _FLOATS.get(name)):
        return real[0](plain) if real[1] <= abs(plain) <= real[2] or not plain else None
    return None
