"""What the preview workers do. Each function raises whatever zarr and its codecs raise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read.scopes import Scope
from zarrbase.errors import InvalidError, NoNodeError
from zarrbase.formats.metadata.regions import Region
from zarrbase.server.previews import renderer, rulers, windows
from zarrbase.server.previews.arrays import StoredArray
from zarrbase.server.previews.frames import Frame, frame_of
from zarrbase.server.previews.pictures import Picture, View
from zarrbase.server.previews.renderer import Numbers
from zarrbase.server.previews.subjects import Finder, Subject

_THUMBNAIL = View(width=176)
_NEW = Picture(notes=["This part is new."])


def picture_of(catalog: Catalog, scope: Scope, path: str, view: View) -> Picture:
    """Draw a part of an array or an image, or of the largest array in a group."""
    frame = frame_of(subject := _subject(Finder(catalog, scope), path), view)
    if not frame.is_table:
        numbers = _numbers(frame, view)
        return renderer.picture(numbers, renderer.ends_of(numbers.layers))
    values = frame.array.read(frame.window)
    if view.at is None and not frame.array.has_read_a_chunk and (at := frame.array.first_written()):
        frame = frame_of(subject, replace(view, at=at))
        values = frame.array.read(frame.window)
    found = renderer.table(frame, values)
    is_written = frame.array.has_read_a_chunk
    return (
        found if is_written else replace(found, unwritten=rulers.text_of(frame.array.fill) or '""')
    )


def thumbnail_of(catalog: Catalog, scope: Scope, path: str) -> bytes:
    """Draw a dataset from its own nodes alone, so that all of its readers can share the picture."""
    frame = frame_of(_subject(Finder(catalog, scope, path), path), _THUMBNAIL)
    return b"" if frame.is_table else renderer.thumbnail(_numbers(frame, _THUMBNAIL))


def value_at(catalog: Catalog, scope: Scope, path: str, view: View, shares: list[float]) -> str:
    """Describe the values under a point, given as shares of the picture's height and width."""
    frame = frame_of(subject := _subject(Finder(catalog, scope), path), view)
    drawn, places, narrowed = frame.picture.drawn, [], list(frame.window)
    if frame.is_table:
        return ""
    for axis, edges, share in zip(drawn, frame.edges(), shares[-len(drawn) :], strict=True):
        pixel = min(int(share * (len(edges) - 1)), len(edges) - 2)
        own = narrowed[axis.number][:: -1 if axis.is_reversed else 1][slice(*edges[pixel:][:2])]
        narrowed[axis.number] = range(min(own), max(own) + 1)
        index = own[len(own) // 2] * axis.size // frame.array.shape[axis.number]
        places.append(f"{axis.name} {subject.rulers[axis.number].label(index) or index}")
    names = [f"{one.name} " for one in frame.picture.channels if one.is_shown] or [""]
    parts = zip(names, replace(frame, window=narrowed).windows, strict=True)
    values = (name + _values_text(frame, window) for name, window in parts)
    return f"{', '.join(places)}: {', '.join(values)}"


def ends_of(catalog: Catalog, scope: Scope, path: str) -> str:
    """Return the first two values and the last of a coordinate."""
    ruler = rulers.CoordinateRuler("", array := _subject(Finder(catalog, scope), path).levels[0])
    [size] = array.shape
    texts = ruler.texts_at(sorted({0, min(1, size - 1), size - 1}))
    return ", ".join([*texts[:2], "…", texts[2]] if size > 3 else texts)


def before_and_after(
    catalog: Catalog, scope: Scope, path: str, old: Scope, region: Region, width: int
) -> list[Picture]:
    """Draw two versions of an array on one scale, at the first place in `region` that differs."""
    try:
        subjects = [replace(_subject(Finder(catalog, s), path), channels=[]) for s in (old, scope)]
    except NoNodeError, InvalidError:  # It was not there, or had no elements.
        return [_NEW, picture_of(catalog, scope, path, View(width=width))]
    view = View(
        _first_difference(subjects[0].levels[0], subjects[1].levels[0], region), width=width
    )
    frames = [frame_of(subject, view) for subject in subjects]
    if any(frame.is_table for frame in frames):
        found = [picture_of(catalog, own, path, view) for own in (old, scope)]
    else:
        both = list(map(renderer.numbers_in, frames))
        ends = renderer.ends_of([layer for one in both for layer in one.layers])
        found = [renderer.picture(one, ends) for one in both]
    pairs = zip(found[0].axes, found[1].axes, strict=False)
    if any(after.start >= before.size for before, after in pairs):
        found[0] = _NEW
    return found


def _subject(finder: Finder, path: str) -> Subject:
    if not all((subject := finder.subject(path)).levels[0].shape):
        raise InvalidError("the array has no elements")
    return subject


def _numbers(frame: Frame, view: View) -> Numbers:
    """Read a frame. If the view names no place and this one is empty, go to one that has data."""
    numbers = renderer.numbers_in(frame)
    if view.at is None and numbers.is_all_fill and (at := frame.subject.levels[0].first_written()):
        return renderer.numbers_in(frame_of(frame.subject, replace(view, at=at)))
    return numbers


def _values_text(frame: Frame, window: Sequence[range]) -> str:
    array, units = frame.array, f" {rulers.units_of(frame.array)}".rstrip()
    if array.unwritten(window, stored := array.read(window)).all():
        return "not written"
    values: Any = array.decoded(abs(stored) if stored.dtype.kind == "c" else stored)
    if len(frame.order) == 3:
        return ", ".join(map(str, frame.arranged(stored)[0, 0]))
    if not (known := values.compressed()).size:
        return "missing"
    ends = dict.fromkeys(rulers.texts_of(array, np.ma.array([known.min(), known.max()])))
    return " to ".join(ends) + units


def _first_difference(old: StoredArray, new: StoredArray, region: Region) -> list[int]:
    """Return the first position at which two arrays differ, in the start of a region."""
    corner = [start for start, _ in region]
    if not len(old.shape) == len(new.shape) == len(region):
        return corner
    most = {n: stop - start for n, (start, stop) in enumerate(region)}
    lengths = windows.fit(new.shape, new.chunks, new.item, most)
    ends = np.minimum.reduce([np.add(corner, lengths), old.shape, new.shape]).astype(int)
    window = list(map(range, corner, ends, strict=True))
    if old.dtype == new.dtype and old.chunks and all(window):
        before, after = old.read(window), new.read(window)
        if (differs := (before != after) & ((before == before) | (after == after))).any():
            offsets = np.unravel_index(differs.argmax(), differs.shape)
            return [start + int(n) for start, n in zip(corner, offsets, strict=True)]
    # What is new begins where the old array ended.
    return [size if a < size < b else a for (a, b), size in zip(region, old.shape, strict=True)]
