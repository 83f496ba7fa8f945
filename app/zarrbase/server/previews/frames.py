"""Lays out a picture: which level and window of an array it shows, at what size, and its axes."""

from dataclasses import dataclass, replace

import numpy as np

from zarrbase.server.previews import rulers, windows
from zarrbase.server.previews.arrays import StoredArray
from zarrbase.server.previews.pictures import Axis, Channel, Picture, Tick, View
from zarrbase.server.previews.subjects import Subject
from zarrbase.values.elements import Array

_TALLEST, _THINNEST, _LINE_HEIGHT = 440, 160, 240
_ENOUGH = 1100  # A pyramid's level is too fine if the window has more values across.
_MOST_CHANNELS = 8


@dataclass(frozen=True, slots=True)
class Frame:
    """A picture without its values, which are in the `window` of `array`.

    `order` has the dimensions that are drawn: down, across, and then any of red, green and blue.
    """

    subject: Subject
    array: StoredArray
    window: list[range]
    order: list[int]
    is_table: bool
    picture: Picture

    @property
    def windows(self) -> list[list[range]]:
        """The window of each channel that is shown, or else the only one."""
        if (axis := self.subject.channel_axis) is None or not self.picture.channels:
            return [self.window]
        shown = (n for n, one in enumerate(self.picture.channels) if one.is_shown)
        return [[*self.window[:axis], range(n, n + 1), *self.window[axis + 1 :]] for n in shown]

    def arranged(self, values: Array) -> Array:
        """Return a window's values as they lie in the picture, without the other dimensions."""
        rest = [n for n in range(values.ndim) if n not in self.order]
        shape = [values.shape[n] for n in self.order]
        backward = [n for n, axis in enumerate(self.picture.drawn) if axis.is_reversed]
        values = values.transpose([*self.order, *rest]).reshape(shape)
        return np.flip(values, tuple(backward)) if backward else values

    def edges(self) -> list[Array]:
        """For each drawn axis, the offset at which each pixel begins, and then the end."""
        room = self.picture.size[::-1][-len(self.picture.drawn) :]
        counts = (len(self.window[axis.number]) for axis in self.picture.drawn)
        return [
            np.arange(min(n, most) + 1) * n // min(n, most)
            for n, most in zip(counts, room, strict=True)
        ]


