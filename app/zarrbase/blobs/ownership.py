"""Opens the chunk storage, and keeps the marker files that say which catalog owns it."""

import re
from pathlib import Path

from zarrbase.blobs.descriptors import sync_folder
from zarrbase.blobs.directory import Directory
from zarrbase.blobs.storage import Span, Storage
from zarrbase.errors import SetupError

MARKER = "zarrbase-storage-id"
_OWNER = "zarrbase-database"
_SCHEMES = ("s3", "s3a", "gs", "az", "adl", "azure", "abfs", "abfss")


def open_storage(location: str) -> Storage:
    """Return the storage for a directory's path or a bucket's URL. Does no I/O."""
    scheme, is_url, rest = location.partition("://")
    if not is_url or scheme == "file":
        return Directory(Path(rest or location).expanduser())
    # In an Azure URL, what stands before the @ is the container.
    if ":" in rest.partition("/")[0].rpartition("@")[0]:
        raise SetupError("the chunk storage's URL cannot hold keys; set them in the environment")
    if scheme not in _SCHEMES:
        raise SetupError(
            f"chunks go to a directory or an s3://, gs:// or az:// URL, not {location}"
        )
    if (plain := re.split("[#?]", location)[0]) != location:
        raise SetupError(
            f"the chunk storage's URL cannot hold # or ?, since it would mean {plain}; pass that, "
            "or choose another prefix"
        )
    from zarrbase.blobs.bucket import Bucket  # obstore takes time to import

    return Bucket(location)


def read_marker(storage: Storage) -> str | None:
    """Return the id that pairs `storage` with a database, or None if it has no marker file."""
    return _read(storage, MARKER)


def write_marker(storage: Storage, storage_id: str) -> None:
    if isinstance(storage, Directory):
        make_private_folder(Path(storage.location))
    storage.create(MARKER).finish([f"{storage_id}\n".encode()])


def read_owner(storage: Storage) -> list[str]:
    """Return the names of the one copy of the database that may delete blobs in `storage`."""
    return (_read(storage, _OWNER) or "").split()


def write_owner(storage: Storage, names: list[str]) -> None:
    storage.create(_OWNER).finish([f"{' '.join(names)}\n".encode()])


def _read(storage: Storage, name: str) -> str | None:
    [data] = storage.read([Span(name, 0, 100)])
    return None if data is None else bytes(data).decode(errors="replace").strip()


def make_private_folder(folder: Path) -> None:
    """Make `folder` if it is missing, closed to the machine's other users."""
    if folder.is_dir():
        return
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sync_folder(str(folder.parent))
    except OSError as error:
        raise SetupError(f"cannot make the folder {folder}: {error.strerror}") from error
