"""Draws values as an image, a line or a table."""

import base64
import io
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from zarrbase.formats import labels
from zarrbase.server.previews.pictures import Picture
from zarrbase.values.elements import Array

_PIXELS, _WIDTH, _HEIGHT, _FIELDS = 1024, 800, 240, 30
# From dark to light, so that it reads without colour too. The stylesheet's scale repeats it.
_STOPS = np.array([(16, 18, 56), (42, 74, 150), (26, 146, 156), (140, 208, 112), (255, 246, 184)])
_PALETTE = np.stack(
    [np.interp(np.linspace(0, 4, 255), range(5), channel) for channel in _STOPS.T], -1
).astype("u1")
_BLANK = 255


def image(frame: Picture, values: Array) -> Picture:
    """Draw an image. Its scale leaves out the most extreme pixels, which would flatten the rest."""
    if (step := -(-max(values.shape) // _PIXELS)) > 1:
        for axis, size in enumerate(values.shape):
            values = np.fmax.reduceat(values, np.arange(0, size, step), axis)
        frame = replace(frame, note=f"A pixel is the greatest of {step} × {step}. {frame.note}")
    is_known = np.isfinite(values)
    if not is_known.any():
        return _empty(frame)
    low, high = np.percentile(values[is_known], [0.1, 99.9], method="nearest")
    if low == high:
        low, high = values[is_known].min(), values[is_known].max()
    levels = np.where(is_known, _scaled(values, low, high).clip(0, 1) * (_BLANK - 1), _BLANK)
    drawn = Image.fromarray(levels.astype("u1"))
    drawn.putpalette(_PALETTE.tobytes() + bytes(3))
    png = _png(drawn, transparency=_BLANK)
    return replace(frame, image=png, ends=labels.apart(low, high))


def colours(frame: Picture, values: Array) -> Picture:
    drawn = Image.fromarray(values)
    drawn.thumbnail((_PIXELS, _PIXELS))
    return replace(frame, image=_png(drawn))


def line(frame: Picture, values: Array) -> Picture:
    """Draw a line. Each column spans its least and greatest value, so that no spike is lost."""
    values = np.where(np.isfinite(values), values, np.nan)
    if np.isnan(values).all():
        return _empty(frame)
    low, high = np.nanmin(values), np.nanmax(values)
    heights = _HEIGHT * (1 - _scaled(values, low, high))
    starts = np.unique(np.linspace(0, len(values) - 1, _WIDTH).astype(int))
    ends = np.fmax.reduceat(heights, starts), np.fmin.reduceat(heights, starts)
    path, pen = [], "M"
    for x, bottom, top in zip(starts * _WIDTH / max(len(values) - 1, 1), *ends, strict=True):
        path += [] if np.isnan(top) else [f"{pen}{x:.1f} {bottom:.1f}V{top:.1f}"]
        pen = "M" if np.isnan(top) else "L"
    return replace(frame, line="".join(path), ends=labels.apart(low, high))


def table(frame: Picture, values: Array) -> Picture:
    rows = values.reshape(len(values) if values.ndim else 1, -1)
    first = frame.drawn[0].start if frame.drawn else 0
    if names := list(values.dtype.names or ())[:_FIELDS]:
        header, cells = names, [[row[0][name] for name in names] for row in rows]
    elif len(frame.drawn) == 2:
        header, cells = list(map(str, range(frame.drawn[1].start, frame.drawn[1].stop))), list(rows)
    else:
        header, cells = ["value"], list(rows)
    return replace(
        frame,
        header=[frame.drawn[0].name if frame.drawn else "", *header],
        rows=[
            [str(n) if frame.drawn else "", *(labels.cut(str(cell), 300) for cell in row)]
            for n, row in enumerate(cells, first)
        ],
    )


def _scaled(values: Array, low: float, high: float) -> Any:
    # Halves, since the span of the largest floats would overflow.
    return (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else values * 0 + 0.5


def _empty(frame: Picture) -> Picture:
    return replace(frame, note="Every value here is missing, NaN or infinite.")


def _png(drawn: Image.Image, **options: Any) -> str:
    drawn.save(file := io.BytesIO(), "PNG", compress_level=1, **options)
    return base64.b64encode(file.getvalue()).decode()
