"""The commands `ls`, `tree`, `show` and `du`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from zarrbase.cli import options, output
from zarrbase.formats import labels

if TYPE_CHECKING:
    from zarrbase.client.catalog import Catalog
    from zarrbase.client.nodes import Node
    from zarrbase.client.transport.folders import Usage
    from zarrbase.formats.wire.reports import Linked


def ls(path: options.AnyPath = "", branch: options.Branch = None, url: options.Url = None) -> None:
    """List the arrays, groups and folders in a folder."""
    lab = options.connect(url)
    top = lab.node(path, attrs=False, branch=branch)
    found = [top] if top.kind == "array" else lab.ls(path, branch=branch)
    output.print_table([], [(_label(node), node.kind, _structure(node)) for node in found])


def tree(
    path: options.AnyPath = "",
    depth: Annotated[int | None, Option(min=1, help="Levels to show. Default: all.")] = None,
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Draw the nodes under a path."""
    lab = options.connect(url)
    top = lab.node(path, attrs=False, branch=branch)
    print(labels.shown(f"{top.path or '/'}  {_structure(top)}".rstrip()))
    _draw(partial(lab.ls, branch=branch), top, "", depth)


def show(
    path: options.AnyPath = "",
    json: Annotated[bool, Option("--json", help="Print the API's JSON.")] = False,
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Describe one node, with its attributes and their types."""
    from zarrbase.query.result_fields import pick

    lab = options.connect(url)
    node = lab.node(path, branch=branch)
    if json:
        output.print_json(node.json, indent=2)
        return
    usage = lab.usage(path, branch=branch)
    parts = [(k, v) for k, v in node.json.items() if v is not None and not isinstance(v, dict)]
    size = f"{labels.size_text(usage.bytes)} in {labels.counted(usage.keys, 'key')}"
    linked = [("linked", _linked(item)) for item in _links_of(lab, usage, path, branch)]
    output.print_table([], [*parts, ("url", node.url), ("size", size), *linked])
    if node.attrs:
        print()
        rows = [
            (k, labels.type_name(v), labels.cut(labels.shown(pick(node.json, k)), 200))
            for k, v in node.attrs.items()
        ]
        output.print_table(["attribute", "type", "value"], rows)


def du(
    path: options.AnyPath = "",
    bytes_: Annotated[bool, Option("--bytes", help="Print exact sizes.")] = False,
    by: Annotated[Literal["item", "user"], Option(help="Or add up by who wrote it.")] = "item",
    url: options.Url = None,
) -> None:
    """Show the size of each item in a folder, of its history, and of what is linked."""
    from zarrbase.client.transport import folders
    from zarrbase.client.transport.event_loops import run

    lab = options.connect(url)
    top = lab.node(path, attrs=False)
    spell = str if bytes_ else labels.size_text
    if by == "user":
        sizes = [
            (
                one.user or "(unknown)",
                *map(spell, (one.live_bytes, one.history_bytes, one.linked_bytes)),
            )
            for one in lab.usage_by_user(path)
        ]
        output.print_rows(["user", "live", "history", "linked"], sizes, "Nothing is stored.")
        return
    paths = [node.path for node in (*([] if top.kind == "array" else lab.ls(path)), top)]
    rows = []
    usages = run(folders.usages(lab.endpoint, paths))
    has_links = bool(_links_of(lab, usages[-1], top.path, None))
    for folder, usage in zip(paths, usages, strict=True):
        history = "" if usage.history_bytes is None else spell(usage.history_bytes)
        rows.append([spell(usage.bytes), f"{usage.keys:,}", folder or "/", history])
        if has_links:
            linked = lab.linked(folder)
            size = spell(sum(item.bytes for item in linked)) if linked else ""
            rows[-1] += [size, ", ".join(item.source for item in linked)]
    titles = ["size", "keys", "path", "history"]
    output.print_table([*titles, "linked", "from"] if has_links else titles, rows)


def _links_of(lab: Catalog, usage: Usage, path: str, branch: str | None) -> list[Linked]:
    """Return what is linked, or nothing for a guest, who may not know where files lie."""
    is_guest = usage.history_bytes is None and branch is None
    return [] if is_guest else lab.linked(path, branch=branch)


def _linked(item: Linked) -> str:
    amount = f"{labels.size_text(item.bytes)} in {labels.counted(item.keys, 'key')}"
    return f"{amount}, from {labels.counted(item.files, 'file')} at {item.source}"


def _draw(
    ls: Callable[[str], Iterable[Node]], parent: Node, indent: str, depth: int | None
) -> None:
    children = [] if parent.kind == "array" or depth == 0 else list(ls(parent.path))
    for node in children:
        branch, below = ("└── ", "    ") if node is children[-1] else ("├── ", "│   ")
        print(labels.shown(f"{indent}{branch}{_label(node)}  {_structure(node)}".rstrip()))
        _draw(ls, node, indent + below, depth and depth - 1)


def _label(node: Node) -> str:
    return node.name if node.kind == "array" else f"{node.name}/"


def _structure(node: Node) -> str:
    from zarrbase.client.nodes import structure_of

    return structure_of(node)
