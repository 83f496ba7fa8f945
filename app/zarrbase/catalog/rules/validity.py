"""Marks each node that a write changes as passing or failing its schemas, and enforces them.

A node's marks depend only on its own attributes. Whether it is a dataset, and whether it matches a
schema's query, is tested when the marks are used.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict
from functools import cached_property
from itertools import batched, islice
from typing import TYPE_CHECKING

from zarrbase.catalog.auth.access import WRITE, Rights
from zarrbase.catalog.db.database import Connection
from zarrbase.catalog.index.node_tests import NodeTests
from zarrbase.catalog.index.paths import Roots
from zarrbase.catalog.read import node_documents
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.rules.registry import Rules, Schema
from zarrbase.errors import SchemaError, SchemaFinding
from zarrbase.formats import keys, labels
from zarrbase.query import schema_marks
from zarrbase.query.index_rows import IndexRow
from zarrbase.query.tree import And, IsDataset, Query
from zarrbase.values.typed import Attributes

if TYPE_CHECKING:
    from zarrbase.schemas.validator import Allowance

# These actions bring datasets that are complete, so none may be left invalid.
_WHOLE = ("transaction", "merge", "move", "copy", "annotate")
_PATHS_AT_ONCE, _MOST_FINDINGS, _SHOWN_FINDINGS = 5000, 1000, 10


class Validation:
    """The validation of one request, which has a limit on its time."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._written: set[str] = set()  # The nodes under an enforced schema.
        self._was_valid: dict[tuple[str, str], bool] = {}  # By node and by schema, at the start.

    @cached_property
    def _allowance(self) -> Allowance:
        from zarrbase.schemas.validator import Allowance

        return Allowance()

    def mark(self, schema: Schema, attributes: Attributes) -> IndexRow:
        return schema_marks.row_of(schema.path, self._passes(schema, attributes))

    def marks(self, path: str, old: Attributes | None, new: Attributes | None) -> list[IndexRow]:
        """Return the index rows of a node that is written. None stands for no node."""
        rows = []
        for schema in self.rules.schemas_over(path):
            passes = new is not None and self._passes(schema, new)
            rows.append(schema_marks.row_of(schema.path, passes))
            if schema.enforce and new is not None:
                self._written.add(path)
            if schema.enforce and not passes and (path, schema.path) not in self._was_valid:
                self._was_valid[path, schema.path] = old is not None and self._passes(schema, old)
        return rows

    def enforce(self, tree: Tree, rights: Rights, action: str | None) -> None:
        """At the end of a write, raise SchemaError if an enforced schema rules it out."""
        suspects: dict[str, list[str]] = {}
        if action in _WHOLE:
            for path in {above for own in self._written for above in keys.lineage_of(own)}:
                for schema in self.rules.schemas_over(path):
                    # Someone who may write only a part of a dataset could not put it right.
                    if schema.enforce and rights.can(WRITE, path):
                        suspects.setdefault(schema.path, []).append(path)
        else:
            for path, folder in (pair for pair, was in self._was_valid.items() if was):
                suspects.setdefault(folder, []).append(path)
        invalid = [
            (path, schema)
            for schema in map(self.rules.schemas.__getitem__, suspects)
            for path in failing(tree.connection, Roots.everything(), schema, suspects[schema.path])
        ]
        if invalid:
            found = self.findings(tree, sorted(invalid, key=lambda pair: pair[0]))
            raise _refusal(len(dict(invalid)), list(islice(found, _MOST_FINDINGS)))

    def findings(
        self, tree: Tree, invalid: Iterable[tuple[str, Schema]]
    ) -> Iterator[SchemaFinding]:
        """Yield what is wrong with each node under the schema that it is paired with."""
        for some in batched(invalid, 100, strict=False):
            found = node_documents.of(tree, dict(some))
            attributes = {path: node.attributes for path, node, _ in found}
            for path, schema in (pair for pair in some if pair[0] in attributes):
                for field, cause in schema.validator.faults(attributes[path], self._allowance):
                    yield SchemaFinding(path, field, cause, schema.path)

    def _passes(self, schema: Schema, attributes: Attributes) -> bool:
        return schema.validator.is_valid(attributes, self._allowance)


def failing(
    connection: Connection, roots: Roots, schema: Schema, paths: Collection[str]
) -> Iterator[str]:
    """Yield those of the paths that are datasets to which a schema applies, and that fail it."""
    marked = schema_marks.marked([schema.path], [False])
    return matching(connection, roots, And((marked, IsDataset(), schema.condition)), paths)


def matching(
    connection: Connection, roots: Roots, query: Query, paths: Collection[str]
) -> Iterator[str]:
    for some in batched(paths, _PATHS_AT_ONCE, strict=False):
        yield from NodeTests(connection, roots).matching(query, some)


def _refusal(count: int, found: list[SchemaFinding]) -> SchemaError:
    lines = [f"\n  {finding}" for finding in found[:_SHOWN_FINDINGS]]
    more = "\n  and more" if len(found) > _SHOWN_FINDINGS else ""
    error = SchemaError(
        f"nothing was stored, since the schema of {found[0].schema or '/'} is enforced and "
        f"{labels.counted(count, 'dataset')} would be invalid:{''.join(lines)}{more}"
    )
    vars(error)["findings"] = list(map(asdict, found))
    return error
