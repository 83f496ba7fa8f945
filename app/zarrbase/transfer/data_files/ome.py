"""Builds the metadata of an OME-Zarr 0.5 image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zarrbase.values.datatypes import DType

CHANNEL = "c"
AXES = {"t": "time", CHANNEL: "channel", "z": "space", "y": "space", "x": "space"}
COLLECTION = {"ome": {"version": "0.5", "bioformats2raw.layout": 3}}


@dataclass(slots=True)
class Image:
    """What a file says of an image. `sizes` has a pixel's size and its unit for each known axis.

    `channels` has each channel's name and its colour, such as `00FF00`, where those are known.
    """

    name: str
    sizes: dict[str, tuple[float, str | None]] = field(default_factory=dict)
    channels: list[tuple[str | None, str | None]] = field(default_factory=list)


def attributes(
    image: Image, axes: Sequence[str], shapes: Sequence[Sequence[int]], dtype: DType
) -> dict[str, Any]:
    """Return the attributes of an image's group, whose levels have these shapes."""
    sizes = [image.sizes.get(axis, (1.0, None)) for axis in axes]
    described = [
        {"name": axis, "type": AXES[axis]} | ({"unit": unit} if unit else {})
        for axis, (_, unit) in zip(axes, sizes, strict=True)
    ]
    datasets = []
    for number, shape in enumerate(shapes):
        factors = map(_factor, shapes[0], shape, strict=True)
        scale = [size * factor for (size, _), factor in zip(sizes, factors, strict=True)]
        steps = [{"type": "scale", "scale": scale}]
        datasets.append({"path": str(number), "coordinateTransformations": steps})
    found = {
        "version": "0.5",
        "multiscales": [{"name": image.name, "axes": described, "datasets": datasets}],
    }
    count = shapes[0][axes.index(CHANNEL)] if CHANNEL in axes else 1
    if len(image.channels) == count and any(name for name, _ in image.channels):
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        low, high = (int(limits.min), int(limits.max)) if limits else (0, 1)
        window = {"min": low, "max": high, "start": low, "end": high}
        channels = [
            {"label": name or f"Channel {number}", "color": color or "FFFFFF", "window": window}
            for number, (name, color) in enumerate(image.channels)
        ]
        return {"ome": found | {"omero": {"channels": channels}}}
    return {"ome": found}


def with_channels_of(
    given: dict[str, Any], parts: Iterable[tuple[dict[str, Any], int, int]]
) -> dict[str, Any]:
    """Return an image's attributes with the channels of the images that were joined to make it.

    Each part is an image's attributes, and the first and the number of its channels to take.
    """
    try:
        channels = [
            c for own, n, count in parts for c in own["ome"]["omero"]["channels"][n:][:count]
        ]
        omero = given["ome"]["omero"] | {"channels": channels}
    except KeyError, TypeError:
        return given
    return given | {"ome": given["ome"] | {"omero": omero}}


def pixel_sizes(given: dict[str, Any]) -> str | None:
    """Return the size of a pixel in an image's attributes as text, or None if they have none."""
    try:
        image = given["ome"]["multiscales"][0]
        scale = image["datasets"][0]["coordinateTransformations"][0]["scale"]
        return ", ".join(
            f"{axis['name']} {size:g} {axis.get('unit', '')}".rstrip()
            for axis, size in zip(image["axes"], scale, strict=True)
            if axis["type"] == "space"
        )
    except LookupError, TypeError, ValueError:
        return None


def _factor(full: int, reduced: int) -> float:
    """Return by how much a level is reduced, allowing for the rounding of its length."""
    factor = round(full / reduced)
    return factor if factor and abs(full / factor - reduced) < 1 else full / reduced
