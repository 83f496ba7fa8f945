"""Receives uploaded values: their bytes stream into blobs, then one revision publishes them."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from zarrbase import limits
from zarrbase.blobs import presigned
from zarrbase.blobs.packer import Location, Packer
from zarrbase.catalog import large_documents
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.revisions import DeletedBlobError, Origin
from zarrbase.catalog.write.writer import Clearing, Published
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents
from zarrbase.formats.wire import batch
from zarrbase.formats.wire.ranges import Precondition
from zarrbase.values import jsontext
from zarrbase.values.validation import Budget


class _Intake:
    """Turns values into changes, one value after another."""

    def __init__(self, catalog: Catalog, view: batch.View) -> None:
        self._catalog = catalog
        self.packer = Packer(catalog.storage)
        self._view = view
        self._began, self._budget = time.time(), Budget()
        self._key = ""
        self._size = 0
        self._metadata_size = 0
        self._metadata: bytearray | None = None

    def start(self, key: str, announced: int) -> None:
        self._key, self._size = keys.check_key(key), 0
        self._metadata = bytearray() if keys.is_metadata_key(key) else None
        self._check_size(announced)
        if self._metadata is None:
            self.packer.expect(announced)

    def adopt(self, write: batch.Write, upload: batch.Upload) -> Change:
        """Accept a value that the client uploaded to the bucket.

        It replaces `start`, `take` and `end`.
        """
        if keys.is_metadata_key(key := keys.check_key(write.key)):
            raise InvalidError(f"{key} is a document's key, so its bytes must be in the batch")
        large_documents.keep_here()
        return Change(
            key, presigned.adopt(self._catalog.storage, key, write.size, upload), guard=write.guard
        )

    def take(self, piece: memoryview) -> None:
        self._check_size(len(piece))
        self._size += len(piece)
        if self._metadata is None:
            self.packer.write(piece)
        else:
            self._metadata += piece
            self._metadata_size += len(piece)

    def end(self, guard: batch.Guard | None = None) -> Change:
        key = self._key
        if self._metadata is not None:
            document = documents.parse(key, self._metadata, self._budget)
            if document is not None and keys.name_of(key) == keys.ZMETADATA:
                return Change(key, None)  # A client's consolidated metadata would go stale.
            if document is not None:
                return Change(key, document, plain_view=self._view)
            self.packer.write(memoryview(self._metadata))
        return Change(key, self.packer.end_value(), guard=guard)

    def publish(self, origin: Origin, changes: Sequence[Change | Clearing]) -> Published:
        if any(isinstance(c, Change) and isinstance(c.value, Location) for c in changes):
            large_documents.keep_here()
        self.packer.finish()
        limits.check("the upload", int(time.time() - self._began), limits.UPLOAD_HOURS * 3600, "s")
        try:
            return writer.publish(self._catalog.database, origin, changes)
        except DeletedBlobError:
            self._catalog.storage.stop_appending()
            raise

    def _check_size(self, more: int) -> None:
        if self._metadata is None:
            limits.check(self._key, self._size + more, limits.VALUE_BYTES)
        else:
            what = f"with {self._key}, the request's metadata"
            limits.check(what, self._metadata_size + more, limits.METADATA_BYTES)
            large_documents.check(self._size + more)


class ValueUpload:
    """Receives one value, which is the whole request body.

    Call `feed`, then `publish` or `abandon`.
    """

    def __init__(self, catalog: Catalog, key: str, announced: int, condition: Precondition) -> None:
        self._condition = condition
        self._intake = _Intake(catalog, "plain")
        self._intake.start(key, announced)

    def feed(self, pieces: Sequence[bytes]) -> None:
        for piece in pieces:
            self._intake.take(memoryview(piece))

    def publish(self, origin: Origin) -> Published:
        change = replace(self._intake.end(), precondition=self._condition)
        return self._intake.publish(origin, [change])

    def abandon(self) -> None:
        self._intake.packer.abandon()


class BatchUpload:
    """Receives the body of a batch write. Call `feed`, then `publish` or `abandon`."""

    def __init__(self, catalog: Catalog) -> None:
        self._intake = _Intake(catalog, "stored")
        self._start = bytearray()
        self._request: batch.WriteRequest | None = None
        self._waiting: Iterator[batch.Write] = iter(())
        self._write: batch.Write | None = None
        self._remaining = 0
        self._changes: list[Change | Clearing] = []
        self._budget = Budget()

    def feed(self, pieces: Sequence[bytes]) -> None:
        for piece in pieces:
            rest = memoryview(piece if self._request is not None else self._read_header(piece))
            while rest:
                if self._write is None:
                    raise InvalidError("the batch is longer than its header says")
                taken, rest = rest[: self._remaining], rest[self._remaining :]
                self._intake.take(taken)
                self._remaining -= len(taken)
                self._advance()

    def publish(self, origin: Origin) -> Published:
        if self._request is None or self._write is not None:
            raise InvalidError("the batch is shorter than its header says")
        return self._intake.publish(replace(origin, message=self._request.message), self._changes)

    def abandon(self) -> None:
        self._intake.packer.abandon()

    def _read_header(self, piece: bytes) -> bytes:
        """Buffer `piece`, parse the header once it is complete, and return the bytes after it."""
        self._start += piece
        large_documents.check(int.from_bytes(self._start[: batch.LENGTH.size], "little"))
        if (found := batch.split_write_request(self._start)) is None:
            return b""
        self._request, rest = found
        limits.check("the batch", len(self._request.writes), limits.BATCH_KEYS, "keys")
        sizes = [w.size for w in self._request.writes if keys.is_metadata_key(w.key)]
        limits.check("the request's metadata", sum(sizes), limits.METADATA_BYTES)
        large_documents.check(max(sizes, default=0))
        for node in {write.guard.node for write in self._request.writes if write.guard}:
            documents.check_document_key(node)
        self._waiting = iter(self._request.writes)
        self._advance()
        return rest

    def _advance(self) -> None:
        """Finish each write that has all its bytes, and start the next."""
        while self._remaining == 0:
            if self._write is not None:
                self._changes.append(self._end(self._write))
            self._write = next(self._waiting, None)
            if self._write is None:
                return
            if self._write.action in ("delete", "clear") and self._write.size:
                raise InvalidError(f"the delete of {self._write.key} cannot carry bytes")
            if self._write.action != "clear" and self._write.upload is None:
                self._intake.start(self._write.key, self._write.size)
                self._remaining = self._write.size

    def _end(self, write: batch.Write) -> Change | Clearing:
        if write.action == "clear":
            return Clearing(keys.clean_path(write.key))
        if write.action == "delete":
            return Change(keys.check_key(write.key), None, guard=write.guard)
        change = (
            self._intake.adopt(write, write.upload)
            if write.upload
            else self._intake.end(write.guard)
        )
        if write.edit or write.types is not None or write.provenance:
            change = replace(self._described(change, write), provenance=write.provenance)
        return replace(change, only_if_absent=True) if write.action == "create" else change

    def _described(self, change: Change, write: batch.Write) -> Change:
        if not isinstance(change.value, documents.Document):
            raise InvalidError(
                f"{write.key} is not a document, so it cannot have an edit, types or provenance"
            )
        if write.types is None:
            return replace(change, edit=write.edit)
        try:
            types = jsontext.loads(
                write.types, f"the types of {write.key}", 4 * limits.NESTING_DEPTH
            )
        except json.JSONDecodeError:
            types = None
        if not isinstance(types, dict):
            raise InvalidError(f"the types of {write.key} must be the text of a JSON object")
        typed = documents.with_types(change.value, types, self._budget)
        return Change(write.key, typed, edit=write.edit, typed=types.keys())
