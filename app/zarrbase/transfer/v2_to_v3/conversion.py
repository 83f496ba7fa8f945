"""Converts a whole tree from v2 to v3. Every array is planned and verified before any write."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Any

from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.report import ArrayPlan, Report, UnsupportedError
from zarrbase.transfer.trees import Owners, Tree, Value, in_order
from zarrbase.transfer.v2_to_v3.array_plans import Options, V2Array, without_nczarr
from zarrbase.values.typed import Attributes

_SAMPLES = 8
_V3 = re.compile(r"c(/[0-9]+)*")  # The keys of rewritten chunks.


@dataclass(frozen=True)
class Conversion:
    """A planned conversion: the v3 `documents`, and each `rewritten` array with its old chunks."""

    documents: dict[str, Document]
    rewritten: dict[str, tuple[V2Array, list[Value]]]

    @cached_property
    def owners(self) -> Owners:
        """Finds the rewritten array that a key belongs to."""
        return Owners(self.rewritten)

    def new_values(self) -> Iterator[Value]:
        for path in sorted(self.rewritten, key=keys.prefix_of):
            array, chunks = self.rewritten[path]
            yield from array.rewritten(chunks)

    def is_outdated(self, key: str) -> bool:
        """Return whether a key is a v2 document of a node that has become v3."""
        is_v2 = keys.name_of(key) in (keys.ZARRAY, keys.ZGROUP, keys.ZATTRS)
        return is_v2 and keys.join(keys.parent_of(key), keys.ZARR_JSON) in self.documents

    def is_replaced(self, key: str) -> bool:
        """Return whether a key is an old chunk of a rewritten array."""
        if not self.rewritten or (path := self.owners.of(key)) is None:
            return False
        name = key[len(keys.prefix_of(path)) :]
        return bool(self.rewritten[path][0].layout.pattern.fullmatch(name) or _V3.fullmatch(name))

    def stale(self, tree: Tree) -> set[str]:
        """Return the keys of v3 chunks from an earlier rewrite that this one does not replace."""
        found = {
            value.key
            for value in (tree.values() if self.rewritten else ())
            if (path := self.owners.of(value.key)) is not None
            and _V3.fullmatch(value.key, len(keys.prefix_of(path)))
        }
        return found - {value.key for value in self.new_values()}

    def applied_to(self, tree: Tree) -> Tree:
        def values() -> Iterator[Value]:
            kept = (v for v in tree.values() if not self.is_replaced(v.key))
            return in_order(kept, self.new_values()) if self.rewritten else kept

        others = {key: d for key, d in tree.documents.items() if not self.is_outdated(key)}
        return Tree(tree.fingerprint, others | self.documents, values)


def convert(tree: Tree, options: Options, report: Report, overwrite: bool = False) -> Conversion:
    """Plan and verify the conversion of a tree, without writing anything.

    An array that cannot be converted stays v2, and is added to the report's `left_out`.
    """
    made, planned, refusals = {}, {}, {}
    for path in tree.kinds():
        v3, zarray, zgroup, _ = map(tree.documents.get, nodes.document_keys(path))
        if v3 and (zarray or zgroup) and not overwrite:
            report.note(path, "left as it is, since it has v3 metadata already")
        elif zarray:
            try:
                planned[path] = V2Array(zarray, options, report)
            except UnsupportedError as error:
                refusals[path] = str(error)
        elif zgroup:
            attributes = without_nczarr(_attributes(tree, path))
            group = _document(path, {"zarr_format": 3, "node_type": "group"}, attributes)
            made[group.key] = replace(group, consolidated=zgroup.consolidated)
    samples = _chunks(tree, planned, None if options.check_all else _SAMPLES)
    plans = []
    for path, array in planned.items():
        try:
            array.verify(samples[path])
        except UnsupportedError as error:
            refusals[path] = str(error)
            continue
        content, attributes = array.document(_attributes(tree, path))
        made[keys.join(path, keys.ZARR_JSON)] = _document(path, content, attributes)
        plans.append(array.summary(content))
    for path, reason in sorted(refusals.items()):
        plans.append(ArrayPlan(path, "refuse", reason=reason))
        report.leave_out(path, f"it cannot become v3: {reason}")
    report.plans += sorted(plans, key=lambda plan: plan.path)
    rewritten = {p: array for p, array in planned.items() if array.reason and p not in refusals}
    old = _chunks(tree, rewritten, None)
    return Conversion(made, {path: (array, old[path]) for path, array in rewritten.items()})


def _chunks(tree: Tree, arrays: dict[str, V2Array], most: int | None) -> dict[str, list[Value]]:
    """Return each array's chunks, or at most `most`: the first, the last and a random sample."""
    found = defaultdict[str, list[Value]](list)
    seen, last = Counter[str](), dict[str, Value]()
    owners, rng = Owners(arrays), Random(0)
    for value in tree.values() if arrays else ():
        if (path := owners.of(value.key)) is not None and arrays[path].has(value):
            seen[path] += 1
            if most is None or seen[path] < most:
                found[path].append(value)
                continue
            if path in last and 0 < (slot := rng.randrange(seen[path])) < most - 1:
                found[path][slot] = last[path]
            last[path] = value
    for path, value in last.items():
        found[path].append(value)
    return found


def _attributes(tree: Tree, path: str) -> Attributes:
    zattrs = tree.documents.get(keys.join(path, keys.ZATTRS))
    return zattrs.attributes if zattrs else Attributes({})


def _document(path: str, structure: dict[str, Any], attributes: Attributes) -> Document:
    return Document(keys.join(path, keys.ZARR_JSON), "", structure).replacing(attributes)
