"""Writes keys as files inside one local folder."""

import errno
import ntpath
import secrets
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from zarrbase.formats import keys
from zarrbase.transfer.ingest.uploader import in_parallel
from zarrbase.transfer.trees import Value, batches_of, contents_of


def is_forbidden_on_windows(name: str) -> bool:
    return ntpath.isreserved(name) or "\\" in name or ":" in name


class Folder:
    """A local folder to write into. Its methods raise OSError.

    An existing file is an error, unless `replace` is set, which replaces the file atomically.
    If the folder `is_new`, so is an existing subfolder: the disk has taken two names for one.
    """

    def __init__(self, root: Path, is_new: bool = False) -> None:
        self.root, self._is_new = root, is_new
        self._made, self._making = {""}, threading.Lock()

    def write(self, key: str, pieces: Iterable[bytes], replace: bool = False) -> None:
        names = keys.check_key(key).split("/")
        # Such a name could also lead outside the folder, or to a device or another file's stream.
        if sys.platform == "win32" and any(map(is_forbidden_on_windows, names)):
            raise OSError(errno.EINVAL, "Windows does not allow its name")
        self._make(keys.parent_of(key))
        file = self.root.joinpath(*names)
        written = file.with_name(f".{secrets.token_hex(8)}~") if replace else file
        output = written.open("xb")
        try:
            with output:
                output.writelines(pieces)
            if replace:
                written.replace(file)
        except BaseException:
            written.unlink(missing_ok=True)
            raise

    def _make(self, folder: str) -> None:
        for path in () if folder in self._made else keys.lineage_of(folder):
            with self._making:
                if path not in self._made:
                    try:
                        (self.root / path).mkdir(exist_ok=not self._is_new)
                    except FileExistsError:
                        cause = f"{path} is taken, by a key or by a name in another letter case"
                        raise FileExistsError(errno.EEXIST, cause) from None
                    self._made.add(path)

    def write_values(
        self, values: Iterable[Value], on_done: Callable[[int], None], replace: bool = False
    ) -> Iterator[tuple[str, OSError]]:
        """Write the values in parallel, and yield each key that failed, with its error."""

        def work(some: list[Value]) -> list[tuple[str, OSError]]:
            failed = []
            for value, pieces in zip(some, contents_of(some), strict=True):
                try:
                    self.write(value.key, pieces, replace)
                except OSError as error:
                    failed.append((value.key, error))
            return failed

        for some, failed in in_parallel(work, batches_of(values)):
            yield from failed
            on_done(sum(value.size for value in some))
