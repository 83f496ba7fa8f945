"""Tells the format of a data file from its contents, and has that format's module describe it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module

from zarrbase.errors import InvalidError, SetupError, ZarrbaseError
from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.data_files.nodes import FileNode
from zarrbase.transfer.report import Report, brief

SUFFIXES = re.compile(r"\.(h5|hdf5|he5|h5ad|nc|nc4|cdf|nxs|nwb|tiff?|btf)$", re.IGNORECASE)
_SIGNATURES = {
    "netcdf": (b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "hdf5": (b"\x89HDF\r\n\x1a\n",),
}
_EXTRAS = {"netcdf": ("netCDF", "hdf5"), "hdf5": ("HDF5", "hdf5"), "tiff": ("TIFF", "tiff")}


def format_of(file: DataFile) -> str | None:
    """Return `hdf5`, `netcdf` for its classic formats, `tiff`, or None for any other file."""
    start = file.read(0, 8)
    found = next((name for name, signs in _SIGNATURES.items() if start.startswith(signs)), None)
    # HDF5 may follow a block of the user's, as in MATLAB's files.
    later = (file.read(512 << n, 8) for n in range(12 if file.is_local else 2))
    return found or ("hdf5" if _SIGNATURES["hdf5"][0] in later else None)


def describe(
    file: DataFile, report: Report, exits: ExitStack, stack: str | None = None
) -> list[FileNode]:
    """Return a file's nodes, which can be read until `exits` closes. Raises InvalidError.

    `stack` names an axis that an image must have, since it will be joined to others along it.
    """
    if (found := format_of(file)) is None:
        what = (
            "is empty" if not file.size else "is not a folder or a zip, HDF5, netCDF or TIFF file"
        )
        raise InvalidError(f"{file.location} {what}")
    title, extra = _EXTRAS[found]
    try:
        module = import_module(f"zarrbase.transfer.data_files.{found}")
    except ImportError:
        raise SetupError(f"{file.location} is {title}; install zarrbase[{extra}]") from None
    options = [stack] if found == "tiff" else []
    try:
        nodes: Iterator[FileNode] = module.walk(file, report, exits, *options)
        return list(nodes)
    except ZarrbaseError:
        raise
    except Exception as error:  # The libraries raise many kinds for a damaged file.
        raise InvalidError(f"cannot read {file.location} as {title}: {brief(error)}") from None
