"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from zarrbase.client.catalog import Catalog

DEFAULT_DATA = Path("zarrbase-data")

Data = Annotated[
    Path,
    Option(
        envvar="ZARRBASE_DATA",
        metavar="DIR",
        help="Folder for the SQLite database and the chunks, unless they are given below.",
    ),
]
Database = Annotated[
    str | None,
    Option(envvar="ZARRBASE_DATABASE", metavar="URL", help="postgresql://user:password@host/name"),
]
Chunks = Annotated[
    str | None,
    Option(
        envvar="ZARRBASE_CHUNKS",
        metavar="DIR_OR_URL",
        help="A directory, or s3://bucket/prefix, gs://... or az://...",
    ),
]
Url = Annotated[
    str | None,
    Option("--url", metavar="URL", help="The server. Default: ZARRBASE_URL, or the saved login."),
]
AnyPath = Annotated[str, Argument(metavar="[PATH]", help="Default: the root.")]
Folder = Annotated[str, Argument(metavar="PATH", help="An array, a group or a folder.")]
AsOf = Annotated[
    str | None,
    Option("--as-of", metavar="MOMENT", help="A tag, a revision, or a time as 2026-03-01T12:00."),
]
Message = Annotated[str | None, Option("--message", "-m", help="Why, for the history.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and do nothing.")]
Role = Literal["read", "write", "admin"]


def named(path: str) -> str:
    """An unset variable in a script must not share the whole catalog."""
    if not path:
        raise BadParameter("the path is empty; the whole catalog is /")
    return path


def connect(url: str | None, existing: str = "") -> Catalog:
    """There is no option for the token, since other users can read a command line.

    A mistyped `existing` path is an error, where it would give an empty answer.
    """
    from zarrbase.client import catalog

    lab = catalog.connect(url)
    if existing:
        lab.node(existing, attrs=False)
    return lab
