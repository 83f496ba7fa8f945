"""Sets the attributes of many nodes from a table, as one revision."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from zarrbase import limits
from zarrbase.catalog.curation import row_matching, validation
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.read import node_documents, scopes, trees
from zarrbase.catalog.read.node_documents import NodeDocuments
from zarrbase.catalog.read.stored_keys import SLICE, Stored
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.rules import registry
from zarrbase.catalog.search import results
from zarrbase.catalog.search.branch_index import searchable
from zarrbase.catalog.write import revisions, writer
from zarrbase.catalog.write.changes import Change, Target
from zarrbase.catalog.write.drafts import Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.catalog.write.rows import row_of
from zarrbase.errors import ConflictError, InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.query.fields import PATH, Field
from zarrbase.schemas import properties
from zarrbase.sheets import cells
from zarrbase.sheets.columns import Subject
from zarrbase.sheets.edits import Changes, Editor
from zarrbase.sheets.table import Options, Row, Table


@dataclass(slots=True)
class Annotated:
    """What an annotation did, or would do. `revision` is null if nothing was stored.

    `matched` and `changed` count nodes. `changes` are as in the history. `unmatched` and `repeated`
    give each such key with the numbers of its rows.
    """

    revision: int | None = None
    matched: int = 0
    changed: int = 0
    changes: list[dict[str, Any]] = field(default_factory=list)
    unmatched: dict[str, list[int]] = field(default_factory=dict)
    repeated: dict[str, list[int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Request:
    """`fingerprint` tells the table from any other."""

    table: Table
    options: Options
    under: str
    dry_run: bool
    fingerprint: object


class _DryRun(Exception):
    """Ends a write that has passed every check, so that it is rolled back."""


def annotate(database: Database, origin: Origin, asked: Request) -> Annotated:
    """Apply a table. Raises InvalidError, with nothing stored, if a cell cannot be used."""
    origin.author.rights.require_writer()
    job = _Job(database, origin, asked)
    fingerprint = "annotate", asked.fingerprint, asked.options, asked.under
    if job.edits:
        wanted = [job.attributes_key(path) for path in job.edits]
        plan = Plan(wanted, action="annotate", path=keys.common_folder(wanted))
        with suppress(_DryRun):
            job.report.revision = writer.write(database, origin, plan, fingerprint, job.write)
    elif not asked.dry_run:
        with database.read() as connection:
            job.report.revision = revisions.made_before(connection, origin, fingerprint)
    job.report.changes = [change for _, some in job.edits.values() for change in some]
    job.report.changed = sum(bool(some) for _, some in job.edits.values())
    job.report.notes = list(job.editor.notes.values())
    return job.report


class _Job:
    """Works out the edits with no lock held, and again under the lock for a changed node."""

    def __init__(self, database: Database, origin: Origin, asked: Request) -> None:
        self._asked, self.report = asked, Annotated()
        self._key, under = row_matching.key_field(asked.options.key), keys.clean_path(asked.under)
        rights = origin.author.rights
        with searchable(database, origin.scope, under) as index:
            rows = self._rows_by_node(
                row_matching.find(index, rights, asked.table, self._key, under)
            )
            schemas = validation.schemas_of(index, registry.current(database), rights, rows)
        self._declared = {
            path: properties.declared(tuple(one.text for one in schemas.get(path, ())))
            for path in rows
        }
        with database.read() as connection:
            tree = trees.of(connection, scopes.branch_of(connection, origin.scope, under))
            self._seen = node_documents.rows_of(tree, rows)
            self._nodes = {p: node for p, node, _ in node_documents.of(tree, rows, self._seen)}
            subjects = self._subjects(tree, self._nodes)
        for path in rows.keys() - self._nodes.keys():
            raise _gone(path)
        self.editor = Editor(asked.table, asked.options, rows, subjects)
        edits = ((path, self._edit(path, subject)) for path, subject in sorted(subjects.items()))
        self.edits = {path: edit for path, edit in edits if edit[1]}
        self.editor.check()

    def attributes_key(self, path: str) -> str:
        is_v3 = keys.name_of(self._nodes[path].structure.key) == keys.ZARR_JSON
        return keys.join(path, keys.ZARR_JSON if is_v3 else keys.ZATTRS)

    def write(self, target: Target) -> None:
        before = node_documents.rows_of(target.tree, self.edits)
        self._follow(target.tree, before)
        is_aside = type(target) is not Draft
        for some in batched(self.edits.values(), SLICE // 2, strict=False):
            changes = [
                Change(document.key, document, is_annotation=True)
                for document, _ in some
                if document
            ]
            writer.apply(
                target, before, changes, [row_of(c.key, c.value, is_aside) for c in changes]
            )
        if self._asked.dry_run and isinstance(target, Draft):
            target.validation.enforce(target.tree, target.author.rights, "annotate")
            raise _DryRun

    def _follow(self, tree: Tree, now: dict[str, Stored]) -> None:
        """Work the edits out anew for the nodes that someone has changed meanwhile."""
        changed = set()
        for path in self.edits:
            for key in nodes.document_keys(path):
                old, new = self._seen.get(key), now.get(key)
                if old and new and old.checksum == new.checksum:
                    new.loaded = old.loaded
                elif old or new:
                    changed.add(path)
        found = {path: node for path, node, _ in node_documents.of(tree, changed, now)}
        for path in changed:
            if path not in found or not _is_same_node(self._nodes[path], found[path], self._key):
                raise _gone(path)
        self._nodes |= found
        self.edits |= {
            p: self._edit(p, subject) for p, subject in self._subjects(tree, found).items()
        }
        self.editor.check()

    def _edit(self, path: str, subject: Subject) -> tuple[Document | None, Changes]:
        attributes, changes = self.editor.edit(path, subject)
        old = self._nodes[path].attrs_doc or Document(self.attributes_key(path), "{}", {})
        return old.replacing(attributes) if changes else None, changes

    def _subjects(self, tree: Tree, found: Mapping[str, NodeDocuments]) -> dict[str, Subject]:
        needs_summaries = not {"kind", "dtype", "shape", "@modified"}.isdisjoint(
            map(str.lower, self._asked.table.columns)
        )
        rows = results.summaries(tree, list(found)) if needs_summaries else {}
        summaries = {path: json.loads(f"{{{row[1]}}}") for path, row in rows.items()}
        return {
            path: Subject(node.attributes, self._declared[path], summaries.get(path, {}))
            for path, node in found.items()
        }

    def _rows_by_node(self, matches: list[list[str]]) -> dict[str, list[Row]]:
        table, report, found = self._asked.table, self.report, dict[str, list[Row]]()

        def key_of(row: Row) -> str:
            return "" if (cell := row[1][table.key]) is None else cells.text_of(cell)

        for row, paths in zip(table.rows, matches, strict=True):
            if not paths:
                report.unmatched.setdefault(key_of(row), []).append(row[0])
            for path in paths:
                found.setdefault(path, []).append(row)
        limits.check("the annotation", len(found), limits.BATCH_KEYS, "nodes")
        report.matched = len(found)
        report.repeated = {key_of(own[0]): [n for n, _ in own] for own in found.values() if own[1:]}
        if report.unmatched and not found:
            first, where = (
                next(iter(report.unmatched)),
                f" under {self._asked.under}" * bool(self._asked.under),
            )
            raise InvalidError(
                f"no row matches a node: none{where} has the {self._asked.options.key} {first!r}, "
                "for example; see --key and --under"
            )
        return found


def _is_same_node(old: NodeDocuments, new: NodeDocuments, key: Field) -> bool:
    names = [] if key == PATH else list(key.names[:1])
    was, now = (node.attributes.only(names).plain for node in (old, new))
    return old.structure.key == new.structure.key and was == now


def _gone(path: str) -> ConflictError:
    return ConflictError(
        f"{path or '/'} was deleted or replaced meanwhile, or cannot be read. Nothing was changed"
    )
