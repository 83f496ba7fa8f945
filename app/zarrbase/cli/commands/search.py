"""The commands `search`, `facets` and `fields`."""

import sys
from collections.abc import Callable
from enum import StrEnum
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from zarrbase import limits
from zarrbase.cli import options, output
from zarrbase.formats import labels

if TYPE_CHECKING:
    from zarrbase.client.catalog import Catalog
    from zarrbase.client.nodes import Node
    from zarrbase.client.search import Results

_TABLE_ROWS = 100

Under = Annotated[str, Option(metavar="PATH", help="Look only at and below this path.")]
Datasets = Annotated[
    bool, Option("--datasets", help="Find datasets, where any node may meet each condition.")
]
Wait = Annotated[bool, Option("--wait", help="First wait until @coords and the like are current.")]


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def search(
    query: Annotated[
        str, Argument(metavar="[QUERY]", help="Such as \"sample.element = 'Ni' and T < 4.2\".")
    ] = "",
    under: Under = "",
    sort: Annotated[str, Option(metavar="FIELD", help="Use -FIELD for descending.")] = "",
    attr: Annotated[
        list[str] | None, Option("--attr", "-a", metavar="FIELD", help="Show a field; repeatable.")
    ] = None,
    limit: Annotated[
        int | None, Option(min=0, help="Default: 100 for a table, otherwise all.")
    ] = None,
    format: Annotated[Format, Option()] = Format.table,
    datasets: Datasets = False,
    wait: Wait = False,
    count: Annotated[bool, Option("--count", help="Print only how many match.")] = False,
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Find arrays and groups, or datasets, by their attributes, structure and data."""
    from zarrbase.query.result_fields import STRUCTURE_COLUMNS

    wanted = attr or []
    is_cut = format is Format.table and limit is None
    results = _finder(options.connect(url, "" if branch else under), datasets, wait)(
        query,
        branch=branch,
        under=under,
        sort=sort,
        attrs=attr if format is Format.jsonl else wanted,
        limit=_TABLE_ROWS + 1 if is_cut else limit,
    )
    header = [*STRUCTURE_COLUMNS, *wanted]
    if count:
        print(results.count())
    elif format is Format.jsonl:
        for node in results:
            output.print_json(node.json)
    elif format is Format.csv:
        rows = (_row(node, wanted) for node in results)
        first = list(islice(rows, 1))  # A bad query fails here, before the header is printed.
        output.print_csv(header, chain(first, rows))
    else:
        found = [_row(node, wanted) for node in results]
        if found:
            output.print_table(header, found[: _TABLE_ROWS if is_cut else None])
        if not found or (is_cut and len(found) > _TABLE_ROWS):
            more = f"The first {_TABLE_ROWS} are shown; see --limit, --count and --format."
            print(more if found else "Nothing matches.", file=sys.stderr)


def facets(
    field: Annotated[list[str], Argument(metavar="FIELD...")],
    query: Annotated[str, Option(help="Count only the nodes that match.")] = "",
    under: Under = "",
    limit: Annotated[
        int, Option(min=1, max=limits.PAGE_ITEMS, help="Values to show for each field.")
    ] = 20,
    datasets: Datasets = False,
    wait: Wait = False,
    url: options.Url = None,
) -> None:
    """Show the commonest values of fields, with their counts."""
    results = _finder(options.connect(url, under), datasets, wait)(query, under=under)
    found = results.facets(*field, limit=limit)
    for name, facet in found.items():
        extent = "" if facet.min is None else f", from {facet.min} to {facet.max}"
        print(f"{labels.shown(name)}: {facet.distinct:,} distinct{extent}")
        plain = (str | int | float, type(None))
        rows = [(f"{n:>8,}", v if isinstance(v, plain) else str(v)) for v, n in facet.values]
        output.print_table([], rows)


def fields(under: Under = "", url: options.Url = None) -> None:
    """List the fields in use, with the types of their values."""
    found = options.connect(url, under).fields(under)
    output.print_table([], [(name, ", ".join(types)) for name, types in found.items()])


def _finder(lab: Catalog, datasets: bool, wait: bool) -> Callable[..., Results]:
    if wait:
        lab.wait_for_index()
    return lab.datasets if datasets else lab.search


def _row(node: Node, wanted: list[str]) -> list[Any]:
    from zarrbase.query.result_fields import pick, row_of

    return row_of(node.json, [pick(node.json, field) for field in wanted])
