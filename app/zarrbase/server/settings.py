"""Where a server keeps its data."""

from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from zarrbase.blobs.opening import make_private_folder
from zarrbase.catalog.opening import Catalog, open_catalog


@dataclass(frozen=True, slots=True)
class Settings:
    """`data` holds whichever of the database and the chunks is not given a place of its own."""

    data: Path
    database: str | None = None
    chunks: str | None = None

    def open(self) -> Catalog:
        data = self.data.expanduser().absolute()
        if not (self.database and self.chunks):
            make_private_folder(data)
        embedded = sa.URL.create("sqlite", database=str(data / "catalog.sqlite"))
        return open_catalog(self.database or embedded, self.chunks or str(data / "chunks"))
