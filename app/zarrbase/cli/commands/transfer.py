"""`zarrbase import`, `export` and `migrate`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from zarrbase.cli import options, output
from zarrbase.errors import IncompleteError, InvalidError
from zarrbase.formats import labels

if TYPE_CHECKING:
    from zarrbase.transfer.report import Progress, Report

Rewrite = Annotated[bool, Option("--rewrite", help="Make new chunks where v3 cannot use the old.")]
VariableStrings = Annotated[
    bool, Option("--variable-strings", help="Rewrite fixed-length strings with a variable length.")
]
CheckAll = Annotated[
    bool, Option("--check-all", help="Compare every chunk as v2 and v3, and not 8 of each array.")
]


def import_(
    source: Annotated[
        str,
        Argument(
            metavar="SRC",
            help="A Zarr store or a folder of them, a zip file, s3://bucket/prefix, or an HDF5 or "
            "netCDF file.",
        ),
    ],
    path: Annotated[str, Argument(metavar="PATH", help="Where it goes in the catalog.")],
    link: Annotated[bool, Option("--link", help="Leave the chunks where they lie.")] = False,
    to_v3: Annotated[bool, Option("--to-v3", help="Make v3 of Zarr v2.")] = False,
    rewrite: Rewrite = False,
    variable_strings: VariableStrings = False,
    check_all: CheckAll = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Put what is there in the trash.")
    ] = False,
    dry_run: options.DryRun = False,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Bring data in, all at once. If it is cut short, run it again to go on."""
    from zarrbase.transfer.importer import import_data

    if overwrite and not path.strip("/"):
        raise InvalidError("the path is empty; --overwrite would replace the whole catalog")
    store = options.connect(url).store(path)
    chosen = {"rewrite": rewrite, "variable_strings": variable_strings, "check_all": check_all}
    chosen |= {"link": link, "to_v3": to_v3, "overwrite": overwrite, "dry_run": dry_run}
    verb = ("link" if link else "import", "Linked" if link else "Imported")
    _run(
        lambda bar: import_data(source, store, message=message, progress=bar, **chosen),
        verb,
        dry_run,
    )


def export(
    path: options.Folder,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    as_of: options.AsOf = None,
    url: options.Url = None,
) -> None:
    """Write plain Zarr, which needs no zarrbase to read."""
    from zarrbase.transfer.exporter import export_data

    store = options.connect(url).store(path, as_of=as_of)
    _run(lambda bar: export_data(store, folder, progress=bar), ("export", "Exported"), False)


def migrate(
    target: Annotated[str, Argument(metavar="DIR", help="A Zarr v2 folder. It needs no server.")],
    in_catalog: Annotated[
        bool, Option("--in-catalog", help="DIR is a path in the catalog.")
    ] = False,
    rewrite: Rewrite = False,
    variable_strings: VariableStrings = False,
    check_all: CheckAll = False,
    partial: Annotated[bool, Option("--partial", help="Go on if an array is refused.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace v3 metadata that is there.")
    ] = False,
    dry_run: options.DryRun = False,
    url: options.Url = None,
) -> None:
    """Make v3 of Zarr v2 where it is, keeping its chunks."""
    from zarrbase.transfer import migration

    place = options.connect(url).store(target) if in_catalog else target
    chosen = {"rewrite": rewrite, "variable_strings": variable_strings, "check_all": check_all}
    chosen |= {"partial": partial, "overwrite": overwrite, "dry_run": dry_run}
    _run(
        lambda bar: migration.migrate(place, progress=bar, **chosen),
        ("migrate", "Migrated"),
        dry_run,
    )


def _run(work: Callable[[Progress], Report], verb: tuple[str, str], dry_run: bool) -> None:
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.DownloadColumn(), bars.TimeRemainingColumn()
    console, failure = Console(stderr=True), None
    with bars.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        try:
            report = work(lambda done, total: bar.update(task, completed=done, total=total))
        except IncompleteError as error:
            report, failure = error.report, error
    _print(report, dry_run)
    counts = (
        f"{labels.counted(report.nodes, 'node')} in {labels.counted(report.keys, 'key')}, "
        f"with {labels.size_text(report.bytes)}"
    )
    if report.unchanged:
        counts += f"; {report.unchanged:,} keys were there already"
    made = "" if report.revision is None else f", as revision {report.revision}"
    if not failure or made:
        print(f"Would {verb[0]} {counts}." if dry_run else f"{verb[1]} {counts}{made}.")
    if failure:
        count = f"{len(report.left_out):,} left out, as listed"
        raise IncompleteError(f"{str(failure).partition('. ')[0]} ({count})")


def _print(report: Report, dry_run: bool) -> None:
    shown = [plan for plan in report.plans if dry_run or plan.action == "rewrite"]
    rows = [
        (
            p.path or "/",
            p.action,
            p.data_type,
            ", ".join(p.codecs),
            ", ".join(p.readers),
            p.reason or "",
        )
        for p in shown
    ]
    if rows:
        output.print_table(["array", "plan", "data type", "codecs", "opens in", "why"], rows)
    for note in report.notes:
        print(output.shown(f"Note: {note.name}: {note.reason}"))
    for note in report.left_out:
        print(output.shown(f"Left out: {note.name}: {note.reason}"), file=sys.stderr)