def frame_of(subject: Subject, view: View) -> Frame:
    finest = subject.levels[0]
    shape, given = finest.shape, [*(view.at or ()), *subject.start[len(view.at or ()) :]]
    at = [min(index, size - 1) for index, size in zip(given, shape, strict=False)]
    if finest.dtype.kind not in "biufc" or max(shape, default=1) == 1:
        return _table(subject, at)
    most = windows.for_numbers(shape, finest.dtype == np.uint8)
    most = windows.for_plane(shape, *subject.plane) if subject.plane else most
    order = list(most)
    if len(order) > 1 and subject.rulers[order[1]].is_latitude:
        order[:2] = order[1::-1]
    channels = _chosen(subject.channels, view)
    # The channels share the limits, as if they made each value larger.
    item = finest.item * max(sum(one.is_shown for one in channels), 1)
    widest = _widest(subject, item, most)
    longest = max(widest[n] for n in order[:2])
    zoom = min(view.zoom, windows.most_zoom(longest))
    lengths = widest | {n: min(widest[n], -(-longest >> zoom)) for n in order[:2]}
    array, window = _level(subject, item, lengths, at, order[2:])
    spans = [
        range(own.start * size // there, -(-own.stop * size // there)) if n in most else None
        for n, (own, size, there) in enumerate(zip(window, shape, array.shape, strict=True))
    ]
    axes = _axes(subject, [span or range(n, n + 1) for span, n in zip(spans, at, strict=True)], at)
    drawn = [axes[n] for n in order[:2]]
    size = _size(subject, drawn, view.width)
    sides = [(True, size[1]), (False, size[0])][-len(drawn) :]
    picture = Picture(
        axes,
        [_ticked(subject, axis, *side) for axis, side in zip(drawn, sides, strict=True)],
        subject.title,
        subject.units,
        size,
        zoom,
        windows.most_zoom(longest),
        channels=channels,
        channel_axis=subject.channel_axis if channels else None,
        scale_bar=_scale_bar(subject, drawn[-1]),
    )
    return Frame(subject, array, window, order, False, picture)


def _table(subject: Subject, at: list[int]) -> Frame:
    array = subject.levels[0]
    most = windows.for_table(array.shape, array.dtype.names is not None)
    window = windows.page(array.shape, windows.fit(array.shape, array.chunks, array.item, most), at)
    axes = _axes(subject, window, at)
    picture = Picture(axes, [axes[n] for n in most], subject.title, subject.units)
    return Frame(subject, array, window, list(most), True, picture)


def _chosen(channels: list[Channel], view: View) -> list[Channel]:
    wanted = sorted({n for n in view.channels or () if n < len(channels)})[:_MOST_CHANNELS]
    if not wanted:
        return channels
    return [replace(one, is_shown=n in wanted) for n, one in enumerate(channels)]


def _widest(subject: Subject, item: int, most: windows.Lengths) -> windows.Lengths:
    """Return the lengths of the largest window, in positions of the finest level."""
    shape, last = subject.levels[0].shape, subject.levels[-1]
    lengths = windows.fit(last.shape, last.chunks, item, most)
    return {n: lengths[n] * shape[n] // last.shape[n] for n in most}


def _level(
    subject: Subject, item: int, wanted: windows.Lengths, at: list[int], colours: list[int]
) -> tuple[StoredArray, list[range]]:
    """Return the finest level that can show a window within the limits, and the window there."""
    shape = subject.levels[0].shape
    for array in subject.levels:
        own = {n: -(-length * array.shape[n] // shape[n]) for n, length in wanted.items()}
        if max(own.values()) <= _ENOUGH or array is subject.levels[-1]:
            lengths = windows.fit(array.shape, array.chunks, item, own)
            if all(lengths[n] == own[n] for n in own):
                break
    centre = [0 if n in colours else at[n] * array.shape[n] // shape[n] for n in range(len(at))]
    return array, windows.around(array.shape, array.chunks, item, lengths, centre)


def _axes(subject: Subject, window: list[range], at: list[int]) -> list[Axis]:
    parts = zip(subject.rulers, subject.levels[0].shape, window, at, strict=True)
    return [
        Axis(n, ruler.name, size, span.start, len(span), index, ruler.label(index))
        for n, (ruler, size, span, index) in enumerate(parts)
    ]


def _size(subject: Subject, drawn: list[Axis], room: int) -> tuple[int, int]:
    """Return a picture's width and height: in proportion, but stretched where it is too thin."""
    if len(drawn) == 1:
        return room, min(_LINE_HEIGHT, room * 2 // 3)
    down, across = (subject.rulers[axis.number] for axis in drawn)
    ratio = across.step / down.step if down.units == across.units else 1
    tallest, aspect = min(_TALLEST, room * 5 // 4), ratio * drawn[1].length / drawn[0].length
    width, height = round(min(room, tallest * aspect)), round(min(tallest, room / aspect))
    if height < min(_THINNEST, tallest // 3):
        height = min(max(drawn[0].length, _THINNEST), tallest)
    elif width < min(_THINNEST, room // 5):
        width = min(max(drawn[1].length, _THINNEST), room)
    return width, height


def _ticked(subject: Subject, axis: Axis, is_vertical: bool, pixels: int) -> Axis:
    ruler, span = subject.rulers[axis.number], range(axis.start, axis.stop)
    is_reversed = ruler.is_reversed(span, is_vertical)
    room = 45 if is_vertical else max(7 * len(axis.label) + 25, 7 * len(str(axis.stop)) + 35)
    marks = ruler.marks(span, max(min(pixels // room, 8), 2))
    shares = [((offset + 0.5) / axis.length, text) for offset, text in marks]
    return replace(
        axis,
        title=f"{ruler.name} ({ruler.units})" if ruler.units else ruler.name,
        ticks=[(1 - share if is_reversed else share, text) for share, text in shares],
        is_reversed=is_reversed,
    )


def _scale_bar(subject: Subject, across: Axis) -> Tick | None:
    if not (subject.plane and (ruler := subject.rulers[across.number]).units):
        return None
    length = rulers.round_step((whole := across.length * ruler.step) / 10)
    return length / whole, f"{length:g} {ruler.units}"
