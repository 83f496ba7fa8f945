"""The commands `import`, `export` and `migrate`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from zarrbase.cli import options, output
from zarrbase.errors import IncompleteError, InvalidError
from zarrbase.formats import labels

if TYPE_CHECKING:
    from zarrbase.transfer.report import Report

Rewrite = Annotated[bool, Option("--rewrite", help="Rewrite chunks that v3 cannot describe.")]
VariableStrings = Annotated[
    bool, Option("--variable-strings", help="Rewrite fixed-length strings with a variable length.")
]
CheckAll = Annotated[
    bool, Option("--check-all", help="Verify every chunk as v2 and v3, instead of 8 per array.")
]


def import_(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SRC...",
            help="A Zarr store, a zip file, an HDF5, netCDF or TIFF file, or kerchunk references; "
            "or a folder, a pattern or a list of those. It may be a URL: s3://bucket/prefix.",
        ),
    ],
    path: Annotated[str, Argument(metavar="PATH", help="Where it goes in the catalog.")],
    link: Annotated[
        bool, Option("--link", help="Read the chunks where they lie; do not copy.")
    ] = False,
    concat: Annotated[
        str | None,
        Option(metavar="DIM", help="Join the files along a dimension, such as time or z."),
    ] = None,
    checksums: Annotated[
        bool, Option(help="With --link, read each file once, so that a chmod cannot break it.")
    ] = True,
    to_v3: Annotated[bool, Option("--to-v3", help="Convert Zarr v2 to v3.")] = False,
    rewrite: Rewrite = False,
    variable_strings: VariableStrings = False,
    check_all: CheckAll = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Move any data at PATH to the trash first.")
    ] = False,
    dry_run: options.DryRun = False,
    branch: options.Branch = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Import Zarr, HDF5, netCDF or TIFF data. If interrupted, run it again to resume."""
    from zarrbase.transfer.importer import import_data

    if overwrite and not path.strip("/"):
        raise InvalidError("the path is empty; --overwrite would replace the whole catalog")
    if len(sources) > 1 and Path(path).is_file():
        raise InvalidError(f"{path} is a file; end the command with a path in the catalog")
    store, source = (
        options.connect(url).store(path, branch=branch),
        sources if sources[1:] else sources[0],
    )
    chosen: dict[str, Any] = {
        "rewrite": rewrite,
        "variable_strings": variable_strings,
        "check_all": check_all,
    }
    chosen |= {"link": link, "to_v3": to_v3, "overwrite": overwrite, "dry_run": dry_run}
    chosen |= {"checksums": checksums}
    verb = ("link", "Linked") if link else ("import", "Imported")
    _run(
        lambda: import_data(source, store, concat=concat, message=message, **chosen),
        verb,
        dry_run,
    )


def export(
    path: options.Folder,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    as_of: options.AsOf = None,
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Export a folder as plain Zarr files, which can be read without zarrbase."""
    from zarrbase.transfer.exporter import export_data

    store = options.connect(url).store(path, as_of=as_of, branch=branch)
    _run(lambda: export_data(store, folder), ("export", "Exported"), False)


def migrate(
    target: Annotated[str, Argument(metavar="DIR", help="A Zarr v2 folder. It needs no server.")],
    in_catalog: Annotated[
        bool, Option("--in-catalog", help="Treat DIR as a path in the catalog.")
    ] = False,
    rewrite: Rewrite = False,
    variable_strings: VariableStrings = False,
    check_all: CheckAll = False,
    partial: Annotated[bool, Option("--partial", help="Skip arrays that are refused.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing v3 metadata.")] = False,
    dry_run: options.DryRun = False,
    url: options.Url = None,
) -> None:
    """Convert Zarr v2 to v3 in place, keeping the existing chunks where possible."""
    from zarrbase.transfer import migration

    place = options.connect(url).store(target) if in_catalog else target
    chosen: dict[str, Any] = {
        "rewrite": rewrite,
        "variable_strings": variable_strings,
        "check_all": check_all,
    }
    chosen |= {"partial": partial, "overwrite": overwrite, "dry_run": dry_run}
    verb = ("migrate", "Migrated")
    _run(lambda: migration.migrate(place, **chosen), verb, dry_run)


def _run(work: Callable[[], Report], verb: tuple[str, str], dry_run: bool) -> None:
    failure = None
    try:
        report = work()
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
    rows = []
    for p in report.plans:
        if dry_run or p.action == "rewrite":
            codecs, readers, why = ", ".join(p.codecs), ", ".join(p.readers), p.reason or ""
            rows.append((p.path or "/", p.action, p.data_type, codecs, readers, why))
    if rows:
        output.print_table(["array", "plan", "data type", "codecs", "opens in", "why"], rows)
    for note in report.notes:
        print(labels.shown(f"Note: {note.name}: {note.reason}"))
    for note in report.left_out:
        print(labels.shown(f"Left out: {note.name}: {note.reason}"), file=sys.stderr)
