"""Writes keys as files inside one local folder."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.transfer.ingest.uploader import in_parallel
from zarrbase.transfer.trees import Value, batches_of, contents_of


class Folder:
    """A local folder to write into. Its methods raise OSError.

    An existing file is an error, unless `replace` is set, which replaces the file atomically.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    def write(self, key: str, pieces: Iterable[bytes], replace: bool = False) -> None:
        # A valid key has no "..", but on Windows a backslash or a drive could lead outside.
        file = self.root.joinpath(*keys.check_key(key).split("/"))
        if not Path(os.path.normpath(file)).is_relative_to(os.path.normpath(self.root)):
            raise InvalidError(f"the key {key!r} would lie outside {self.root}")
        written = file.with_name(f".{secrets.token_hex(8)}~") if replace else file
        try:
            output = written.open("xb")
        except FileNotFoundError:
            file.parent.mkdir(parents=True, exist_ok=True)
            output = written.open("xb")
        try:
            with output:
                output.writelines(pieces)
            if replace:
                written.replace(file)
        except BaseException:
            written.unlink(missing_ok=True)
            raise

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
