"""Scans the files of Zarr stores into a tree, without using zarr.

Every file either ends up in the tree or is named in the report.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from zarrbase import limits
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, nodes, portable
from zarrbase.formats.metadata.chunk_keys import Layout
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer import nczarr, type_files
from zarrbase.transfer.data_files import formats
from zarrbase.transfer.report import Report, UnsupportedError
from zarrbase.transfer.sources.files import CLUTTER, Files
from zarrbase.transfer.trees import Listing, Owners, Tree, Value, batches_of
from zarrbase.values import jsontext
from zarrbase.values.validation import Budget

TWO_SHAPES = "its formats disagree: in v3 it has the shape"
_IMPORTABLE = re.compile(rf"{formats.SUFFIXES.pattern}|\.zip$", re.IGNORECASE)
_STORE_NAME = re.compile(r"\.(zarr|zr)(\.zip)?$", re.IGNORECASE)


def scan(files: Files, listing: Listing, report: Report) -> Tree:
    """Scan the files and return their tree. Raises InvalidError if no node can be imported."""
    found = _Scan(listing, report)
    found.read_documents(files)
    found.restore_types()
    found.check_formats()
    found.check_files(files.unreadable)
    found.drop_refused()
    if not (kinds := found.tree.kinds()):
        first = "".join(f" {note.name}: {note.reason}" for note in report.left_out[:1])
        if any(_IMPORTABLE.search(note.name) for note in report.notes):
            first += " Import each file in it by itself, or all with a pattern such as '*.zip'."
        raise InvalidError(f"{files.location} has no Zarr v2 or v3 array or group.{first}")
    found.add_groups(kinds, bool(_STORE_NAME.search(files.location)))
    return found.tree


def scan_catalog(given: dict[str, Document], listing: Listing, report: Report) -> Tree:
    """Return the tree of a catalog folder, less the arrays whose chunks are misnamed.

    The check is needed because the folder may have been written key by key.
    """
    found = _Scan(listing, scratch := Report())
    found.tree.documents = given
    found.check_files({})
    found.drop_refused()
    report.left_out += scratch.left_out
    return found.tree


class _Scan:
    def __init__(self, listing: Listing, report: Report) -> None:
        self._listing, self._report = listing, report
        self.tree = Tree(listing.fingerprint, values=self._values)
        self._refused: dict[str, str] = {}  # The reason for each node that is left out entirely.
        self._skipped: set[str] = set()

    def read_documents(self, files: Files) -> None:
        wanted = (v for v in self._listing if keys.name_of(v.key) in keys.DOCUMENT_NAMES)
        for some in batches_of(wanted):
            fitting = [value for value in some if value.size <= limits.METADATA_BYTES]
            read = dict(zip((v.key for v in fitting), files.read_many(fitting), strict=True))
            for value in some:
                try:
                    self.tree.documents[value.key] = _document(value.key, read.get(value.key))
                except (UnsupportedError, InvalidError) as error:
                    self._fault(value.key, str(error))

    def restore_types(self) -> None:
        members: dict[str, Any] = {}
        for value in (v for v in self._listing if keys.name_of(v.key) == type_files.NAME):
            try:
                limits.check("it", value.size, limits.METADATA_BYTES)
                members |= type_files.decode(value.key, value.read())
                self._skipped.add(value.key)
            except InvalidError as error:
                self._report.leave_out(value.key, f"the types in it are lost: {error}")
        for key in [key for key, document in self.tree.documents.items() if document.kind]:
            try:
                self._restore_types(self.tree.documents[key], members.get(key))
            except InvalidError as error:
                self._report.leave_out(key, f"the types of its attributes are lost: {error}")

    def check_formats(self) -> None:
        """Add a note for each array whose v2 and v3 shapes differ.

        After a migration, a v2 writer may go on appending, which v3 readers never see.
        """
        known = self.tree.documents
        for key in [key for key in known if keys.name_of(key) == keys.ZARRAY]:
            path, old = keys.parent_of(key), known[key].content.get("shape")
            new = known.get(keys.join(path, keys.ZARR_JSON))
            if new and (shape := new.content.get("shape")) != old:
                self._report.note(
                    path,
                    f"{TWO_SHAPES} {shape}, which readers see, and {old} in v2; if v2 is right, "
                    "run `zarrbase migrate --overwrite`",
                )

    def check_files(self, unreadable: dict[str, str]) -> None:
        """Check each file against its array's chunk key encoding, and classify the other files."""
        kinds = self.tree.kinds()
        owners = Owners(kinds | self._refused)
        layouts = {p: self._layout(p) for p, kind in kinds.items() if kind == "array"}
        alternatives = {path: layout.alternative for path, layout in layouts.items() if layout}
        named, misnamed = Counter[str](), Counter[str]()
        for value in self._listing:
            key, path = value.key, owners.of(value.key)
            if path is not None and (layout := layouts.get(path)):
                name = key[len(path) + bool(path) :]
                if layout.pattern.fullmatch(name) and len(key) <= limits.KEY_BYTES // 4:
                    named[path] += 1
                    continue
                misnamed[path] += bool(alternatives[path].pattern.fullmatch(name))
            is_known = keys.name_of(key) in keys.DOCUMENT_NAMES or key in self._skipped
            if not is_known and path not in self._refused:
                self._check_other(key, path, unreadable)
        for key, reason in unreadable.items():
            path = owners.of(key)
            if path is not None and kinds.get(path) == "array":
                # A missing chunk would read as fill values, so the whole array is left out.
                self._refused.setdefault(path, f"{key}: {reason}")
            else:
                self._fault(key, reason)
        for path in +misnamed:
            self._mend_separator(path, alternatives[path], named[path])

    def drop_refused(self) -> None:
        refused, counts = Owners(self._refused), Counter[str | None]()
        for value in self._listing if self._refused else ():
            counts[refused.of(value.key)] += 1
        for path, reason in self._refused.items():
            self._report.leave_out(path, f"{reason} ({counts[path]:,} files)")
        kept = {k: d for k, d in self.tree.documents.items() if refused.of(k) is None}
        self.tree.documents = kept

    def add_groups(self, kinds: dict[str, str], is_store: bool) -> None:
        """Add the missing groups above nodes, since zarr skips a folder that has no metadata."""
        for path in sorted(kinds):
            is_v3, is_inside = keys.join(path, keys.ZARR_JSON) in self.tree.documents, False
            for above in keys.ancestors_of(path):
                is_root = bool(_STORE_NAME.search(above)) if above else is_store
                is_inside |= above in kinds or is_root
                if is_inside and above not in kinds:
                    key = keys.join(above, keys.ZARR_JSON if is_v3 else keys.ZGROUP)
                    content = (
                        {"zarr_format": 3, "node_type": "group"} if is_v3 else {"zarr_format": 2}
                    )
                    self.tree.documents[key] = documents.from_values(key, content, None, Budget())
                    self._report.note(above, "made a group, since nodes lie below it")
                    kinds[above] = "group"

    def _values(self) -> Iterator[Value]:
        refused = Owners(self._refused)
        for value in self._listing:
            is_plain = not keys.is_metadata_key(value.key) and value.key not in self._skipped
            if is_plain and not (self._refused and refused.of(value.key) is not None):
                yield value

    def _fault(self, key: str, reason: str) -> None:
        """Leave out a bad file, or its whole node if the file is a `zarr.json` or a `.zarray`."""
        if keys.name_of(key) in (keys.ZARR_JSON, keys.ZARRAY):
            self._refused[keys.parent_of(key)] = f"{keys.name_of(key)}: {reason}"
        else:
            self._report.leave_out(key, reason)

    def _check_other(self, key: str, owner: str | None, unreadable: dict[str, str]) -> None:
        name = keys.name_of(key)
        try:
            keys.check_key(key)
        except InvalidError as error:
            unreadable[key] = str(error).rpartition("cannot be stored: ")[2]
        else:
            if name == keys.ZMETADATA:
                self._mark_consolidated(keys.join(keys.parent_of(key), keys.ZGROUP))
                self._report.note(key, "skipped: the server generates it on each read")
            elif CLUTTER.fullmatch(name):
                self._report.note(key, "skipped: it is a system's or an editor's file")
            else:
                hint = "; import it by itself to get arrays" if _IMPORTABLE.search(name) else ""
                if owner is None or hint:
                    self._report.note(key, f"stored as bytes, as it is not part of a store{hint}")
                return
        self._skipped.add(key)

    def _mark_consolidated(self, key: str) -> None:
        if group := self.tree.documents.get(key):
            self.tree.documents[key] = Document(key, group.text, group.content, {}, True)

    def _layout(self, path: str) -> Layout | None:
        found = (self.tree.documents.get(keys.join(path, n)) for n in (keys.ZARR_JSON, keys.ZARRAY))
        return Layout.of(next(document for document in found if document and document.kind))

    def _mend_separator(self, path: str, actual: Layout, named: int) -> None:
        array = self.tree.documents.get(keys.join(path, keys.ZARRAY))
        if named:
            self._refused[path] = (
                "its chunks are named with both '.' and '/'; remove the stale ones"
            )
        elif array is None or array.content.get("dimension_separator"):
            self._refused[path] = (
                f"its chunks are named with {actual.separator!r}, but its metadata disagrees"
            )
        else:
            content = array.content | {"dimension_separator": actual.separator}
            self.tree.documents[array.key] = Document(array.key, jsontext.dumps(content), content)
            self._report.note(path, "set dimension_separator to '/', since its chunks are nested")

    def _restore_types(self, structure: Document, member: Any) -> None:
        known = self.tree.documents
        path, is_v3 = keys.parent_of(structure.key), keys.name_of(structure.key) == keys.ZARR_JSON
        if portable.TYPES in structure.content:  # Release 0.1.0 exported the types here.
            member = structure.content[portable.TYPES]
            content = documents.without(structure.content, portable.TYPES)
            structure = replace(structure, text=jsontext.dumps(content), content=content)
            known[structure.key] = structure
        key = structure.key if is_v3 else nodes.document_keys(path)[-1]
        attrs_doc = original = known.get(key, Document(key, "{}", {}))
        if member is not None:
            attrs_doc = portable.with_types(attrs_doc, member)
        elif not is_v3:
            attrs_doc = nczarr.with_types(attrs_doc, structure, self._report)
            attrs_doc, known[structure.key] = nczarr.as_scalar(attrs_doc, structure)
        if attrs_doc is not original:
            known[key] = replace(attrs_doc, consolidated=original.consolidated)


def _document(key: str, data: bytes | None) -> Document:
    if data is None:
        raise UnsupportedError(f"it is over the limit of {limits.METADATA_BYTES:,} bytes")
    if (document := documents.parse(keys.check_key(key), data)) is None:
        try:
            json.loads(jsontext.decode(data))
        except (UnicodeDecodeError, json.JSONDecodeError) as error:
            raise UnsupportedError(f"it is not JSON in UTF-8: {error}") from None
        raise UnsupportedError("it is not a JSON object")
    if keys.name_of(key) == keys.ZATTRS:
        return document
    found, expected = document.content.get("zarr_format"), 2 + (keys.name_of(key) == keys.ZARR_JSON)
    if isinstance(found, str) and "protocol/core" in found:
        raise UnsupportedError(
            "it is in the draft of Zarr v3 from before 2023, which no current reader opens"
        )
    if found != expected:
        raise UnsupportedError(f"its zarr_format is {found!r}, and not {expected}")
    if document.kind is None:
        raise UnsupportedError('its node_type is not "array" or "group"')
    return document
