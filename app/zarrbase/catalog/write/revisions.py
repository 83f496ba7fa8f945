"""Commits a write as one revision."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.auth.access import READ, WRITE, Rights
from zarrbase.catalog.auth.authentication import TOKEN_USER_ID, User, user_of_token
from zarrbase.catalog.db import database as db
from zarrbase.catalog.db.database import Among, Connection, ConstraintError, Database
from zarrbase.catalog.db.schema import pending_deletes, revisions
from zarrbase.catalog.read import branches, trees
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.rules import quotas, registry
from zarrbase.catalog.rules.registry import Rules
from zarrbase.catalog.rules.validity import Validation
from zarrbase.catalog.write.drafts import BranchDraft, Draft
from zarrbase.errors import AccessError, InvalidError, UnavailableError
from zarrbase.formats import keys

type Action = Literal[
    "delete",
    "move",
    "copy",
    "restore",
    "transaction",
    "purge",
    "branch",
    "merge",
    "update",
    "revert",
    "annotate",
    "schema",
]

_IS_PENDING_DELETE = sa.exists().where(Among(pending_deletes.c.blob, sa.bindparam("blobs")))
_ANY_PENDING_DELETE = sa.select(_IS_PENDING_DELETE)
_FROM_PLAN = ("action", "path", "source", "as_of", "call", "branch", "branch_name")
_GIVEN = ("message", "request", "first_key", "last_key", *_FROM_PLAN)


def _add_revision(line: trees.Line) -> sa.ClauseElement:
    """Build the statement that adds a revision.

    If a check fails, the author is NULL and the insert violates a constraint. So the checks need no
    round trip of their own.
    """
    identity, checksum = (sa.bindparam(n, type_=sa.BigInteger) for n in ("identity", "checksum"))

    def is_node(table: sa.Table) -> trees.Condition:
        is_same = (table.c.identity == identity) & (table.c.checksum == checksum)
        return (table.c.key == sa.bindparam("node")) & is_same

    has_node = sa.select(trees.rows_of(line.present, ["size"], is_node)).exists()
    checks = [~_IS_PENDING_DELETE, identity.is_(None) | has_node]
    checks.append(registry.VERSION.scalar_subquery() == sa.bindparam("rules", type_=sa.BigInteger))
    checks += [] if line is trees.MAIN else [trees.BRANCH_COVERS]
    return (
        revisions.insert()
        .values(
            time=sa.func.clock_timestamp(), author_id=sa.case((sa.and_(*checks), TOKEN_USER_ID))
        )
        .values({name: sa.bindparam(f"new_{name}") for name in _GIVEN})
        .returning(revisions.c.id, revisions.c.time)
    )


_ADD_REVISION = {line: _add_revision(line) for line in (trees.MAIN, trees.BRANCH)}
_REVISION_OF = sa.select(revisions.c.id).where(revisions.c.request == sa.bindparam("request"))


class DeletedBlobError(UnavailableError):
    """An upload went into a blob that gc or a purge has since marked for deletion."""

    def __init__(self) -> None:
        super().__init__("gc or a purge deleted the upload before it was stored; send it again")


@dataclass(frozen=True, slots=True)
class Origin:
    """Who writes, why, and in which transaction or on which branch.

    Attempts at a write share an `idempotency_key`.
    """

    author: User
    idempotency_key: str | None = None
    message: str | None = None
    transaction: str | None = None
    branch: str | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.author, None, self.transaction, self.branch)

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
    fields from `action` to `branch_name` are recorded in the history.
    """

    keys: Collection[str] = ()
    folders: Collection[str] = ()
    blobs: Collection[str] = ()
    action: Action | None = None
    path: str | None = None
    source: str | None = None
    as_of: int | None = None
    call: int | None = None
    branch: int | None = None  # The id of the branch that is written, or None for the main line.
    branch_name: str | None = None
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

    def quotas_in(self, rules: Rules) -> list[str]:
        """Return the folders with a quota that the write may change."""
        if not rules.quotas or not quotas.around(rules, self.folder):
            return []
        parents = set(map(keys.parent_of, self.keys))
        above = {path for folder in parents for path in keys.lineage_of(folder)}
        return [
            path
            for path in rules.quotas
            if path in above or any(keys.overlap(path, folder) for folder in self.folders)
        ]

    @property
    def lock_keys(self) -> set[str]:
        own = {*map(lock_key_of, self.keys), *self.folders}
        return own if self.branch is None else {branches.lock_key_of(self.branch, k) for k in own}

    @property
    def folder(self) -> str:
        """The deepest folder that contains everything in the plan."""
        return keys.common_folder([*self.keys, *map(keys.prefix_of, self.folders)])

    @property
    def ends(self) -> list[str]:
        return [*self.keys, *(end for path in self.folders for end in db.bounds_of(path).values())]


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
    asked = {f"new_{name}": value for name, value in described.items()}
    asked |= dict(zip(("node", "identity", "checksum"), plan.node or [None] * 3, strict=True))
    asked |= {"blobs": db.as_list(plan.blobs)} | proof
    asked |= {} if plan.branch is None else {"branch_folder": plan.folder}
    asked["rules"] = (rules := registry.cached(database)).version
    try:
        with database.write({*plan.lock_keys, *also_locked}) as connection:
            # The revision is numbered under the locks, so a key's revisions are in commit order.
            tree = trees.of(connection, plan.branch)
            added = connection.later(_ADD_REVISION[tree.line], **asked, **tree.parameters)
            kind = Draft if plan.branch is None else BranchDraft
            _apply_under_rules(kind(tree, origin.author, added, Validation(rules)), plan, apply)
        return int(added.rows[0][0])
    except ConstraintError:
        if registry.current(database).version != rules.version:
            return commit(database, origin, plan, fingerprint, apply, also_locked)
        is_stale = _fresh_proof(database, origin, plan) != proof
        with database.read() as connection:
            if (earlier := made_before(connection, origin, fingerprint)) is not None:
                return earlier
            check_blobs(connection, plan.blobs)
            if plan.branch is not None:
                branches.find(connection, plan.branch, plan.folder)
        if is_stale:
            raise UnavailableError("the grants changed during the write; send it again") from None
        raise


def _apply_under_rules(draft: Draft, plan: Plan, apply: Callable[[Draft], None]) -> None:
    """Run `apply`. Raises SchemaError or QuotaError if a folder's rules do not allow its result."""
    limited = plan.quotas_in(draft.validation.rules)
    if plan.branch is None:
        apply(draft)
        draft.validation.enforce(draft.tree, draft.author.rights, plan.action)
        if limited:
            quotas.charge(draft.connection, limited, draft.revision)
    else:
        # What an update brings in is counted on the main line already.
        with quotas.pending(
            draft.tree, [] if plan.action == "update" else limited, plan.keys, plan.folders
        ):
            apply(draft)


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
