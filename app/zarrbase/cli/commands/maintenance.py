"""The commands `gc`, `check`, `backup` and `recover`.

Like `serve`, they open the database and the chunk storage directly, and do not call a server.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from zarrbase.cli import options, output
from zarrbase.errors import BusyError, CorruptionError
from zarrbase.formats import labels, locations

if TYPE_CHECKING:
    from zarrbase.catalog.lifecycle import Catalog
    from zarrbase.formats.wire.reports import Checked


def gc(
    dry_run: options.DryRun = False,
    retention: Annotated[
        str | None,
        Option(metavar="TIME", help="Override the retention period for this run, such as 7d."),
    ] = None,
    data: options.Data = options.DEFAULT_DATA,
    database: options.Database = None,
    chunks: options.Chunks = None,
) -> None:
    """Free the space of expired history, abandoned uploads and mostly unused blobs.

    It is safe to run while servers are running.
    """
    from zarrbase.catalog.maintenance.gc import collect

    with _existing(data, database, chunks) as catalog:
        done = _when_free(lambda timeout: collect(catalog, retention, dry_run, timeout))
    print("This is what gc would do." if dry_run else "gc is done.")
    rows = [
        ("old versions dropped", f"{done.versions:,}"),
        ("blobs deleted", f"{done.deleted_blobs:,}"),
        ("blobs compacted", f"{done.compacted_blobs:,}"),
        ("space freed", labels.size_text(done.freed_bytes)),
        ("history starts at revision", done.horizon),
    ]
    output.print_table([], rows)
    if done.holds:
        print("\nThese keep old versions or uncommitted writes from gc:")
        held = [
            (f"{h.kind} {h.name}", h.path or "/", f"{h.versions:,}", labels.size_text(h.bytes))
            for h in done.holds
        ]
        output.print_table(["held by", "path", "versions", "size"], held)
    if done.problems:
        print(*map(labels.shown, done.problems), sep="\n")
        raise CorruptionError(f"{len(done.problems):,} blobs not removed; run `zarrbase check`")


def check(
    data: options.Data = options.DEFAULT_DATA,
    database: options.Database = None,
    chunks: options.Chunks = None,
) -> None:
    """Verify that every version of every key has its bytes and matches its checksum."""
    from zarrbase.catalog.maintenance import integrity

    # A backup stays in the format of the release that made it.
    with _existing(data, database, chunks, may_be_older=True) as catalog:
        checked = _when_free(lambda timeout: integrity.check(catalog, timeout))
    _fail_if_damaged(checked, f"of {checked.versions:,} versions of keys")
    size = labels.size_text(checked.bytes)
    print(f"All {checked.versions:,} versions of keys are sound, with {size}.")


def backup(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="A new folder, or an earlier backup to update.")
    ],
    data: options.Data = options.DEFAULT_DATA,
    database: options.Database = None,
    chunks: options.Chunks = None,
) -> None:
    """Back up a consistent copy of the catalog, with its history. Servers may be running."""
    from zarrbase.catalog.maintenance.backups import back_up

    with _existing(data, database, chunks) as catalog:
        done = _when_free(lambda timeout: back_up(catalog, folder, timeout))
    if done.revision is None:
        _fail_if_damaged(
            done.checked, "so the earlier backup is kept; use a new folder for this one"
        )
    size = labels.size_text(done.checked.bytes)
    print(f"Backed up to revision {done.revision} in {folder}. {size} of chunks were copied.")
    _fail_if_damaged(done.checked, "in the catalog, and so in the backup")


def recover(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="A backup, or the data folder of a stopped server.")
    ],
    data: options.Data = options.DEFAULT_DATA,
    database: options.Database = None,
    chunks: options.Chunks = None,
) -> None:
    """Fill a new catalog from a backup, or move one from SQLite to Postgres.

    The options say where the new catalog goes. Give `serve` the same ones afterwards.
    """
    from zarrbase.catalog.maintenance import backups
    from zarrbase.catalog.settings import Settings

    done = backups.recover(folder, Settings(data, database, chunks))
    size = labels.size_text(done.checked.bytes)
    print(f"Recovered to revision {done.revision}. {size} of chunks were copied.")
    _fail_if_damaged(done.checked, "in the backup, and so in the new catalog")


def _existing(
    data: Path, database: str | None, chunks: str | None, may_be_older: bool = False
) -> AbstractContextManager[Catalog]:
    from zarrbase.catalog.settings import Settings

    # These commands are run by the operator, and only look at files that a server has linked.
    anywhere = ("/", *locations.SCHEMES)
    return Settings(data, database, chunks, anywhere).existing(may_be_older)


def _when_free[T](work: Callable[[float], T]) -> T:
    """Call `work` with a timeout of 0, and if other maintenance is running, say so and wait."""
    try:
        return work(0)
    except BusyError:
        print("Waiting for a gc, a purge, a check or a backup to end.", file=sys.stderr, flush=True)
        return work(inf)


def _fail_if_damaged(checked: Checked, where: str) -> None:
    for problem in checked.problems:
        print(labels.shown(f"{problem.message} ({problem.state}, revision {problem.revision})"))
    if checked.damaged:
        raise CorruptionError(f"{checked.damaged:,} damaged, {where}")
