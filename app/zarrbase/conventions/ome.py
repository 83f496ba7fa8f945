"""OME-Zarr 0.4 and 0.5: images and plates as datasets, `@ome`, and what an image says of itself."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from zarrbase.conventions.interface import Convention, Subject

_MICROMETERS = {
    **{"picometer": 1e-6, "angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0},
    **{"millimeter": 1e3, "centimeter": 1e4, "meter": 1e6, "inch": 25_400.0},
    **{"nm": 1e-3, "um": 1.0, "µm": 1.0, "μm": 1.0, "micron": 1.0, "mm": 1e3},
}
_MALFORMED = LookupError, TypeError, ValueError, AttributeError, OverflowError
_MOST_LEVELS = 40


@dataclass(frozen=True, slots=True)
class Axis:
    name: str
    type: str
    unit: str


@dataclass(frozen=True, slots=True)
class Level:
    """An array of a pyramid, with the size of its pixels and the place of its first."""

    path: str
    scale: list[float]
    translation: list[float]


@dataclass(frozen=True, slots=True)
class Channel:
    """`colour` is six hexadecimal digits, and `window` the values to show as black and as that."""

    name: str | None
    colour: str | None
    is_active: bool
    window: tuple[float, float] | None


@dataclass(frozen=True, slots=True)
class Image:
    axes: list[Axis]
    levels: list[Level]
    channels: list[Channel]
    has_labels: bool

    @property
    def plane(self) -> tuple[int, int]:
        """The positions of the axes y and x."""
        names = [axis.name for axis in self.axes]
        if "y" in names and "x" in names:
            return names.index("y"), names.index("x")
        return len(names) - 2, len(names) - 1

    @property
    def channel_axis(self) -> int | None:
        found = (n for n, axis in enumerate(self.axes) if "channel" in (axis.type, axis.name))
        return next((n for n in found if n not in self.plane), None)


class OmeZarr(Convention):
    field = "@ome"

    def is_root(self, attributes: Mapping[str, Any]) -> bool:
        return not {"multiscales", "plate"}.isdisjoint(_metadata(attributes))

    def derive(self, subject: Subject) -> dict[str, Any] | None:
        if subject.shape is not None or "multiscales" not in (own := _metadata(subject.attributes)):
            return None
        found: dict[str, Any] = {}
        with suppress(*_MALFORMED):
            found["channel"] = [c["label"] for c in own["omero"]["channels"] if "label" in c]
        if image := image_in(subject.attributes):
            found["pixel_size"] = _pixel_size(image)
        return {name: value for name, value in found.items() if value} or None


def image_in(attributes: Mapping[str, Any]) -> Image | None:
    """Return the image that a group's attributes describe, unless they are malformed."""
    own, channels = _metadata(attributes), []
    with suppress(*_MALFORMED):
        channels = list(map(_channel, own["omero"]["channels"]))
    with suppress(*_MALFORMED):
        scales = own["multiscales"][0]
        axes = list(map(_axis, scales.get("axes", "tczyx")))  # Before 0.3 there were these five.
        levels = [_level(one, scales, len(axes)) for one in scales["datasets"][:_MOST_LEVELS]]
        image = Image(axes, levels, channels, "image-label" in own)
        return image if levels and len(axes) > 1 else None
    return None


def _axis(given: Any) -> Axis:
    given = {"name": given} if isinstance(given, str) else given  # Version 0.3 has only names.
    name = given["name"].lower()
    return Axis(name, given.get("type", "channel" * (name == "c")), str(given.get("unit") or ""))


def _level(own: Mapping[str, Any], scales: Mapping[str, Any], count: int) -> Level:
    scale, translation = [1.0] * count, [0.0] * count
    for step in (s for owner in (own, scales) for s in owner.get("coordinateTransformations", [])):
        for n, text in enumerate(map(str, step.get(step["type"], ()))):
            if step["type"] == "scale" and 0 < float(text) < math.inf:
                scale[n], translation[n] = scale[n] * float(text), translation[n] * float(text)
            elif step["type"] == "translation" and math.isfinite(float(text)):
                translation[n] += float(text)
    return Level(str(own["path"]), scale, translation)


def _channel(given: Mapping[str, Any]) -> Channel:
    colour, window = re.fullmatch(r"#?([0-9a-fA-F]{6})", str(given.get("color"))), None
    with suppress(*_MALFORMED):
        start, end = (float(given["window"][name]) for name in ("start", "end"))
        window = (start, end) if -math.inf < start < end < math.inf else None
    name = str(given["label"]) if given.get("label") else None
    return Channel(name, colour[1] if colour else None, given.get("active") is not False, window)


def _metadata(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 0.5 has under `ome` what 0.4 has at the top."""
    return inner if isinstance(inner := attributes.get("ome"), dict) else attributes


def _pixel_size(image: Image) -> dict[str, float]:
    """Return the finest level's pixel size in micrometres, for the axes that have a unit."""
    found = {}
    for axis, scale in zip(image.axes, image.levels[0].scale, strict=True):
        if size := _MICROMETERS.get(axis.unit.lower().replace("metre", "meter")):
            found[axis.name] = float(f"{size * scale:.12g}")  # So 325 nm is exactly 0.325.
    return found
