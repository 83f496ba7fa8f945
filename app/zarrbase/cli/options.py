"""Options that several commands share."""

from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from zarrbase.client.catalog import Catalog
    from zarrbase.client.transport.endpoint import Endpoint

DEFAULT_DATA = Path("zarrbase-data")
# The server of any zarrbase:// URL among the running command's arguments.
named_server: ContextVar[Endpoint | None] = ContextVar("zarrbase named server", default=None)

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
    Option("--as-of", metavar="VERSION", help="A tag, revision or time, such as 2026-03-01T12:00."),
]
Branch = Annotated[str | None, Option("--branch", metavar="NAME", help="Use this branch.")]
Message = Annotated[str | None, Option("--message", "-m", help="A note for the history.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and do nothing.")]
Role = Literal["read", "write", "admin"]


def named(path: str) -> str:
    """Return `path`, or refuse it if it is empty.

    Otherwise an unset variable in a script could share the whole catalog.
    """
    if not path:
        raise BadParameter("the path is empty; the whole catalog is /")
    return path


def connect(url: str | None, existing: str = "") -> Catalog:
    """Connect to the server, and check that the path `existing` exists if one is given.

    Without that check, a mistyped path would give an empty answer. There is no option for the
    token, since other users can read a command line.
    """
    from zarrbase.client import catalog

    lab = catalog.Catalog(server) if (server := named_server.get()) else catalog.connect(url)
    if existing:
        lab.node(existing, attrs=False)
    return lab
