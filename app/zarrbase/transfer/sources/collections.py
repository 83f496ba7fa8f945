"""Finds the files that a folder, a pattern or a list names."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import reduce
from pathlib import Path

from zarrbase.errors import InvalidError
from zarrbase.formats import locations
from zarrbase.transfer.data_files import formats
from zarrbase.transfer.data_files.access import DataFile, FileRanges
from zarrbase.transfer.report import Report
from zarrbase.transfer.sources.files import CLUTTER, Bucket, Files, exists
from zarrbase.transfer.trees import Value

_WILDCARD = re.compile(r"[*?\[]")


def location_of(source: str | os.PathLike[str]) -> str:
    """Return a source as an absolute path, or as a URL with no final slash."""
    scheme, is_url, rest = (text := os.fspath(source)).partition("://")
    if is_url and scheme != "file":
        if scheme.startswith("http"):
            raise InvalidError(f"{text} cannot be listed; give an s3://, gs:// or az:// URL")
        return text.rstrip("/")
    if not text:
        raise InvalidError("there is no file or folder at ''")
    return os.path.abspath(Path(rest or text).expanduser())  # noqa: PTH100


def is_pattern(location: str) -> bool:
    """Return whether a location has wildcards, and is not the name of something as it stands."""
    return bool(_WILDCARD.search(location)) and not exists(location)


def matches(pattern: str, report: Report) -> dict[str, str]:
    """Return the locations that match, by their names relative to the pattern's first wildcard."""
    folder = _WILDCARD.split(pattern)[0].replace(os.sep, "/").rpartition("/")[0]
    if not locations.is_url(pattern):
        # A folder that exists is meant as it is written, even if its name has brackets.
        existing = next(filter(Path.is_dir, Path(pattern).parents)).as_posix().removesuffix("/")
        folder = max(folder, existing, key=len)
    rest = pattern[len(folder) + 1 :]
    if locations.is_url(pattern):
        wanted = re.compile(glob.translate(rest, recursive=True, seps="/"))
        with closing(Bucket(folder)) as bucket:
            names = [value.key for value in bucket.walk(report) if wanted.match(value.key)]
    else:
        names = glob.glob(rest, root_dir=folder or "/", recursive=True)  # noqa: PTH207
        names = [n for n in names if not rest.endswith("**") or Path(folder, n).is_file()]
    names = [name for name in names if not CLUTTER.fullmatch(Path(name).name)]
    if not names:
        raise InvalidError(f"no file matches {pattern}")
    return {name.replace(os.sep, "/"): f"{folder}/{name}" for name in in_natural_order(names)}


def by_name(given: Sequence[str]) -> dict[str, str]:
    """Return locations by their names relative to the deepest folder that holds them all."""
    if not given:
        raise InvalidError("the list of files is empty")
    folders = [location.replace(os.sep, "/").rpartition("/")[0] for location in given]
    shared = reduce(locations.common_folder, folders)
    names = (location.replace(os.sep, "/").removeprefix(shared) for location in given)
    return {re.sub("/+", "/", n).lstrip("/"): place for n, place in zip(names, given, strict=True)}


def data_files_in(
    files: Files, listing: Iterable[Value], ranges: FileRanges, report: Report
) -> dict[str, DataFile]:
    """Return the HDF5, netCDF and TIFF files of a folder by name, and note what else it holds."""
    found = {}
    for value in listing:
        file = DataFile(f"{files.location}/{value.key}", value.stamp, ranges)
        if CLUTTER.fullmatch(file.name):
            report.note(value.key, "skipped: it is a system's or an editor's file")
        elif formats.SUFFIXES.search(value.key) or formats.format_of(file):
            found[value.key] = file
        else:
            report.note(value.key, "skipped: it is not an HDF5, netCDF or TIFF file")
    for name, reason in files.unreadable.items():
        report.leave_out(name, reason)
    return {name: found[name] for name in in_natural_order(found)}


def in_natural_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural_key)


def natural_key(name: str) -> list[str | int]:
    """Return a key by which `z2` sorts before `z10`."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", name))]
