"""Reads pixel sizes, channel names and the like from a TIFF's OME-XML, ImageJ notes or tags."""

from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from zarrbase.transfer.data_files.ome import Image

_UNITS = {
    "micrometer": ("µm", "μm", "um", "micron", "microns", "\\u00B5m"),
    "nanometer": ("nm",),
    "angstrom": ("Å", "Å"),
    "millimeter": ("mm",),
    "centimeter": ("cm",),
    "meter": ("m",),
    "inch": ("in",),
    "second": ("s", "sec"),
    "millisecond": ("ms", "msec"),
    "microsecond": ("µs", "μs", "us"),
    "minute": ("min",),
    "hour": ("h", "hr"),
}
_UNIT_NAMES = {short: name for name, shorts in _UNITS.items() for short in (name, *shorts)}
_OME_SIZES = {
    "x": "PhysicalSizeX",
    "y": "PhysicalSizeY",
    "z": "PhysicalSizeZ",
    "t": "TimeIncrement",
}
_MICROMETERS = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}  # In each value of the tag ResolutionUnit.
_MOST_PRINTED_DPI = (
    1200  # Up to here, a resolution in inches is for printing, and measures nothing.
)
_TAGS = "Make", "Model", "Software", "DateTime", "Artist", "Copyright", "DocumentName"
_RGB = [("Red", "FF0000"), ("Green", "00FF00"), ("Blue", "0000FF"), ("Alpha", "FFFFFF")]


def images_of(tiff: Any, name: str) -> list[Image]:
    """Describe each series of a file. `name` is for an image that has none of its own."""
    described = []
    if tiff.is_ome and all(series.kind == "ome" for series in tiff.series):
        found = ElementTree.fromstring(tiff.ome_metadata).iterfind("{*}Image")
        described = [_from_ome(element, name) for element in found]
    if len(described) != len(tiff.series):
        described = [_from_tags(tiff, series, name) for series in tiff.series]
    for image, series in zip(described, tiff.series, strict=True):
        page = series.keyframe
        is_rgb = page.photometric.name in ("RGB", "YCBCR") and page.samplesperpixel in (3, 4)
        if is_rgb and len(image.channels) <= 1:
            image.channels = [*_RGB[: page.samplesperpixel]]
    return described


def attributes_of(tiff: Any) -> dict[str, Any]:
    """Return the file's own metadata, as attributes."""
    page = tiff.pages.first
    tags = {name: page.tags[name].value for name in _TAGS if name in page.tags}
    if tiff.is_ome:
        return {"ome_xml": tiff.ome_metadata} | ({"tiff": tags} if tags else {})
    if tiff.is_imagej:
        own = {n: v for n, v in tiff.imagej_metadata.items() if isinstance(v, str | int | float)}
        return {"imagej": own} | ({"tiff": tags} if tags else {})
    tags |= {"ImageDescription": page.description} if page.description else {}
    return {"tiff": tags} if tags else {}


def _from_ome(element: ElementTree.Element, name: str) -> Image:
    image = Image(element.get("Name") or name)
    for pixels in element.iterfind("{*}Pixels"):
        for axis, field in _OME_SIZES.items():
            unit = pixels.get(f"{field}Unit", "s" if axis == "t" else "µm")
            _set_size(image, axis, pixels.get(field), unit)
        for channel in pixels.iterfind("{*}Channel"):
            color = None
            with suppress(TypeError, ValueError):
                color = f"{int(channel.attrib.get('Color', '')) >> 8 & 0xFFFFFF:06X}"  # It is RGBA.
            image.channels.append((channel.get("Name") or channel.get("Fluor"), color))
    return image


def _from_tags(tiff: Any, series: Any, name: str) -> Image:
    image, page = Image(series.name or name), series.keyframe
    notes = (tiff.imagej_metadata or {}) if tiff.is_imagej else {}
    for axis, pixels in zip("xy", page.resolution, strict=True):
        unit = int(page.resolutionunit)
        if notes.get("unit") and pixels:
            _set_size(image, axis, 1 / pixels, notes.get(f"{axis}unit", notes["unit"]))
        elif unit in _MICROMETERS and pixels > (_MOST_PRINTED_DPI if unit == 2 else 0):
            _set_size(image, axis, _MICROMETERS[unit] / pixels, "µm")
    _set_size(image, "z", notes.get("spacing"), notes.get("zunit", notes.get("unit")))
    _set_size(image, "t", notes.get("finterval"), notes.get("tunit", "s"))
    if isinstance(names := notes.get("Labels"), list) and "channels" in notes:
        image.channels = [(label, None) for label in names[: notes["channels"]]]
    return image


def _set_size(image: Image, axis: str, size: Any, unit: Any) -> None:
    with suppress(TypeError, ValueError):
        if 0 < float(size) < float("inf"):
            image.sizes[axis] = float(size), _UNIT_NAMES.get(unit)
