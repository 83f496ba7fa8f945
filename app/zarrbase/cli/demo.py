"""Fills a catalog with sample data for `serve --demo`. All of the data is synthetic."""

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


def fill(lab: Catalog) -> None:
    rng = np.random.default_rng(0)
    with lab.transaction(message="Generate the demo lab") as store:
        root = zarr.create_group(store)
        for part in (_microscopy, _climate, _diffraction):
            part(root, rng)
    lab.tag("xrd", "paper-v1")
    with lab.transaction("xrd/run03/pattern", message="Recalibrate the detector") as store:
        zarrbase.attrs(zarr.open_array(store)).update(gain=np.float32(0.12), reviewed=True)
    lab.copy("xrd/run01", "xrd/scratch")
    lab.delete("xrd/scratch", recursive=True, message="Tidy up")


def _add(group: zarr.Group, name: str, data: Array, dims: str, /, **attributes: Any) -> None:
    chunks = (*[1] * (data.ndim - 2), *data.shape[-2:])
    array = group.create_array(name, data=data, chunks=chunks, dimension_names=dims.split())
    zarrbase.attrs(array).update(attributes)


def _microscopy(root: zarr.Group, rng: np.random.Generator) -> None:
    group = root.create_group("microscopy", attributes={"instrument": "confocal microscope"})
    z, y, x = np.ogrid[:8, :192, :288]
    for number, (line, stain) in enumerate([("HeLa", "DAPI"), ("HeLa", "GFP"), ("U2OS", "DAPI")]):
        light = np.zeros((8, 192, 288))
        for cz, cy, cx, radius in rng.uniform((0, 0, 0, 9), (7, 192, 288, 19), (26, 4)):
            reach = np.hypot(np.hypot(y - cy, (x - cx) * 0.85), (z - cz) * 3) / radius
            light += 90 / (1 + reach**10) + 160 * np.exp(-((reach * 2.5) ** 2))
        _add(
            group,
            f"cells{number + 1}",
            rng.poisson(light + 6).astype("u2"),
            "z y x",
            sample={"cell_line": line, "stain": stain},
            pixel_size_um=np.array([0.5, 0.108, 0.108], "f4"),
            exposure=np.timedelta64(40 * (number + 1), "ms"),
            taken=_START + np.timedelta64(20 + number, "D"),
            notes=f"Fixed {line} cells, nuclei in {stain}",
        )


def _climate(root: zarr.Group, rng: np.random.Generator) -> None:
    group = root.create_group("climate", attributes={"title": "Monthly surface climate"})
    month, lat, lon = np.arange(12), np.linspace(89, -89, 90), np.linspace(0, 358, 180)
    t, phi, lam = np.ix_(month * np.pi / 6, np.radians(lat), np.radians(lon))
    waves = np.sin(3 * lam + 4 * phi + t) * np.cos(phi) + np.cos(2 * lam - 3 * phi)
    warmth = 250 + 50 * np.cos(phi) - 12 * np.sin(phi) * np.cos(t) + 4 * waves
    rain = rng.gamma(8, 0.1 + np.exp(-((4 * phi - np.cos(t) + waves / 2) ** 2)))
    _add(group, "month", month + 1, "month", long_name="month of the year")
    _add(group, "lat", lat, "lat", units="degrees_north")
    _add(group, "lon", lon, "lon", units="degrees_east")
    for name, data, units in [("air_temperature", warmth, "K"), ("rainfall", rain, "mm/day")]:
        _add(group, name, data.astype("f4"), "month lat lon", units=units)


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
    _add(group, "logbook", np.array(log, np.dtypes.StringDType()), "entry")
