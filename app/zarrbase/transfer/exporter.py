"""Exports a folder of the catalog as plain Zarr files, which can be read without zarrbase."""

import errno
import json
import os
import shutil
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

from zarrbase.client.notebooks import progress as bars
from zarrbase.client.store.store import Store, from_url
from zarrbase.client.transport import folders
from zarrbase.client.transport.event_loops import run
from zarrbase.errors import InvalidError, NoNodeError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, portable
from zarrbase.formats.wire import batch
from zarrbase.transfer import type_files
from zarrbase.transfer.folder_writer import Folder, is_forbidden_on_windows
from zarrbase.transfer.report import Progress, Report, meter
from zarrbase.transfer.sources.catalog_folder import Remote
from zarrbase.transfer.trees import Owners, Value

# These errors mean that a key cannot be a file name. Any other error fails the whole export.
_BAD_NAME = (
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ENAMETOOLONG,
    errno.EINVAL,
    errno.EILSEQ,
)


def export_data(
    store: Store | str, folder: str | os.PathLike[str], *, progress: Progress | None = None
) -> Report:
    """Write everything under a Store's path to a local folder as plain Zarr, and return a `Report`.

    `folder` must be new or empty. The export is one consistent version, even while others write:
    the Store's `as_of` version if it has one, and otherwise the latest. The types of attributes go
    into files named `zarrbase-types.json`, from which `import_data` restores them. `progress` is
    called with the bytes done so far and the total, in place of the progress bar.

    Raises `NoNodeError` if there is nothing at the Store's path, and `InvalidError` if `folder` is
    not empty or cannot be written. If a key cannot be a file name, the rest is written, and then
    `IncompleteError` is raised, whose `report` lists what was left out. After any other error, the
    folder is left as it was.
    """
    if not isinstance(store := from_url(store), Store):
        raise InvalidError(f"export_data takes a zarrbase Store or URL, not {store!r}")
    endpoint, root = run(store.channel.ready()), Path(folder).expanduser()
    if not endpoint.scope:
        endpoint = endpoint.within("as_of", run(folders.pin(endpoint, store.path, None)))
    usage = run(folders.usage(endpoint, store.path))
    if not usage.keys:
        raise NoNodeError(f"there is no array, group or folder at {store.path!r}")
    report, is_new = Report(keys=usage.keys, bytes=usage.bytes), not root.exists()
    try:
        root.mkdir(parents=True, exist_ok=True)
        if any(root.iterdir()):
            raise InvalidError(f"{root} is not empty; export to a new folder")
        try:
            remote = Remote(endpoint, store.path, "plain")
            with bars.of_bytes("Exporting", progress) as shown:
                _write(remote, Folder(root, is_new=True), report, shown)
        except BaseException:
            for made in [root] if is_new else list(root.iterdir()):
                shutil.rmtree(made) if made.is_dir() else made.unlink()
            raise
    except OSError as error:
        raise InvalidError(f"cannot write to {root}: {error.strerror}") from None
    if progress:
        progress(report.bytes, report.bytes)  # The documents are in the total too.
    return report.whole("the export left data out, and wrote the rest")


def _write(remote: Remote, folder: Folder, report: Report, progress: Progress | None) -> None:
    names: list[str] = []

    def others() -> Iterator[Value]:
        for value in remote.values():
            if keys.name_of(value.key) in keys.DOCUMENT_NAMES:
                names.append(value.key)
            elif not set(keys.DOCUMENT_NAMES).isdisjoint(value.key.split("/")):
                report.leave_out(value.key, "its folder would take the place of a metadata file")
            else:
                yield value

    def leave_out(key: str, error: OSError) -> None:
        if error.errno not in _BAD_NAME:
            raise error
        report.leave_out(key, f"it cannot be a file here: {error.strerror}")

    for key, error in folder.write_values(others(), meter(progress, report.bytes)):
        leave_out(key, error)
    # Documents are written last, and the root's last of all, so a partial export never opens.
    paths = sorted({keys.parent_of(key) for key in names}, reverse=True)
    owners = Owners(set(paths))
    _note_unportable(paths, report)
    incomplete = {owners.of(note.name) for note in report.left_out}
    members: dict[str, Any] = {}
    arrays, root_files = [], dict[str, bytes]()

    def write(files: dict[str, bytes]) -> None:
        for key, data in files.items():
            try:
                folder.write(key, [data])
            except OSError as error:
                leave_out(key, error)

    for some in batched(paths, 200, strict=False):
        for path, files, types, is_array in _documents(remote, some):
            if is_array and path in incomplete:
                report.leave_out(path, "its metadata is not written, since it lacks a chunk")
                continue
            report.nodes += 1
            members |= types
            arrays += [keys.prefix_of(path)] if is_array else []
            if path:
                write(files)
            else:
                root_files.update(files)
    write(type_files.encode(members, sorted(arrays)) | root_files)


def _note_unportable(paths: list[str], report: Report) -> None:
    """Note the first node that was written, but would not survive a copy to Windows or macOS."""
    folded = Counter(unicodedata.normalize("NFC", path).casefold() for path in paths)
    for path in reversed(paths) if not report.left_out else ():
        if any(map(is_forbidden_on_windows, path.split("/"))):
            return report.note(path, "Windows does not allow this name, so a copy there would fail")
        if folded[unicodedata.normalize("NFC", path).casefold()] > 1:
            return report.note(path, "on Windows and macOS, another name would be the same as this")
    return None


def _documents(
    remote: Remote, paths: tuple[str, ...]
) -> Iterator[tuple[str, dict[str, bytes], dict[str, Any], bool]]:
    """Yield each path with its metadata files, its attribute types, and whether it is an array."""
    wanted = [keys.join(path, name) for path in paths for name in keys.DOCUMENT_NAMES]
    typed = remote.documents(wanted)
    # Write .zmetadata only for groups that had one: a tool that edits the copy leaves it stale.
    marked = remote.consolidated([key for key in typed if keys.name_of(key) == keys.ZGROUP])
    wanted += [keys.join(keys.parent_of(key), keys.ZMETADATA) for key in marked]
    fetched = remote.fetch([batch.Read(keys.join(remote.path, key)) for key in wanted])
    files: dict[str, dict[str, bytes]] = {path: {} for path in paths}
    for key, found in zip(wanted, fetched, strict=True):
        if found is not None:
            files[keys.parent_of(key)][key] = found.data.tobytes()
    for path, own in files.items():
        node_docs = [typed[key] for key in own if key in typed and typed[key].kind]
        types = {}
        for structure in node_docs:
            is_v3 = keys.name_of(structure.key) == keys.ZARR_JSON
            if attrs_doc := structure if is_v3 else typed.get(keys.join(path, keys.ZATTRS)):
                shown = documents.attributes_in(attrs_doc.key, json.loads(own[attrs_doc.key]))
                if member := portable.types_member(attrs_doc.attributes, shown):
                    types[structure.key] = member
        yield path, own, types, any(structure.kind == "array" for structure in node_docs)
