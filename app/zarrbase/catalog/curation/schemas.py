"""Sets, removes and lists the schemas of folders."""

import json
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.auth.access import ADMIN, Rights
from zarrbase.catalog.db.database import Database, bounds_of
from zarrbase.catalog.db.schema import folder_schemas
from zarrbase.catalog.read import node_documents, stored_keys
from zarrbase.catalog.rules import registry
from zarrbase.catalog.rules.registry import Schema
from zarrbase.catalog.write import revisions, search_index
from zarrbase.catalog.write.drafts import THIS_REVISION, Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.errors import InvalidError, NotFoundError
from zarrbase.formats import keys
from zarrbase.formats.wire.curation import FolderSchema
from zarrbase.query import fields, parser
from zarrbase.query.tree import fields_in

_ADD = folder_schemas.insert().values(
    {name: sa.bindparam(f"new_{name}") for name in ("path", "text", "query", "enforce")}
    | {"revision": THIS_REVISION}
)


def set_schema(
    database: Database, origin: Origin, path: str, schema: Any, query: str, enforce: bool
) -> int:
    """Give a folder a schema, in place of any that it has, and mark its nodes."""
    from zarrbase.schemas import acceptance

    origin.author.rights.require(ADMIN, path := keys.clean_path(path))
    new = Schema(path, acceptance.check(schema), revisions.check_message(query) or "", enforce)
    for field in fields_in(parser.parse(query)):
        # A write could not tell whether such a query matches, as these fields follow later.
        is_late = enforce and (field == fields.WORDS or fields.is_derived(field.key))
        if field == fields.VALID or is_late:
            name = "text()" if field == fields.WORDS else field.key
            raise InvalidError(f"the query of a{'n enforced' * is_late} schema cannot use {name}")

    def work(draft: Draft) -> None:
        _record(draft, path, new)
        for some in stored_keys.document_keys(draft.tree, bounds_of(path)):
            first = {keys.parent_of(key) for key in some if keys.name_of(key) != keys.ZATTRS}
            found = node_documents.of(draft.tree, first - done)
            marks = {p: draft.validation.mark(new, node.attributes) for p, node, _ in found}
            search_index.add_marks(draft.connection, marks)
            done.update(first)

    done: set[str] = set()
    return revisions.commit(database, origin, Plan.of_folder("schema", path), new, work)


def remove_schema(database: Database, origin: Origin, path: str) -> int:
    """Raises NotFoundError if the folder has no schema of its own."""
    origin.author.rights.require(ADMIN, path := keys.clean_path(path))

    def work(draft: Draft) -> None:
        _record(draft, path, None)
        if path not in draft.validation.rules.schemas:
            raise NotFoundError(
                f"{path or '/'} has no schema of its own; see `zarrbase schema list`"
            )

    return revisions.commit(database, origin, Plan.of_folder("schema", path), (path,), work)


def list_schemas(database: Database, rights: Rights, path: str) -> list[FolderSchema]:
    """List the schemas on a folder, above it and under it, that apply where the caller may read."""
    rights.require_member("the list of schemas")
    rules, roots = registry.current(database), rights.roots(keys.clean_path(path))
    found = {one.path: one for root in roots for one in rules.schemas_around(root)}
    return [
        FolderSchema(path, json.loads(one.text), one.query, one.enforce)
        for path, one in sorted(found.items())
    ]


def _record(draft: Draft, path: str, new: Schema | None) -> None:
    text, query, enforce = (new.text, new.query, new.enforce) if new else (None, "", False)
    draft.connection.run(_ADD, new_path=path, new_text=text, new_query=query, new_enforce=enforce)
    search_index.drop_marks(draft.connection, path)
    registry.note_change(draft.connection)
    draft.connection.keep_promises()  # The rules are known to be current once this has passed.
