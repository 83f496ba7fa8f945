"""Writes keys that refer to bytes which exist already: in linked files, or at other keys."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.blobs.linked_files import LinkedFile
from zarrbase.blobs.packer import Location
from zarrbase.catalog.auth.access import ADMIN
from zarrbase.catalog.auth.authentication import user_of_token
from zarrbase.catalog.db.database import Database, as_list
from zarrbase.catalog.db.schema import link_grants, linked_files, members
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import scopes, stored_keys, trees
from zarrbase.catalog.read.trees import Sources
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change, Target
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.errors import AccessError, InvalidError
from zarrbase.formats import keys, locations

_GRANTS = (
    sa.select(link_grants.c.root, link_grants.c.path)
    .join_from(link_grants, members, members.c.principal_id == link_grants.c.principal_id)
    .where(members.c.user_id == sa.bindparam("who"))
)


@dataclass(frozen=True, slots=True)
class Ranges:
    """The offset and size in a file of each key's value. None stands for the whole file.

    `version` is the file's size and version as they were when the ranges were found, if it is
    known.
    """

    file: str
    ranges: Mapping[str, Sequence[int] | None]
    version: str | None = None


@dataclass(frozen=True, slots=True)
class LinkResult:
    """The revision (null in a transaction), and how many keys were linked in this way before."""

    revision: int | None
    unchanged: int


def _places(sources: Sources) -> sa.ClauseElement:
    names = ["key", "blob", "blob_offset", "size", "revision"]
    return sa.select(trees.rows_of(sources, names, trees.is_listed))


def link(
    catalog: Catalog, origin: Origin, wanted: Sequence[Ranges], with_checksums: bool
) -> LinkResult:
    """Point keys at ranges of files, atomically. Keys that are up to date are left unchanged."""
    plan = _plan([key for item in wanted for key in item.ranges])
    real = _permitted(catalog, origin, plan, wanted)
    files = catalog.linked_files.describe(real, with_checksums)
    places = {
        key: at
        for item, file in zip(wanted, files, strict=True)
        for key, at in _within(item, file).items()
    }
    unchanged = 0
    with scopes.open_tree(catalog.database, origin.scope, plan.folder, plan.keys) as tree:
        for key, blob, offset, size, revision in tree.rows(_places, keys=as_list(places)):
            if places[key] == Location(blob, offset, size, 0):
                del places[key]
                unchanged += revision > 0
    by_id = {file.id: file for file in files}
    summed = catalog.linked_files.with_checksums(by_id, list(places.values()))
    changes = [Change(key, at) for key, at in zip(places, summed, strict=True)]
    now = timestamp(time.time())
    # Sorted, so that two writers cannot deadlock on these rows.
    rows = [(*astuple(by_id[name]), now) for name in sorted({at.blob for at in summed})]

    def work(target: Target) -> None:
        catalog.database.insert_texts(target.connection, linked_files, rows)
        writer.write_chunks(target, changes)

    return LinkResult(writer.write(catalog.database, origin, plan, wanted, work), unchanged)


def copy_keys(database: Database, origin: Origin, sources: Mapping[str, str]) -> None:
    """Give each key the value that its source had when the transaction began, or delete it."""
    plan = Plan(_plan(sources).keys, consults=_plan(sources.values()).keys)
    if origin.transaction is None:
        plan.check(origin.author.rights)
        raise InvalidError("keys can be copied only within a transaction")

    def work(target: Target) -> None:
        folder = keys.common_folder(plan.consults) if sources else None
        begun = scopes.open_transaction(target.connection, origin.scope, folder)
        found = stored_keys.locations_in(begun.base_tree(target.connection), plan.consults)
        writer.write_chunks(target, [Change(key, found.get(old)) for key, old in sources.items()])

    writer.write(database, origin, plan, sources, work)


def timestamp(seconds: float) -> str:
    """Return a Unix time as text that sorts in order, for the column `linked`."""
    return f"{int(seconds):012}"


def _plan(wanted: Collection[str]) -> Plan:
    limits.check("the batch", len(wanted), limits.BATCH_KEYS, "keys")
    for key in filter(keys.is_metadata_key, map(keys.check_key, wanted)):
        raise InvalidError(f"{key} is metadata, which is stored and cannot be linked")
    return Plan(list(wanted))


def _permitted(catalog: Catalog, origin: Origin, plan: Plan, wanted: Sequence[Ranges]) -> list[str]:
    """Return the real location of each file, if the author may link it there. Raises AccessError.

    The error does not reveal whether a file exists.
    """
    author = user_of_token(catalog.database, origin.author.token_hash)
    plan.check(author.rights)
    granted = None
    if not author.rights.can(ADMIN, ""):
        with catalog.database.read() as connection:
            granted = connection.rows(_GRANTS, who=author.id)
    refusal = (
        f"{author.name} may not link {{}} into {plan.folder or '/'}; an admin of the whole "
        "catalog can allow it with `zarrbase link-root allow`"
    )
    if granted == []:
        raise AccessError(refusal.replace("{}", "files", 1))
    real = catalog.linked_files.roots.resolve(item.file for item in wanted)
    for item, location in zip(wanted, real, strict=True) if granted else ():
        paths = [path for root, path in granted or () if locations.is_within(location, root)]
        folders = set(map(keys.parent_of, item.ranges))
        if not paths or not all(any(keys.is_within(f, path) for path in paths) for f in folders):
            raise AccessError(refusal.replace("{}", item.file, 1))
    return real


def _within(item: Ranges, file: LinkedFile) -> dict[str, Location]:
    """Return the locations of the ranges, without checksums. Raises InvalidError."""
    stamp = str(file.stamp)
    if item.version not in (None, locations.version_in(stamp)):
        raise InvalidError(
            f"{item.file} is not the same for the server as it was for the client: it has just "
            "changed, or the two have different files at that path"
        )
    end, found = locations.size_in(stamp), {}
    for key, given in item.ranges.items():
        offset, size = given or (0, end)
        if offset + size > end:
            raise InvalidError(f"{key} would end past the {end:,} bytes of {item.file}")
        limits.check(key, size, limits.VALUE_BYTES)
        found[key] = Location(file.id, offset, size, 0)
    return found
