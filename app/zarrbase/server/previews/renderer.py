"""Draws the values in a frame as an image, a line or a table."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from zarrbase.formats import labels
from zarrbase.server.previews import pixels, rulers
from zarrbase.server.previews.frames import Frame
from zarrbase.server.previews.pictures import Picture
from zarrbase.values.elements import Array

type Ends = tuple[float, float]

_FIELDS = 1000
# From dark to light, so that it reads without colour too. The stylesheet's scale repeats it.
_STOPS = np.array([(16, 18, 56), (42, 74, 150), (26, 146, 156), (140, 208, 112), (255, 246, 184)])
_PALETTE = np.stack(
    [np.interp(np.linspace(0, 4, 256), range(5), channel) for channel in _STOPS.T], -1
).astype("u1")
_MISSING, _LINE = (160, 160, 160), (26, 146, 156)


@dataclass(frozen=True, slots=True)
class Numbers:
    """A frame's decoded numbers, with a layer for each channel. NaN marks those that it lacks."""

    frame: Frame
    layers: list[Array]
    is_unwritten: Array
    is_all_fill: bool


def numbers_in(frame: Frame) -> Numbers:
    """Read a frame's numbers. An image's are reduced to its pixels."""
    array, layers, holes, is_all_fill = frame.array, [], [], True
    for window in frame.windows:
        values = array.read(window)
        is_all_fill &= bool(array.is_fill(values).all())
        holes.append(frame.arranged(hole := array.unwritten(window, values)))
        decoded: Any = array.decoded(abs(values) if values.dtype.kind == "c" else values)
        floats = decoded.data.astype(np.result_type(decoded.dtype, "f4"))
        floats[np.ma.getmaskarray(decoded) | hole | np.isinf(floats)] = np.nan
        layer = frame.arranged(floats)
        layers += list(np.moveaxis(layer, 2, 0)) if layer.ndim == 3 else [layer]
    is_unwritten = np.logical_and.reduce(holes)
    if is_unwritten.ndim > 1:
        is_unwritten = is_unwritten.all(2) if is_unwritten.ndim == 3 else is_unwritten
        reduce = pixels.sampled if frame.subject.has_labels else pixels.reduced
        layers = [reduce(layer, frame.edges()) for layer in layers]
        is_unwritten = pixels.by_block(np.logical_or, is_unwritten, frame.edges())
        is_unwritten &= _is_blank(layers)
    return Numbers(frame, layers, is_unwritten, is_all_fill)


def ends_of(layers: Sequence[Array]) -> Ends | None:
    """Return a scale for some layers. An image's omits the extremes, which would flatten it."""
    if not (known := np.concatenate([layer[~np.isnan(layer)] for layer in layers])).size:
        return None
    low, high = np.percentile(known, [0.1, 99.9], method="nearest")
    if low == high or layers[0].ndim == 1:
        low, high = known.min(), known.max()
    return float(str(low)), float(str(high))


def picture(numbers: Numbers, ends: Ends | None) -> Picture:
    frame, first = numbers.frame, numbers.layers[0]
    fill = frame.array.decoded(np.array([frame.array.fill], frame.array.dtype))[0]
    found = replace(
        frame.picture,
        unwritten=rulers.text_of(fill) if numbers.is_unwritten.any() else "",
        has_missing=bool((_is_blank(numbers.layers) & ~numbers.is_unwritten).any()),
        notes=["These are the magnitudes."] * (frame.array.dtype.kind == "c"),
    )
    if ends and len(numbers.layers) == 1 and not (found.channels or frame.subject.has_labels):
        found = replace(found, ends=labels.apart(*ends))
    if first.ndim == 1:
        return _line(found, numbers, ends)
    if frame.subject.has_labels:
        found.notes.append("Each label has a colour, and 0 is black.")
    elif first.size < np.prod([len(frame.window[axis.number]) for axis in found.drawn]):
        found.notes.append("A pixel shows the mean of its values, or the one that stands out.")
    _image(numbers, ends).save(file := io.BytesIO(), "PNG", compress_level=1)
    return replace(found, image=base64.b64encode(file.getvalue()).decode())


def thumbnail(numbers: Numbers) -> bytes:
    """Return a small picture as WebP, or nothing if there are no values."""
    if (ends := ends_of(numbers.layers)) is None:
        return b""
    size = width, height = numbers.frame.picture.size
    if numbers.layers[0].ndim == 1:
        pen = ImageDraw.Draw(drawn := Image.new("RGBA", (2 * width, height), (*_LINE, 0)))
        for stroke in _strokes(numbers, ends):
            pen.line([(2 * x, 6 + y * (height - 12)) for x, y in stroke], _LINE, 3)
        drawn = drawn.reduce(2)
    else:
        drawn = _image(numbers, ends).resize(size, Image.Resampling.NEAREST)
    drawn.save(file := io.BytesIO(), "WEBP", quality=70, alpha_quality=50)
    return file.getvalue()


