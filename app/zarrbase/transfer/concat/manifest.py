"""Records which files a joined dataset has, so that a later run adds only the others.

The manifest is a key inside one of the dataset's arrays, where Zarr's readers ignore it. Anyone who
may read the dataset may read it, so it has no paths.
"""

from collections.abc import Iterable

import msgspec

from zarrbase.errors import CorruptionError
from zarrbase.formats import checksums, locations
from zarrbase.transfer.data_files.access import DataFile

NAME = "zarrbase-files.json"


class Entry(msgspec.Struct, frozen=True, array_like=True):
    """A file's name, a digest of its location, its size and version, and its number of steps.

    `parts` has the version of each other file that holds some of those steps, by its place.
    """

    name: str
    place: str
    version: str
    length: int
    parts: dict[str, str] = {}

    @staticmethod
    def of(file: DataFile, length: int, others: Iterable[DataFile]) -> Entry:
        name = file.name.encode(errors="replace").decode()
        parts = {place_of(other): locations.version_in(other.stamp) for other in others}
        return Entry(name, place_of(file), locations.version_in(file.stamp), length, parts)

    @property
    def versions(self) -> list[str]:
        return [self.version, *self.parts.values()]


class Manifest(msgspec.Struct):
    """The files that are joined along `dimension`, in their order.

    `variables` has the path of each variable that a file has had. Those without the dimension have
    a digest of their values, and the others an empty text.
    """

    dimension: str
    files: list[Entry] = []
    variables: dict[str, str] = {}

    @staticmethod
    def parse(key: str, data: bytes) -> Manifest:
        try:
            return msgspec.json.decode(data, type=Manifest)
        except msgspec.DecodeError as error:
            raise CorruptionError(f"{key} is not a list of joined files: {error}") from None

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


def place_of(file: DataFile) -> str:
    return checksums.etag_of(checksums.digest(file.location.encode(errors="surrogateescape")))[1:-1]
