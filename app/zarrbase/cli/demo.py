"""Fills a catalog with sample data for `serve --demo`. All of the data is synthetic."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr

import zarrbase
from zarrbase.client.catalog import Catalog
from zarrbase.values.elements import Array

# Face-centred cubic metals, with their lattice constants in ångström.
_METALS = {"Ni": ("nickel", 3.524), "Cu": ("copper", 3.615), "Au": ("gold", 4.078)}
_WAVELENGTH = 1.5406
_START = np.datetime64("2026-03-01T09:00:00")
_LATITUDES, _LONGITUDES = np.linspace(-89, 89, 90), np.linspace(0, 358, 180)
_SCHEMA = {
    "required": ["sample", "objective"],
    "properties": {"objective": {"enum": ["20x air", "63x oil"], "description": "The lens"}},
}


def fill(lab: Catalog, files: Path | None) -> None:
    """`files` is an empty link root, in which to put netCDF files. It needs the extra `hdf5`."""
    rng = np.random.default_rng(0)
    with lab.transaction(message="Generate the demo lab") as store:
        _diffraction(zarr.create_group(store), rng)
    for part, message in [(_microscopy, "Image the cells"), (_climate, "Run the climate model")]:
        with lab.transaction(message=message) as store:
            part(zarr.open_group(store), rng)
    if files:
        zarrbase.import_data(_sea_files(files), lab.store("ocean"), link=True, concat="time")
    lab.set_schema("microscopy", _SCHEMA)
    for path in ("xrd", "climate"):
        lab.tag(path, "paper-v1")
    with lab.transaction("xrd/run03/pattern", message="Recalibrate the detector") as store:
        zarrbase.attrs(zarr.open_array(store)).update(gain=np.float32(0.12), reviewed=True)
    lab.copy("xrd/run01", "xrd/scratch")
    lab.delete("xrd/scratch", recursive=True, message="Tidy up")
    lab.branch("climate", "fix-july", message="Fill the band that a failed sensor left in July")
    warmth: Any = zarr.open_array(lab.store("climate/air_temperature", branch="fix-july"))
    warmth[6, 50:56] = np.linspace(warmth[6, 49], warmth[6, 56], 8)[1:-1]
    warmth.attrs["comment"] = "July is interpolated from 11°N to 21°N"


def _add(group: zarr.Group, name: str, data: Array, dims: str, /, **attributes: Any) -> None:
    chunks = (*[1] * (data.ndim - 2), *data.shape[-2:])
    array = group.create_array(name, data=data, chunks=chunks, dimension_names=dims.split())
    zarrbase.attrs(array).update(attributes)


def _microscopy(root: zarr.Group, rng: np.random.Generator) -> None:
    """Add OME-Zarr images of cells, with two channels and three levels."""
    folder = root.create_group("microscopy", attributes={"instrument": "confocal microscope"})
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    for number, (line, stain) in enumerate([("HeLa", "GFP"), ("HeLa", "actin"), ("U2OS", "GFP")]):
        image, levels = folder.create_group(f"cells{number + 1}"), []
        light = _cells(rng, 1536 if number == 0 else 384)
        for level, step in enumerate((1, 2, 4)):
            data = light[..., ::step, ::step]
            chunks, scale = (1, 1, 512, 512), [1, 0.5, 0.108 * step, 0.108 * step]
            image.create_array(str(level), data=data, chunks=chunks, dimension_names=[*"czyx"])
            steps = [{"type": "scale", "scale": scale}]
            levels.append({"path": str(level), "coordinateTransformations": steps})
        window = {"min": 0, "max": 255, "start": 5, "end": 220}
        pairs = ("DAPI", "3060FF"), (stain, "00FF00" if stain == "GFP" else "FF4040")
        channels = [{"label": name, "color": colour, "window": window} for name, colour in pairs]
        zarrbase.attrs(image).update(
            ome={
                "version": "0.5",
                "multiscales": [{"axes": axes, "datasets": levels}],
                "omero": {"channels": channels},
            },
            sample={"cell_line": line, "stain": stain},
            exposure=np.timedelta64(40 * (number + 1), "ms"),
            taken=_START + np.timedelta64(20 + number, "D"),
            notes=f"Fixed {line} cells, stained for {stain}",
            **({"objective": "63x oil"} if number < 2 else {}),
        )


def _cells(rng: np.random.Generator, width: int) -> Array:
    light = np.zeros((2, 3, width * 2 // 3 + 128, width + 128), "f4")
    z, y, x = np.ogrid[:3, -64:64, -64:64]
    for _ in range(width**2 // 14_000):
        top, left = rng.integers(np.subtract(light.shape[2:], 127))
        reach = np.hypot(np.hypot(y, x * rng.uniform(0.7, 1.2)), (z - 1) * 9) / rng.uniform(11, 19)
        nucleus, body = 190 / (1 + reach**10), 110 * np.exp(-(((reach - 1.7) * 1.6) ** 2))
        light[:, :, top : top + 128, left : left + 128] += nucleus, body
    noise = rng.integers(0, 16, (*light.shape[:2], width * 2 // 3, width), "u1")
    return np.asarray(light[..., 64:-64, 64:-64].clip(0, 240).astype("u1") + noise)


def _climate(root: zarr.Group, rng: np.random.Generator) -> None:
    group = root.create_group("climate", attributes={"title": "Monthly surface climate"})
    t, phi, waves = _waves(np.arange(12))
    warmth = 250 + 50 * np.cos(phi) - 12 * np.sin(phi) * np.cos(t) + 4 * waves
    warmth[6, 50:56] = 250
    rain = rng.gamma(8, 0.1 + np.exp(-((4 * phi - np.cos(t) + waves / 2) ** 2)))
    days = np.arange("2026-01", "2027-01", dtype="M8[M]") - np.datetime64("2026-01-01")
    _add(group, "time", days.astype(int), "time", units="days since 2026-01-01")
    _add(group, "lat", _LATITUDES, "lat", units="degrees_north")
    _add(group, "lon", _LONGITUDES, "lon", units="degrees_east")
    for name, data, units in [("air_temperature", warmth, "K"), ("rainfall", rain, "mm/day")]:
        _add(group, name, data.astype("f4"), "time lat lon", units=units)


def _waves(months: Array) -> tuple[Array, Array, Array]:
    """Return the season's angle, the latitude's, and a pattern over both and the longitude."""
    t, phi, lam = np.ix_(months * np.pi / 6, np.radians(_LATITUDES), np.radians(_LONGITUDES))
    return t, phi, np.sin(3 * lam + 4 * phi + t) * np.cos(phi) + np.cos(2 * lam - 3 * phi)


def _sea_files(folder: Path) -> list[Path]:
    """Write a netCDF file of packed temperatures for each of three months."""
    import netCDF4

    is_land, found = _waves(np.zeros(1))[2] > 0.9, []
    for month in range(3):
        found.append(folder / f"sst_2026-{month + 1:02}.nc")
        t, phi, waves = _waves(np.array([month]))
        with netCDF4.Dataset(found[-1], "w") as file:
            file.title = "Monthly sea surface temperature"
            for name, values, units in [
                ("time", np.zeros(1), f"days since 2026-{month + 1:02}-15"),
                ("lat", _LATITUDES, "degrees_north"),
                ("lon", _LONGITUDES, "degrees_east"),
            ]:
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", (name,))[:] = values
                file[name].units = units
            sst = file.createVariable(
                "sst", "i2", ("time", "lat", "lon"), "zlib", fill_value=-32768
            )
            sst.setncatts({"scale_factor": 0.01, "add_offset": 273.15, "units": "K"})
            sst.long_name = "sea surface temperature"
            warmth = 272 + 29 * np.cos(phi) ** 2 - 3 * np.sin(phi) * np.cos(t) + waves
            sst[:] = np.ma.masked_array(warmth, is_land)
    return found


def _diffraction(root: zarr.Group, rng: np.random.Generator) -> None:
    group = root.create_group("xrd", attributes={"instrument": "powder diffractometer"})
    angles, log = np.linspace(30, 100, 3500), []
    y, x = np.ogrid[-128:128, -128:128]
    for number in range(18):
        element, form = list(_METALS)[number % 3], ["foil", "powder"][number // 3 % 2]
        (metal, lattice), kelvin = _METALS[element], [1.8, 4.2, 20, 77, 150, 295][number // 3]
        peaks = 2 * np.degrees(np.arcsin(_WAVELENGTH * np.sqrt([3, 4, 8, 11]) / (2 * lattice)))
        heights = np.array([[900], [420], [230], [260]]) * (1 - kelvin / 900)
        curve = 15 + (heights / (1 + ((angles - peaks[:, None]) / 0.25) ** 2)).sum(0)
        rings = np.interp(np.hypot(y, x) * 0.75, angles, curve**0.5)
        run = group.create_group(f"run{number + 1:02}")
        attributes: dict[str, Any] = {
            "sample": {"element": element, "form": form},
            "temperature": np.float32(kelvin),
            "gain": np.float32(0.1),
            "taken": _START + np.timedelta64(7 * number, "h"),
            "detector_id": np.uint64(2**63 + 4711),
            "notes": f"Annealed {metal} {form}",
        }
        _add(run, "pattern", rng.poisson(curve).astype("f4"), "two_theta", **attributes)
        _add(run, "frame", rng.poisson(rings * 4).astype("u2"), "y x", **attributes)
        log.append(f"run{number + 1:02}: {metal} {form} at {kelvin} K")
    group.create_array("logbook", data=np.array(log, np.dtypes.StringDType()))
