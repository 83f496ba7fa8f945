"""The commands `move`, `copy`, `delete`, `trash`, `restore` and `purge`."""

import shlex
from typing import Annotated

import typer
from typer import Argument, Option

from zarrbase.cli import options, output
from zarrbase.formats import labels

Source = Annotated[str, Argument(metavar="SOURCE", help="An array, a group or a folder.")]
Target = Annotated[str, Argument(metavar="TARGET", help="The full new path. It must not exist.")]


def move(
    source: Source, target: Target, message: options.Message = None, url: options.Url = None
) -> None:
    """Move or rename an array, a group or a folder, atomically."""
    print(f"Moved in revision {options.connect(url).move(source, target, message=message)}.")


def copy(
    source: Source,
    target: Target,
    as_of: options.AsOf = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Copy the present or a past version of a folder. The copy shares the stored chunks."""
    revision = options.connect(url).copy(source, target, as_of=as_of, message=message)
    print(f"Copied in revision {revision}.")


def delete(
    path: options.Folder,
    recursive: Annotated[bool, Option("--recursive", "-r", help="Include its children.")] = False,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Put an array, a group or a folder in the trash."""
    revision = options.connect(url).delete(path, recursive=recursive, message=message)
    undo = labels.shown(f"zarrbase restore {shlex.quote(path)}")
    print(f"Deleted in revision {revision}. To undo it: {undo}")


def trash(path: options.AnyPath = "", url: options.Url = None) -> None:
    """List the deletions that can be undone, the latest first."""
    rows = []
    for d in options.connect(url).trash(path):
        time, size = output.time_text(d.time), labels.size_text(d.bytes)
        rows.append((d.path or "/", time, d.author, f"{d.keys:,}", size, d.as_of))
    header = ["path", "deleted", "by", "keys", "size", "as of"]
    output.print_rows(header, rows, "The trash is empty.")


def restore(
    path: options.Folder,
    as_of: options.AsOf = None,
    to: Annotated[
        str | None, Option("--to", metavar="PATH", help="Restore it to this unused path instead.")
    ] = None,
    dry_run: options.DryRun = False,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Undo the latest deletion of a folder, or with --as-of return it to that version."""
    done = options.connect(url).restore(path, as_of=as_of, to=to, dry_run=dry_run, message=message)
    if dry_run:
        print("It can be restored." + ("" if done.displaced else " Nothing stands in its way."))
    elif to is None:
        print(f"Restored in revision {done}. What it replaced is kept, as of {done - 1}.")
    else:
        print(labels.shown(f"Restored in revision {done}, as {to}."))
    for one in done.displaced:
        size = f"{one.keys:,} keys, {labels.size_text(one.bytes)}"
        authors = f", written by {' and '.join(one.authors)}" if one.authors else ""
        verb = "would go" if dry_run else "has gone"
        print(labels.shown(f"The newer {one.path or '/'} ({size}{authors}) {verb} to the trash."))


def purge(
    path: options.Folder,
    tags: Annotated[bool, Option("--tags", help="Erase tagged versions too.")] = False,
    dry_run: options.DryRun = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask for confirmation.")] = False,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Permanently erase a folder, with its history and its stored bytes."""
    lab = options.connect(url)
    found = lab.purge(path, dry_run=True)
    size = labels.size_text(found.bytes)
    lines = [f"{path} has {found.versions:,} versions of keys, with {size}."]
    for former in found.former_paths:
        lines.append(f"It was moved from {former}, and its history there is erased too.")
    for tag in found.tags:
        lines.append(f"The tag {tag.name} on {tag.path or '/'} keeps some of it.")
    for other in found.copies:
        lines.append(f"{other or '/'} has its data too, by a copy or a move, and stays.")
    print(*map(labels.shown, lines), sep="\n")
    if dry_run:
        return
    if not yes and (tags or not found.tags):
        typer.confirm("Erase it? This cannot be undone.", abort=True)
    print(f"Purged in revision {lab.purge(path, tags=tags, message=message).revision}.")
