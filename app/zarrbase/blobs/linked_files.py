"""Reads and verifies the values that lie in linked files, outside the chunk storage.

The `Location` of such a value has its file's id as the blob. While the file has the stamp with
which it was linked, its bytes are trusted. After that, as after a `chmod`, they must match their
checksum.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cachetools import LRUCache
from xxhash import xxh3_128_hexdigest

from zarrbase.blobs import storage
from zarrbase.blobs.link_roots import LinkRoots, Reading
from zarrbase.blobs.packer import LINKED, Location
from zarrbase.blobs.reader import ROUND_BYTES, Part
from zarrbase.blobs.storage import Span
from zarrbase.errors import CorruptionError, InvalidError
from zarrbase.formats import checksums, locations
from zarrbase.formats.checksums import Checksummer

# File timestamps advance in ticks, so a file this recent could change again and keep the same ones.
_TICK_NANOSECONDS = 20_000_000


@dataclass(frozen=True, slots=True)
class LinkedFile:
    """A row of the table `linked_files`, which says what its fields mean."""

    id: str
    location: str
    origin: str
    stamp: str | None
    verified_by: str

    @property
    def has_checksums(self) -> bool:
        return self.verified_by == "checksums"

    def has_stamp(self, stamp: str) -> bool:
        """Return whether a stamp shows that the file is as it was linked."""
        if self.stamp is None:
            return self.id == f"{LINKED}{checksums.of_link(self.origin, stamp)}"
        if locations.is_url(self.origin) and locations.is_url(self.location):
            return locations.version_in(stamp) == locations.version_in(self.stamp)
        return stamp == self.stamp

    def may_have(self, stamp: str) -> bool:
        """Return whether a file with this stamp may be the one that was linked."""
        if self.has_checksums and self.stamp:
            return locations.size_in(stamp) == locations.size_in(self.stamp)
        return self.has_stamp(stamp)


class LinkedFiles:
    def __init__(self, roots: LinkRoots) -> None:
        self.roots, self._lock = roots, threading.Lock()
        # The stamp that a value's file had when the value was last verified in full.
        self._verified = LRUCache[Location, str](50_000)

    def look(self, wanted: Iterable[str]) -> list[Reading]:
        """Return the stamp of each location, or why it has none."""
        return self.roots.read([Span(location, 0, 0) for location in wanted])

    def describe(self, wanted: Sequence[str], with_checksums: bool) -> list[LinkedFile]:
        """Return the rows for files that are about to be linked. Raises InvalidError."""
        found, newest = [], 0
        for location, reading in zip(wanted, self.look(wanted), strict=True):
            if reading.failure:
                raise InvalidError(f"cannot link {location}: it {reading.failure}")
            # An object's ETag already follows its content.
            how = "checksums" if with_checksums and not locations.is_url(location) else "stamp"
            name = xxh3_128_hexdigest(f"{how} {reading.stamp} {location}".encode())
            found.append(LinkedFile(LINKED + name, location, location, reading.stamp, how))
            newest = max(newest, locations.change_time(reading.stamp))
        if 0 <= (age := time.time_ns() - newest) < _TICK_NANOSECONDS:
            time.sleep((_TICK_NANOSECONDS - age) / 1e9)
        return found

    def with_checksums(
        self, files: Mapping[str, LinkedFile], places: Sequence[Location]
    ) -> list[Location]:
        """Give each location its checksum, which may need its bytes. Raises InvalidError."""
        spans = [
            Span(file.location, at.offset, at.size)
            for at in places
            if (file := files[at.blob]).has_checksums
        ]
        summed, found = self._checksums(spans), []
        for at in places:
            if not (file := files[at.blob]).has_checksums:
                checksum = checksums.digest(f"{at.blob} {at.offset} {at.size}".encode())
            else:
                checksum, stamps = next(summed)
                if stamps != {file.stamp}:
                    raise InvalidError(f"{file.location} changed while it was being linked")
            found.append(Location(at.blob, at.offset, at.size, checksum))
        return found

    def read(self, files: Mapping[str, LinkedFile], parts: Sequence[Part]) -> list[memoryview]:
        """Return the bytes of parts. Raises CorruptionError if a file has changed or is missing."""
        spans = [
            Span(
                file_of(part, files).location,
                part.location.offset + part.positions.start,
                len(part.positions),
            )
            for part in parts
        ]
        found = []
        for part, reading in zip(parts, self._read_merged(spans), strict=True):
            self.verify(files[part.location.blob], part, reading)
            found.append(reading.data)
        return found

    def verify(self, file: LinkedFile, part: Part, reading: Reading) -> None:
        """Raise CorruptionError unless what was read of a part is what was linked."""
        at, failure = part.location, reading.failure
        if failure is None and file.may_have(reading.stamp):
            if file.has_checksums and len(reading.data) == at.size:
                is_same = checksums.of_value(reading.data) == at.checksum
            else:
                is_same = file.has_stamp(reading.stamp) or self._matches(file, at, reading.stamp)
            if is_same and len(reading.data) == len(part.positions):
                return
        remedy = "import it again with --link"
        if failure == "has gone":
            remedy = "if it has moved, run `zarrbase repoint`"
        raise CorruptionError(
            f"{part.key} is linked to {file.location}, which {failure or 'has changed'}; {remedy}"
        )

    def _matches(self, file: LinkedFile, at: Location, stamp: str) -> bool:
        """Return whether a whole value matches its checksum while its file has this stamp."""
        with self._lock:
            if self._verified.get(at) == stamp:
                return True
        is_settled = time.time_ns() - locations.change_time(stamp) > _TICK_NANOSECONDS
        [(checksum, stamps)] = self._checksums([Span(file.location, at.offset, at.size)])
        if (is_same := checksum == at.checksum and stamps == {stamp}) and is_settled:
            with self._lock:
                self._verified[at] = stamp
        return is_same

    def _checksums(self, spans: Sequence[Span]) -> Iterator[tuple[int, set[str]]]:
        """Yield the checksum of each span, and the stamps that its file had while it was read."""
        readings = self._stream(piece for span in spans for piece in _pieces(span))
        for span in spans:
            if span.length <= ROUND_BYTES:
                yield checksums.of_value((reading := next(readings)).data), {reading.stamp}
                continue
            summer, stamps = Checksummer(), set[str]()
            for _ in _pieces(span):
                summer.update((reading := next(readings)).data)
                stamps.add(reading.stamp)
            yield summer.finish()[0], stamps

    def _stream(self, spans: Iterable[Span]) -> Iterator[Reading]:
        waiting, total = list[Span](), 0
        for span in spans:
            waiting.append(span)
            if (total := total + span.length) >= ROUND_BYTES:
                yield from self._read_merged(waiting)
                waiting, total = [], 0
        yield from self._read_merged(waiting)

    def _read_merged(self, spans: list[Span]) -> list[Reading]:
        merged, places = storage.merge(spans, ROUND_BYTES)
        readings, found = self.roots.read(merged), []
        for span, (index, start) in zip(spans, places, strict=True):
            data, stamp, failure = readings[index]
            found.append(Reading(data[start : start + span.length], stamp, failure))
        return found


def _pieces(span: Span) -> list[Span]:
    if span.length <= ROUND_BYTES:
        return [span]
    starts = range(0, span.length, ROUND_BYTES)
    return [Span(span.name, span.offset + n, min(ROUND_BYTES, span.length - n)) for n in starts]


def file_of(part: Part, files: Mapping[str, LinkedFile]) -> LinkedFile:
    if (file := files.get(part.location.blob)) is None:
        raise CorruptionError(
            f"{part.key} is damaged: the catalog has no record of its linked file"
        )
    return file
