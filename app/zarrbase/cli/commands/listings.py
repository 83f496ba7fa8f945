"""The commands `ls`, `tree`, `show` and `du`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from zarrbase.cli import options, output
from zarrbase.formats import labels

if TYPE_CHECKING:
    from zarrbase.client.nodes import Node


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
    print(output.shown(f"{top.path or '/'}  {_structure(top)}".rstrip()))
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
    output.print_table([], [*parts, ("size", size)])
    if node.attrs:
        print()
        rows = [
            (k, _type(v), labels.cut(output.shown(pick(node.json, k)), 200))
            for k, v in node.attrs.items()
        ]
        output.print_table(["attribute", "type", "value"], rows)


def du(
    path: options.AnyPath = "",
    bytes_: Annotated[bool, Option("--bytes", help="Print exact sizes.")] = False,
    url: options.Url = None,
) -> None:
    """Show the stored size and the history size of each item in a folder, and the totals."""
    from zarrbase.client.transport import folders
    from zarrbase.client.transport.event_loops import run

    lab = options.connect(url)
    top = lab.node(path, attrs=False)
    paths = [node.path for node in (*([] if top.kind == "array" else lab.ls(path)), top)]
    rows, spell = [], str if bytes_ else labels.size_text
    for folder, usage in zip(paths, run(folders.usages(lab.endpoint, paths)), strict=True):
        history = "" if usage.history_bytes is None else spell(usage.history_bytes)
        rows.append((spell(usage.bytes), f"{usage.keys:,}", folder or "/", history))
    output.print_table(["size", "keys", "path", "history"], rows)


def _draw(
    ls: Callable[[str], Iterable[Node]], parent: Node, indent: str, depth: int | None
) -> None:
    children = [] if parent.kind == "array" or depth == 0 else list(ls(parent.path))
    for node in children:
        branch, below = ("└── ", "    ") if node is children[-1] else ("├── ", "│   ")
        print(output.shown(f"{indent}{branch}{_label(node)}  {_structure(node)}".rstrip()))
        _draw(ls, node, indent + below, depth and depth - 1)


def _label(node: Node) -> str:
    return node.name if node.kind == "array" else f"{node.name}/"


def _structure(node: Node) -> str:
    if node.shape is None:
        return ""
    return f"{node.dtype} ({', '.join(labels.extents(node.shape, node.dims))})"


def _type(value: object) -> str:
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", ())
    return type(value).__name__ if dtype is None else f"{dtype}{list(shape) if shape else ''}"
