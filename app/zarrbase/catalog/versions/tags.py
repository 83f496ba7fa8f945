"""Manages tags. A tag names a folder at one revision, and keeps that version from gc."""

from dataclasses import replace

import sqlalchemy as sa

from zarrbase.catalog.auth.access import ADMIN, READ, WRITE, Rights
from zarrbase.catalog.auth.authentication import IS_LIVE
from zarrbase.catalog.db import database as db
from zarrbase.catalog.db.database import Connection, Database
from zarrbase.catalog.db.schema import tags, tokens, users
from zarrbase.catalog.read import listings, retention, scopes, trees
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.write import idempotency
from zarrbase.catalog.write.revisions import Origin, check_message
from zarrbase.errors import ConflictError, ExistsError, NoNodeError, NotFoundError
from zarrbase.formats import keys, versions
from zarrbase.formats.wire.reports import Tag

_IS_TAG = sa.and_(tags.c.path == sa.bindparam("folder"), tags.c.name == sa.bindparam("tag"))
_TAGS = sa.select(
    *tags.c["path", "name", "revision", "time"], users.c.name, tags.c.message
).join_from(tags, users, users.c.id == tags.c.author_id)
_ONE = _TAGS.where(_IS_TAG)
_IS_AROUND = db.is_around(tags.c.path)
_NEAREST = (
    _TAGS.where(tags.c.name == sa.bindparam("tag"), db.Among(tags.c.path, sa.bindparam("paths")))
    .order_by(tags.c.path.desc())
    .limit(1)
)
_CITING = sa.select(tokens.c.id, tokens.c.path).where(
    tokens.c.tag == sa.bindparam("tag"), tokens.c.as_of == trees.AS_OF, IS_LIVE
)
_TIMES = sa.select(tags.c.path, tags.c.name, scopes.TAGGED_AT).where(_IS_AROUND)
_AROUND = (
    _TAGS.where(_IS_AROUND)
    .where(sa.tuple_(*tags.primary_key) > sa.tuple_(sa.bindparam("folder"), sa.bindparam("tag")))
    .order_by(*tags.primary_key)
    .limit(sa.bindparam("limit"))
)
_ADD = tags.insert().values(
    {name: sa.bindparam(name) for name in tags.c.keys() if name != "renewed"}  # noqa: SIM118
    | {"time": sa.func.clock_timestamp()}
)
_RENEW = tags.update().where(_IS_TAG).values(renewed=sa.func.clock_timestamp())
_DELETE = tags.delete().where(_IS_TAG)


def add(database: Database, origin: Origin, path: str, name: str, as_of: str | None) -> Tag:
    """Tag a folder at a version. Raises ExistsError if the name is in use for other contents."""
    path, name = keys.clean_path(path), versions.check_tag_name(name)
    origin.author.rights.require(WRITE, path)
    revision = scopes.pin(database, scopes.Scope(origin.author, as_of), path)
    message = check_message(origin.message)

    def work(connection: Connection) -> Tag:
        # gc moves the retention cutoff while no one writes, so it cannot miss a tag that passed
        # this check.
        retention.check_kept(connection, revision, path)
        # The nearest tag gives a name its meaning. So a tag further down keeps its own, but one on
        # this folder or above it would appear to move.
        for other in map(_tag, connection.rows(_NEAREST, tag=name, **db.surroundings_of(path))):
            if scopes.has_changed(connection, path, *sorted((other.revision, revision))):
                raise ExistsError(
                    f"{other.path or '/'} has the tag {name!r} already, at revision "
                    f"{other.revision}; a tag never moves, so choose another name"
                )
        if _find(connection, path, name) is None:
            if listings.is_empty(trees.past(connection, revision), path):
                raise NoNodeError(f"there is nothing to tag at {path!r} in revision {revision}")
            given = {"revision": revision, "author_id": origin.author.id, "message": message}
            connection.run(_ADD, path=path, name=name, **given, **db.bounds_of(path))
        else:
            connection.run(_RENEW, folder=path, tag=name)  # So that guests see it from now on.
        return _get(connection, path, name)

    return idempotency.once(
        database, origin, f"\x01{name}", ("tag", path, name, as_of), Tag, work, path
    )


def delete(database: Database, origin: Origin, path: str, name: str) -> Tag:
    """Delete a tag. The next gc drops the data that only it kept.

    Raises NotFoundError, and ConflictError while a share link shows the tag.
    """
    path, name = keys.clean_path(path), versions.check_tag_name(name)
    (rights := origin.author.rights).require(WRITE, path)

    def work(connection: Connection) -> Tag:
        if (found := _get(connection, path, name)).author != rights.name:
            rights.require(ADMIN, path)
        citing = connection.rows(_CITING, tag=name, as_of=found.revision)
        if links := [link for link, folder in citing if keys.is_within(folder, path)]:
            raise ConflictError(
                f"a share link shows the tag {name!r}, and would stop working; end it first, with "
                f"`zarrbase token revoke {links[0]}`"
            )
        connection.run(_DELETE, folder=path, tag=name)
        return found

    return idempotency.once(database, origin, f"\x01{name}", ("untag", path, name), Tag, work, path)


def list_tags(database: Database, rights: Rights, path: str, after: str, limit: int) -> Page[Tag]:
    """The tags on `path`, above it and under it."""
    roots = rights.roots(keys.clean_path(path))
    with database.read() as connection:
        seen = {tag for root in roots for tag in _shown(connection, rights, root, after, limit + 1)}
    # A tag above the caller's folder applies to it, but its message may describe other folders.
    shown = (tag if rights.can(READ, tag.path) else replace(tag, message=None) for tag in seen)
    found = sorted(shown, key=lambda tag: (tag.path, tag.name))
    last = found[limit - 1] if len(found) > limit else None
    return Page(found[:limit], f"{last.path}\n{last.name}" if last else None)


def around(connection: Connection, path: str, after: str = "", limit: int = 1 << 30) -> list[Tag]:
    folder, _, name = after.partition("\n")
    start = {"folder": keys.clean_path(folder), "tag": name and versions.check_tag_name(name)}
    rows = connection.rows(_AROUND, limit=limit, **start, **db.surroundings_of(path))
    return list(map(_tag, rows))


def _shown(connection: Connection, rights: Rights, path: str, after: str, limit: int) -> list[Tag]:
    if not rights.is_guest:
        return around(connection, path, after, limit)
    times = connection.rows(_TIMES, **db.surroundings_of(path))
    shown = {
        (folder, name) for folder, name, time in times if rights.sees_tag(folder, db.time_of(time))
    }
    return [tag for tag in around(connection, path, after) if (tag.path, tag.name) in shown]


def _get(connection: Connection, path: str, name: str) -> Tag:
    if (found := _find(connection, path, name)) is None:
        raise NotFoundError(f"{path or '/'} has no tag {name!r}")
    return found


def _find(connection: Connection, path: str, name: str) -> Tag | None:
    return next(map(_tag, connection.rows(_ONE, folder=path, tag=name)), None)


def _tag(row: db.Row) -> Tag:
    path, name, revision, time, author, message = row
    return Tag(path, name, revision, db.time_of(time), author, message)
