"""Writes keys that refer to linked files, which stay in place outside the chunk storage."""

from collections.abc import Mapping

from zarrbase import limits
from zarrbase.catalog.auth.access import ADMIN
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import stored_keys
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change, Target
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.catalog.write.rows import row_of
from zarrbase.errors import InvalidError
from zarrbase.formats import keys


def link(catalog: Catalog, origin: Origin, files: Mapping[str, str]) -> int | None:
    """Point each key at a linked file, atomically. Keys that are up to date are left unchanged."""
    origin.author.rights.require(ADMIN, "")
    limits.check("the batch", len(files), limits.BATCH_KEYS, "keys")
    for key in filter(keys.is_metadata_key, map(keys.check_key, files)):
        raise InvalidError(f"{key} is metadata, which is stored and cannot be linked")
    places = dict(zip(files, catalog.linked_files.locate(files.values()), strict=True))

    def work(target: Target) -> None:
        before = stored_keys.find(target.tree, places)
        changes = [
            Change(key, at)
            for key, at in places.items()
            if key not in before or before[key].checksum != at.checksum
        ]
        writer.apply(target, before, changes, [row_of(c.key, c.value) for c in changes])

    return writer.write(catalog.database, origin, Plan(files), list(files.items()), work)
