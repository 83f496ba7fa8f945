"""`@values`: the contents of scalars and small arrays."""

from math import prod
from typing import Any

import numpy as np

from zarrbase import limits
from zarrbase.conventions import cf
from zarrbase.conventions.interface import Convention, Subject

_NUMBERS = "bool", "int", "uint", "float", "numpy.datetime64", "struct"
_TEXTS = "string", "json", "fixed_length_utf32", "null_terminated_bytes", "bytes", "variable_length"


class SmallArrays(Convention):
    field = "@values"

    def derive(self, subject: Subject) -> list[Any] | None:
        dtype = subject.dtype or ""
        most = limits.SEARCHED_TEXTS if dtype.startswith(_TEXTS) else limits.SEARCHED_NUMBERS
        if subject.shape is None or not dtype.startswith(_NUMBERS + _TEXTS):
            return None
        if not 0 < prod(subject.shape) <= most:
            return None
        values = subject.read()
        if values.dtype == "S1" and values.ndim:  # netCDF stores a text as an array of letters.
            rows = np.ma.filled(values, b"").reshape(-1, values.shape[-1])
            return [b"".join(row).rstrip() for row in rows]
        found = np.asarray(values).ravel() if values.dtype.names else np.ma.compressed(values)
        if found.dtype.kind in "biufM":
            found = np.unique(found)
        if found.dtype.kind in "iuf" and cf.is_time(subject.attributes):
            found = cf.times(found, subject.attributes)
        if found.dtype.kind == "M":  # Text is indexed as the same instants, and more quickly.
            found = found.astype(np.promote_types(found.dtype, "M8[s]"))
            return np.datetime_as_string(found).tolist() or None
        return (list(found) if found.dtype.kind in "fV" else found.tolist()) or None
