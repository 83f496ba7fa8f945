"""OME-Zarr 0.4 and 0.5: images and plates as datasets, and `@ome`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from zarrbase.conventions.interface import Convention, Subject

_MICROMETERS = {
    **{"picometer": 1e-6, "angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0},
    **{"millimeter": 1e3, "centimeter": 1e4, "meter": 1e6, "inch": 25_400.0},
    **{"nm": 1e-3, "um": 1.0, "µm": 1.0, "μm": 1.0, "micron": 1.0, "mm": 1e3},
}
_MALFORMED = LookupError, TypeError, ValueError, AttributeError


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
        with suppress(*_MALFORMED):
            found["pixel_size"] = _pixel_size(own["multiscales"][0])
        return {name: value for name, value in found.items() if value} or None


def _metadata(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 0.5 has under `ome` what 0.4 has at the top."""
    return inner if isinstance(inner := attributes.get("ome"), dict) else attributes


def _pixel_size(scales: Mapping[str, Any]) -> dict[str, float]:
    """Return the finest level's pixel size in micrometres, for the axes that have a unit."""
    owners = scales["datasets"][0], scales
    steps = [step for owner in owners for step in owner.get("coordinateTransformations", [])]
    found = {}
    for number, axis in enumerate(scales["axes"]):
        unit = str(axis.get("unit")).lower().replace("metre", "meter")
        if size := _MICROMETERS.get(unit):
            for step in (step for step in steps if step["type"] == "scale"):
                size *= float(str(step["scale"][number]))
            found[axis["name"].lower()] = float(f"{size:.12g}")  # So 325 nm is exactly 0.325.
    return found