def table(frame: Frame, values: Array) -> Picture:
    drawn, names = frame.picture.drawn, list(values.dtype.names or ())
    if values.dtype.kind in "iuf":
        texts = rulers.texts_of(frame.array, frame.array.decoded(values).ravel())
        values = np.reshape(texts, values.shape)
    values = frame.arranged(values)
    rows: Any = values.reshape(len(values) if values.ndim else 1, -1)
    heads = [
        [frame.subject.rulers[a.number].label(n) or str(n) for n in range(a.start, a.stop)]
        for a in drawn
    ]
    if names:
        header, rows = names[:_FIELDS], [[row[0][n] for n in names[:_FIELDS]] for row in rows]
    else:
        header = heads[1] if len(drawn) == 2 else [rulers.units_of(frame.array) or "value"]
    return replace(
        frame.picture,
        header=[drawn[0].name if drawn else "", *header],
        rows=[
            [head, *(labels.cut(rulers.text_of(cell), 300) for cell in row)]
            for head, row in zip(heads[0] if drawn else [""], rows, strict=True)
        ],
        notes=[f"These are {_FIELDS:,} of {len(names):,} fields."] * (len(names) > _FIELDS),
    )


def _is_blank(layers: list[Array]) -> Array:
    return np.asarray(np.isnan(np.stack(layers)).all(0))


def _image(numbers: Numbers, ends: Ends | None) -> Image.Image:
    """Colour an image. What is missing is grey, and what is unwritten is transparent."""
    layers, channels = numbers.layers, [c for c in numbers.frame.picture.channels if c.is_shown]
    if channels:
        colours: Any = 0
        for layer, channel in zip(layers, channels, strict=True):
            low, high = channel.contrast or ends_of([layer]) or (0, 0)
            light = _scaled(layer, (low, high)) if low < high else layer > 0
            colours += light[..., None] * list(bytes.fromhex(channel.colour))
    elif numbers.frame.subject.has_labels:
        # Multiples of these irrational numbers put neighbouring labels far apart in colour.
        names = np.nan_to_num(layers[0].astype(float))[..., None]
        colours = (55 + 200 * (names * np.array([0.819173, 0.671044, 0.549700]) % 1)) * (names != 0)
    elif len(layers) > 1:
        colours = np.nan_to_num(np.stack(layers, -1))
    else:
        colours = _PALETTE[(_scaled(layers[0], ends) * 255).astype("u1")]
    colours = np.where(_is_blank(layers)[..., None], np.array(_MISSING), colours.clip(0, 255))
    return Image.fromarray(np.dstack([colours, 255 * ~numbers.is_unwritten]).astype("u1"))


def _line(found: Picture, numbers: Numbers, ends: Ends | None) -> Picture:
    if ends is None:
        return replace(found, line="M0 0")
    height = found.size[1]
    strokes = (
        "M" + "L".join(f"{x:.1f} {y * height:.1f}" for x, y in stroke)
        for stroke in _strokes(numbers, ends)
    )
    marks = rulers.round_numbers(*ends, 5)
    ticks = [(1 - float(_scaled(np.array(n), ends)), text) for n, text in marks]
    return replace(found, line="".join(strokes), value_ticks=ticks)


def _strokes(numbers: Numbers, ends: Ends) -> list[list[tuple[float, float]]]:
    """Return a line's unbroken parts. Each column spans its values, so that no spike is lost."""
    [values], [edges] = numbers.layers, numbers.frame.edges()
    places = (edges[:-1] + edges[1:]) / 2 / len(values) * numbers.frame.picture.size[0]
    low, high = (pixels.by_block(extreme, values, [edges]) for extreme in (np.fmin, np.fmax))
    strokes: list[list[tuple[float, float]]] = [[]]
    columns = places, np.isnan(low), 1 - _scaled(low, ends), 1 - _scaled(high, ends)
    for x, is_gap, bottom, top in zip(*columns, strict=True):
        if is_gap:
            strokes.append([])
        else:
            strokes[-1] += [(x, bottom), (x, top)]
    return [stroke for stroke in strokes if stroke]


def _scaled(values: Array, ends: Ends | None) -> Any:
    """Return values as shares of a scale, from 0 to 1. NaN becomes 0."""
    low, high = ends or (0, 0)
    values = values.astype(float)
    # Halves, since the span of the largest floats would overflow.
    shares = (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else values * 0 + 0.5
    return np.nan_to_num(shares).clip(0, 1)
