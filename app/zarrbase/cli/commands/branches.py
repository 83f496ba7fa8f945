"""The `branch` commands, and `merge`."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from zarrbase.cli import options, output
from zarrbase.formats import labels

app = typer.Typer(help="Start, list, update and delete branches.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="Such as fix-march.")]
Prefer = Annotated[
    Literal["branch", "main"] | None, Option(help="The side that wins every conflict.")
]


@app.command()
def create(
    path: options.Folder,
    name: Name,
    as_of: options.AsOf = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Start a branch of a folder, from the present or from a past version."""
    made = options.connect(url).branch(options.named(path), name, as_of=as_of, message=message)
    print(labels.shown(f"{made.name} starts from {made.path or '/'} in revision {made.base}."))


@app.command("list")
def list_branches(path: options.AnyPath = "", url: options.Url = None) -> None:
    """List the branches on a folder, above it and under it."""
    rows = [
        (b.path or "/", b.name, b.base, output.time_text(b.time), b.author, b.message or "")
        for b in options.connect(url).branches(path)
    ]
    output.print_rows(["path", "branch", "base", "made", "author", "message"], rows, "No branches.")


@app.command()
def update(
    path: options.Folder,
    name: Name,
    prefer: Prefer = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Bring the main line's changes into a branch."""
    revision = options.connect(url).update_branch(path, name, prefer=prefer, message=message)
    print(f"Updated in revision {revision}.")


@app.command()
def delete(
    path: options.Folder,
    name: Name,
    yes: Annotated[
        bool, Option("--yes", help="Do not ask, even if changes would be lost.")
    ] = False,
    url: options.Url = None,
) -> None:
    """Delete a branch for good, with any changes that were not merged."""
    lab = options.connect(url)
    if not yes and lab.diff(path, branch=name):
        typer.confirm("The branch has changes that were not merged. Delete it?", abort=True)
    lab.delete_branch(path, name)


def merge(
    path: options.Folder,
    name: Name,
    prefer: Prefer = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Publish a branch's changes as one revision of the main line."""
    revision = options.connect(url).merge(path, name, prefer=prefer, message=message)
    print(f"Merged in revision {revision}.")
