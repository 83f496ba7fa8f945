"""Commits a write as one revision, and moves the rows that it replaces to the history."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.auth.access import READ, WRITE, Rights
from zarrbase.catalog.auth.authentication import TOKEN_USER_ID, User, user_of_token
from zarrbase.catalog.db import database as db
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Among, Connection, ConstraintError, Database, Promise
from zarrbase.catalog.db.schema import deletions, entries, past_entries, pending_deletes, revisions
from zarrbase.catalog.read import trees
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Tree
from zarrbase.errors import AccessError, InvalidError, UnavailableError
from zarrbase.formats import keys

type Action = Literal["delete", "move", "copy", "restore", "transaction", "purge"]

THIS_REVISION = sa.select(db.ThisRevision()).scalar_subquery()  # Evaluated once, not for each row.


class Removal:
    """The statements that move some rows of `entries` to `past_entries`."""

    def __init__(self, condition: trees.Condition) -> None:
        names = ["key", *schema.VALUE_COLUMNS]
        rows = sa.select(*(entries.c[name] for name in names), THIS_REVISION).where(condition)
        self.archive = past_entries.insert().from_select([*names, "replaced_by"], rows)
        self.delete = entries.delete().where(condition)

    def run(self, connection: Connection, **parameters: Any) -> None:
        connection.run(self.archive, **parameters)
        connection.run(self.delete, **parameters)


_KEYS = Removal(trees.is_listed(entries))
FOLDER = Removal(trees.is_inside(entries))
_sizes = (
    sa.select(sa.func.count().label("count"), sa.func.sum(entries.c.size).label("total"))
    .where(trees.is_inside(entries))
    .subquery()
)
_ADD_TO_TRASH = deletions.insert().from_select(
    ["path", "revision", "keys", "bytes"],
    sa.select(sa.bindparam("folder", type_=sa.Text), THIS_REVISION, _sizes).where(
        _sizes.c["count"] > 0
    ),
)
_NOTE_AMENDED = (
    past_entries.update()
    .where(trees.is_listed(past_entries), past_entries.c.replaced_by == THIS_REVISION)
    .values(amended_in=sa.bindparam("array"))
)
_IS_PENDING_DELETE = sa.exists().where(Among(pending_deletes.c.blob, sa.bindparam("blobs")))
_ANY_PENDING_DELETE = sa.select(_IS_PENDING_DELETE)
_identity = sa.bindparam("identity", type_=sa.BigInteger)
_HAS_NODE = _identity.is_(None) | sa.exists().where(
    entries.c.key == sa.bindparam("node"),
    entries.c.identity == _identity,
    entries.c.checksum == sa.bindparam("checksum", type_=sa.BigInteger),
)
_FROM_PLAN = ("action", "path", "source", "as_of", "call")
_GIVEN = ("message", "request", "first_key", "last_key", *_FROM_PLAN)
_ADD_REVISION = (
    revisions.insert()
    # If a check fails, the author is NULL and the insert violates a constraint. So the checks need
    # no round trip of their own.
    .values(
        time=sa.func.clock_timestamp(),
        author_id=sa.case((~_IS_PENDING_DELETE & _HAS_NODE, TOKEN_USER_ID)),
    )
    .values({name: sa.bindparam(name) for name in _GIVEN})
    .returning(revisions.c.id, revisions.c.time)
)
_REVISION_OF = sa.select(revisions.c.id).where(revisions.c.request == sa.bindparam("request"))


class DeletedBlobError(UnavailableError):
    """An upload went into a blob that gc or a purge has since marked for deletion."""

    def __init__(self) -> None:
        super().__init__("gc or a purge deleted the upload before it was stored; send it again")


@dataclass(frozen=True, slots=True)
class Origin:
    """Who writes, why, and in which transaction. Attempts at a write share an `idempotency_key`."""

    author: User
    idempotency_key: str | None = None
    message: str | None = None
    transaction: str | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.author, None, self.transaction)

    def request(self, fingerprint: object) -> bytes | None:
        """Return the hash that identifies this write, or None if it has no idempotency key.

        The `repr` of `fingerprint` distinguishes different writes that reuse a key.
        """
        if self.idempotency_key is None:
            return None
        identity = repr((self.author.id, self.idempotency_key, fingerprint))
        return hashlib.blake2b(identity.encode(), digest_size=16).digest()


@dataclass(frozen=True, slots=True)
class Plan:
    """Declares what a write may change: some keys, and everything under some folders.

    `blobs` hold the bytes that it uploaded, and `consults` lists other keys that it reads. The
    fields from `action` to `call` are recorded in the history.
    """

    keys: Collection[str] = ()
    folders: Collection[str] = ()
    blobs: Collection[str] = ()
    action: Action | None = None
    path: str | None = None
    source: str | None = None
    as_of: int | None = None
    call: int | None = None
    node: tuple[str, int, int] | None = None  # A key that must have this identity and checksum.
    consults: Collection[str] = ()

    @staticmethod
    def of_folder(action: Action, path: str, as_of: int | None = None) -> Plan:
        return Plan(folders=[path], action=action, path=path, as_of=as_of)

    def check(self, rights: Rights) -> list[str]:
        """Return writable folders that contain everything in the plan. Raises AccessError."""
        rights.require_writer()
        rights.require_keys(READ, self.consults)
        return rights.require_keys(WRITE, [*self.keys, *map(keys.prefix_of, self.folders)])

    @property
    def lock_keys(self) -> set[str]:
        return {*map(lock_key_of, self.keys), *self.folders}

    @property
    def ends(self) -> list[str]:
        return [*self.keys, *(end for path in self.folders for end in db.bounds_of(path).values())]


@dataclass(frozen=True, slots=True)
class Draft:
    """A revision that is being written. It may archive each key only once."""

    tree: Tree
    author: str
    added: Promise

    @property
    def connection(self) -> Connection:
        return self.tree.connection

    @property
    def revision(self) -> int:
        return int(self.added.rows[0][0])

    @property
    def time(self) -> str:
        """The revision's time, in ISO 8601."""
        return str(self.added.rows[0][1])

    def archive(self, replaced: Collection[str]) -> None:
        """Copy to `past_entries` the current rows of keys that are about to be put or deleted."""
        if replaced:
            self.connection.run(_KEYS.archive, keys=db.as_list(replaced))

    def put(self, rows: Sequence[dict[str, Any]]) -> None:
        """Insert or replace rows. The key of a row with `amended_in` must be archived first."""
        if rows:
            self.connection.database.put_rows(self.connection, entries, rows)
        amended = defaultdict[str, list[str]](list)
        for row in (row for row in rows if "amended_in" in row):
            amended[row["amended_in"]].append(row["key"])
        for array, some in amended.items():
            self.connection.run(_NOTE_AMENDED, array=array, keys=db.as_list(some))

    def delete(self, deleted: Collection[str]) -> None:
        if deleted:
            self.connection.run(_KEYS.delete, keys=db.as_list(deleted))

    def delete_folder(self, path: str) -> None:
        self.connection.run(_ADD_TO_TRASH, folder=path, **db.bounds_of(path))
        FOLDER.run(self.connection, **db.bounds_of(path))


