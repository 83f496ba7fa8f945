"""Defines the settings that say where a catalog keeps its data."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from zarrbase.blobs.ownership import make_private_folder
from zarrbase.catalog import lifecycle
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.errors import SetupError


@dataclass(frozen=True, slots=True)
class Settings:
    """The locations of a catalog's database and chunks. Each defaults to a place in `data`."""

    data: Path
    database: str | None = None
    chunks: str | None = None
    link_roots: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return Path(os.path.expanduser(self.data)).absolute()  # noqa: PTH111  # Path's own can raise.

    @property
    def embedded(self) -> Path:
        """The file of the SQLite database that is used by default."""
        return self.folder / "catalog.sqlite"

    def open(self) -> Catalog:
        if not (self.database and self.chunks):
            make_private_folder(self.folder)
        return self._open()

    @contextmanager
    def existing(self, may_be_older: bool = False) -> Iterator[Catalog]:
        """Open an existing catalog, and create nothing. Raises SetupError if there is none."""
        scheme, _, file = (self.database or f"sqlite:///{self.embedded}").partition(":///")
        if scheme == "sqlite" and not Path(file).is_file():
            raise SetupError(f"there is no catalog at {file}; use the same options as `serve`")
        with closing(self._open()) as catalog:
            lifecycle.check_version(catalog.database, may_be_older)
            yield catalog

    def _open(self) -> Catalog:
        database = self.database or sqlite_url(self.embedded)
        return lifecycle.open_catalog(
            database, self.chunks or str(self.folder / "chunks"), self.link_roots
        )


def sqlite_url(file: Path) -> sa.URL:
    return sa.URL.create("sqlite", database=str(file))
