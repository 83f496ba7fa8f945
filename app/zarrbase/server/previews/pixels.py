"""Reduces a plane of values to a picture's pixels, without losing what stands out."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from zarrbase.values.elements import Array

_RARE = 0.02
_OUTLIER = 3  # A value stands out if it is this many usual spreads away from its surroundings.


def reduced(values: Array, edges: Sequence[Array]) -> Array:
    """Return one value for each block between `edges`. NaN marks a missing value.

    It is the block's mean, unless a value stands out, such as a hot pixel or a dead column.
    """
    if all(len(own) > size for own, size in zip(edges, values.shape, strict=True)):
        return values
    is_known = ~np.isnan(values)
    low, high = (by_block(extreme, values, edges) for extreme in (np.fmin, np.fmax))
    counts = np.outer(np.diff(edges[0]), np.diff(edges[1]))
    most = int(counts.max())
    shares = values / most  # Dividing first keeps the sums of the largest floats finite.
    if not is_known.all():
        counts, shares = (
            by_block(np.add, is_known.astype("i4"), edges),
            np.where(is_known, shares, 0),
        )
    mean = by_block(np.add, shares, edges) * (most / counts)
    usual = _surroundings(mean)
    extreme = np.where(high - usual >= usual - low, high, low)
    stands_out = abs(extreme - usual) > _OUTLIER * np.nanmedian(high - low)
    found: Array = np.where(stands_out, extreme, mean.clip(low, high))
    for axis, own in enumerate(edges):
        # A missing row or column stands out too, unless there are so many that they hide the data.
        if (is_blank := ~is_known.any(1 - axis)).sum() <= _RARE * len(own):
            found.swapaxes(0, axis)[np.logical_or.reduceat(is_blank, own[:-1])] = np.nan
    return found


def sampled(values: Array, edges: Sequence[Array]) -> Array:
    """Return the middle value of each block."""
    return values[np.ix_(*((own[:-1] + own[1:]) // 2 for own in edges))]


def by_block(operation: np.ufunc, values: Array, edges: Sequence[Array]) -> Array:
    if values.ndim > 1:  # Whole rows at a time are five times as fast as `reduceat` is here.
        values = np.stack([operation.reduce(values[a:b]) for a, b in pairwise(edges[0])])
    return operation.reduceat(values, edges[-1][:-1], -1)


def _surroundings(plane: Array) -> Any:
    """Return the mean of each value and its eight neighbours."""
    padded, (rows, columns) = np.pad(plane, 1, "edge"), plane.shape
    shifted = [padded[a : a + rows, b : b + columns] for a, b in product(range(3), repeat=2)]
    return np.nanmean(np.stack(shifted) / 9, 0) * 9