def lock_key_of(key: str) -> str:
    """Return the lock key for a write to `key`. The documents of one node share a lock key."""
    return keys.join(keys.parent_of(key), keys.ZARR_JSON) if keys.is_metadata_key(key) else key


def commit(
    database: Database,
    origin: Origin,
    plan: Plan,
    fingerprint: object,
    apply: Callable[[Draft], None],
    also_locked: Collection[str] = (),
) -> int:
    """Run `apply` as one revision, and return its number.

    A repeated request returns the revision of the first attempt. A write that changes nothing is
    recorded too, since otherwise a delayed retry of it could undo a later write.
    """
    try:
        proof = origin.author.proof(WRITE, plan.check(origin.author.rights))
    except AccessError:
        proof = _fresh_proof(database, origin, plan)
    request, ends = origin.request(fingerprint), plan.ends
    described = {name: getattr(plan, name) for name in _FROM_PLAN}
    described |= {"first_key": min(ends, default=""), "last_key": max(ends, default="")}
    described |= {"message": check_message(origin.message), "request": request}
    described |= dict(zip(("node", "identity", "checksum"), plan.node or [None] * 3, strict=True))
    try:
        with database.write({*plan.lock_keys, *also_locked}) as connection:
            # The revision is numbered under the locks, so a key's revisions are in commit order.
            added = connection.later(
                _ADD_REVISION, blobs=db.as_list(plan.blobs), **proof, **described
            )
            apply(Draft(Tree(connection), origin.author.name, added))
        return int(added.rows[0][0])
    except ConstraintError:
        is_stale = _fresh_proof(database, origin, plan) != proof
        with database.read() as connection:
            if (earlier := made_before(connection, origin, fingerprint)) is not None:
                return earlier
            check_blobs(connection, plan.blobs)
        if is_stale:
            raise UnavailableError("the grants changed during the write; send it again") from None
        raise


def _fresh_proof(database: Database, origin: Origin, plan: Plan) -> dict[str, Any]:
    """Recheck the plan against current rights, as the origin's may be cached.

    Raises AccessError.
    """
    author = user_of_token(database, origin.author.token_hash)
    return author.proof(WRITE, plan.check(author.rights))


def made_before(connection: Connection, origin: Origin, fingerprint: object) -> int | None:
    """The revision that an earlier attempt at this write made."""
    revision: int | None = connection.value(_REVISION_OF, request=origin.request(fingerprint))
    return revision


def check_blobs(connection: Connection, blobs: Collection[str]) -> None:
    if blobs and connection.value(_ANY_PENDING_DELETE, blobs=db.as_list(blobs)):
        raise DeletedBlobError


def check_message(message: str | None) -> str | None:
    if message:
        limits.check("the message", len(message), limits.MESSAGE_CHARACTERS, "characters")
        if "\x00" in message or message != message.encode(errors="replace").decode():
            raise InvalidError("a message cannot hold the character '\\x00' or a lone surrogate")
    return message or None
