"""Turns a DataFrame into the columns and rows of an annotation."""

from typing import Any

import numpy as np
import pandas as pd

from zarrbase.errors import InvalidError


def table_of(frame: Any, key: str) -> dict[str, Any]:
    """Return the message for a DataFrame, or for what makes one, such as a list of dicts."""
    try:
        frame = pd.DataFrame(frame)
    except (TypeError, ValueError) as error:
        raise InvalidError(f"the table must be a file or a DataFrame: {error}") from None
    if key in frame.index.names and key not in frame.columns:
        frame = frame.reset_index(key)
    names = [".".join(filter(None, map(str, n))) if type(n) is tuple else str(n) for n in frame]
    columns = [_cells(frame.iloc[:, place]) for place in range(len(names))]
    return {"columns": names, "rows": list(map(list, zip(*columns, strict=True)))}


def _cells(series: Any) -> list[Any]:
    """Return a column's values, with None for a missing one. Narrow numbers keep their type."""
    dtype = getattr(series.dtype, "numpy_dtype", series.dtype)
    is_narrow = isinstance(dtype, np.dtype) and dtype.kind in "iufc"
    is_narrow = is_narrow and dtype.name not in ("int64", "float64", "complex128")
    pairs = zip(series.tolist(), series.isna(), strict=True)
    return [None if is_missing else dtype.type(v) if is_narrow else v for v, is_missing in pairs]
