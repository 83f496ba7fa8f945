"""Plans a joined dataset: which of its nodes are joined, taken from one file, or left alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.concat import order
from zarrbase.transfer.concat.joined import Joined
from zarrbase.transfer.concat.manifest import Manifest
from zarrbase.transfer.concat.pieces import Piece, Run, has_dimension, is_index, stacked
from zarrbase.transfer.data_files import ome, tree
from zarrbase.transfer.data_files.nodes import FileNode
from zarrbase.transfer.data_files.tree import Chunks
from zarrbase.transfer.report import Report, UnsupportedError
from zarrbase.transfer.trees import Value


@dataclass(slots=True)
class Plan:
    """What a run writes: `documents` by key, the chunks of `joined` arrays, and `others`."""

    manifest: Manifest
    documents: dict[str, Document] = field(default_factory=dict)
    joined: list[Joined] = field(default_factory=list)
    others: list[Chunks] = field(default_factory=list)

    def values(self) -> Iterator[Value]:
        for chunks in (*(array.values for array in self.joined), *self.others):
            yield from chunks()

    def sizes(self) -> list[int]:
        others = [value.size for chunks in self.others for value in chunks()]
        return [size for array in self.joined for size in array.sizes()] + others


class Planner:
    """Adds new files to a stored dataset, which has `documents` by path, and may be empty."""

    def __init__(
        self,
        stored: Piece,
        documents: dict[str, Document],
        manifest: Manifest,
        link: bool,
        report: Report,
    ) -> None:
        self._stored, self._documents, self._before = stored, documents, manifest
        self._dimension, self._link, self._report = manifest.dimension, link, report

    def plan(self, new: list[Piece], named: dict[str, str]) -> Plan:
        """Raises InvalidError, naming a file and the cause, if the files cannot be joined.

        `named` has the location of every file of this run, new or not, by its place.
        """
        before, report = self._before, self._report
        members = order.arrange(self._stored, before.files, new, named, self._dimension, report)
        entries, runs = [member.entry for member in members], order.runs_of(members)
        plan = Plan(Manifest(self._dimension, entries, dict(before.variables)))
        files = [run.piece for run in runs if run.piece.file]
        pieces = [self._stored, *files]
        for path in dict.fromkeys(path for piece in pieces for path in piece.nodes):
            given = {piece: piece.nodes[path] for piece in pieces if path in piece.nodes}
            if path in before.variables and self._stored not in given:
                continue  # Someone has deleted it from the dataset.
            if len({node.variable is None for node in given.values()}) > 1:
                names = {node.variable is None: piece.name for piece, node in given.items()}
                raise InvalidError(f"{path} is a group in {names[True]}, but not in {names[False]}")
            try:
                self._add(plan, path, given, runs)
            except UnsupportedError as error:
                report.leave_out(path, str(error))
        self._report_on(files, plan)
        return plan

    def _add(self, plan: Plan, path: str, given: dict[Piece, FileNode], runs: list[Run]) -> None:
        first, old = next(iter(given.values())), self._documents.get(path)
        if first.variable is None:
            self._add_group(plan, path, given, runs)
        elif any(has_dimension(node, self._dimension) for node in given.values()):
            self._join(plan, path, given, runs)
        elif (other := self._differing(path, given, runs)) is not None:
            if is_index(first):
                raise InvalidError(
                    f"{path} differs between {next(iter(given)).name} and {other.name}, so they "
                    "are not on one grid"
                )
            self._report.note(
                path, f"it differs in {other.name}, so it is repeated along {self._dimension}"
            )
            self._join(plan, path, given, runs)
        elif old is None:
            # It stands for all the files, so it must stay readable when one of them changes.
            document, chunks = tree.convert(first, False, self._report)
            plan.documents[document.key] = document
            plan.others.append(chunks)
            plan.manifest.variables[path] = next(iter(given)).digests[path]

    def _add_group(
        self, plan: Plan, path: str, given: dict[Piece, FileNode], runs: list[Run]
    ) -> None:
        """Add a group with the attributes of its first file. A stored one keeps its own."""
        attributes = next(iter(given.values())).attributes
        if not self._before.files:
            files = (node.attributes for piece, node in given.items() if piece.file)
            attributes = next(files, {}) | attributes
        sizes = ome.pixel_sizes(attributes)
        for piece, node in given.items():
            if (own := ome.pixel_sizes(node.attributes)) and own != sizes:
                self._report.note(
                    path, f"the pixel size is taken to be {sizes}, but is {own} in {piece.name}"
                )
                break
        if self._dimension == ome.CHANNEL:
            parts = [
                (given[r.piece].attributes, r.start, r.length) for r in runs if r.piece in given
            ]
            attributes = ome.with_channels_of(attributes, parts)
        if path not in self._documents or attributes is not given[self._stored].attributes:
            document = tree.document_of(FileNode(path, attributes), tree.GROUP, self._report)
            plan.documents[document.key] = document

    def _differing(self, path: str, given: dict[Piece, FileNode], runs: list[Run]) -> Piece | None:
        """Return a file in which a variable that lacks the dimension is different or missing."""
        first = next(iter(given))
        digest = first.digests[path] if first.file else self._before.variables.get(path)
        if digest is None:
            return None  # Someone has added it to the dataset.
        others = (run.piece for run in runs if run.piece is not first)
        if is_index(given[first]):
            others = (piece for piece in others if piece in given)
        return next((piece for piece in others if piece.digests.get(path) != digest), None)

    def _join(self, plan: Plan, path: str, given: dict[Piece, FileNode], runs: list[Run]) -> None:
        dimension, old = self._dimension, self._documents.get(path)
        is_usable = old is not None and has_dimension(given[self._stored], dimension)
        nodes = {
            piece: node
            if has_dimension(node, dimension)
            else stacked(node, dimension, piece.length)
            for piece, node in given.items()
        }
        is_from_files = path in self._before.variables or any(piece.file for piece in given)
        stored = old if is_usable else None
        array = Joined(nodes, runs, dimension, stored, is_from_files, self._link, self._report)
        plan.joined.append(array)
        plan.documents[array.document.key] = array.document
        if any(piece.file for piece in given):
            plan.manifest.variables[path] = ""

    def _report_on(self, files: list[Piece], plan: Plan) -> None:
        """Pass on what the readers noted, once for all the files that have it in common."""
        seen, joined = set(), {array.path for array in plan.joined}
        for piece in files:
            for found, add in (
                (piece.report.notes, self._report.note),
                (piece.report.left_out, self._report.leave_out),
            ):
                for note in (note for note in found if note not in seen):
                    if found is piece.report.left_out and note.name in joined:
                        raise InvalidError(
                            f"{note.name} in {piece.name} is unusable: {note.reason}"
                        )
                    seen.add(note)
                    add(note.name, f"{note.reason} (in {keys.name_of(piece.name)})")
