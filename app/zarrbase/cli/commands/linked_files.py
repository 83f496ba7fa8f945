"""The commands `materialize`, `repoint` and `link-root`."""

from typing import Annotated

import typer
from typer import Argument

from zarrbase.cli import options, output
from zarrbase.errors import InvalidError
from zarrbase.formats import labels

roots = typer.Typer(help="Choose who may link files, and from where.", no_args_is_help=True)

Holder = Annotated[str, Argument(metavar="WHO", help="A user or a team.")]
Root = Annotated[str, Argument(metavar="ROOT", help="A link root of the server, or a part of one.")]


def materialize(path: options.Folder, url: options.Url = None) -> None:
    """Copy a folder's linked data into the catalog, so that the files can go."""
    done = options.connect(url).materialize(path)
    for problem in done.problems:
        print(labels.shown(f"Note: in revision {problem.revision}, {problem.message}"))
    print(f"Copied {labels.counted(done.values, 'value')}, with {labels.size_text(done.bytes)}.")


def repoint(
    old: Annotated[str, Argument(metavar="OLD", help="Where the server found the files before.")],
    new: Annotated[str, Argument(metavar="NEW", help="Where they are now, under a link root.")],
    url: options.Url = None,
) -> None:
    """Follow linked files that have moved to another folder or bucket."""
    done = options.connect(url).repoint(old, new)
    for problem in done.problems:
        print(labels.shown(f"Not repointed: {problem}"))
    print(f"Repointed {labels.counted(done.files, 'file')}.")
    if done.left:
        raise InvalidError(f"{labels.counted(done.left, 'file')} stayed under {old}, as listed")


@roots.command()
def allow(who: Holder, root: Root, path: options.Folder, url: options.Url = None) -> None:
    """Let a user or a team link the files under ROOT into a folder that they may write."""
    options.connect(url).allow_linking(who, root, options.named(path))


@roots.command()
def deny(who: Holder, root: Root, path: options.Folder, url: options.Url = None) -> None:
    """Undo `allow`. What has been linked stays."""
    options.connect(url).deny_linking(who, root, path)


@roots.command("list")
def list_grants(url: options.Url = None) -> None:
    """List who may link from where, and into which folders."""
    rows = [(g.holder, g.root, g.path or "/") for g in options.connect(url).link_grants()]
    output.print_rows(["who", "from", "into"], rows, "Only admins of the whole catalog may link.")
