"""The commands `token`, `share`, `links`, `login`, `web` and `whoami`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer
from typer import Argument, Option

from zarrbase.cli import options, output
from zarrbase.errors import SetupError, ZarrbaseError
from zarrbase.formats.wire.accounts import Token

app = typer.Typer(help="Manage tokens and share links.", no_args_is_help=True)

User = Annotated[str | None, Argument(metavar="[USER]", help="Default: you.")]
Name = Annotated[str, Option("--name", help="What it is for.")]
Expires = Annotated[
    str | None, Option("--expires", metavar="TIME", help="How long it lasts, such as 30d.")
]


@app.command()
def create(
    user: User = None,
    name: Name = "",
    path: Annotated[str, Option("--path", help="Limit the token to this folder.")] = "/",
    role: Annotated[options.Role, Option(help="Limit the token to this role.")] = "admin",
    expires: Expires = None,
    url: options.Url = None,
) -> None:
    """Print a new token. It cannot be shown again, and never has more rights than its user."""
    lab, path = options.connect(url), options.named(path)
    print(lab.create_token(user, name=name, path=path, role=role, expires=expires))


@app.command("list")
def list_tokens(user: User = None, url: options.Url = None) -> None:
    """List tokens and share links: by default, all that you may revoke."""
    print_tokens(options.connect(url).tokens(user), "There are no tokens.")


def links(path: options.AnyPath = "", url: options.Url = None) -> None:
    """List the share links that expose a folder: your own, or everyone's if you are its admin."""
    print_tokens(options.connect(url).links(path), "There are no share links.")


@app.command()
def revoke(
    token: Annotated[str, Argument(metavar="ID_OR_NAME", help="From `zarrbase token list`.")],
    url: options.Url = None,
) -> None:
    """Revoke a token or a share link, with immediate effect."""
    options.connect(url).revoke_token(token)


@app.command()
def show(url: options.Url = None) -> None:
    """Print the token that clients on this machine use, for curl or for another machine."""
    from zarrbase.client.transport.endpoint import resolve

    endpoint = resolve(url, None)
    if endpoint.token is None:
        raise SetupError(f"no token is saved for {endpoint.url}")
    print(endpoint.token)


@app.command()
def recover(
    data: options.Data = options.DEFAULT_DATA,
    database: options.Database = None,
    chunks: options.Chunks = None,
) -> None:
    """Print a new token for the user admin. Run it on the server, with the options of serve."""
    from zarrbase.catalog.accounts import credentials
    from zarrbase.catalog.settings import Settings

    with Settings(data, database, chunks).existing() as catalog:
        print(credentials.recover(catalog.database))


def share(
    path: options.Folder,
    as_of: Annotated[
        str | None, Option(metavar="TAG", help="Show this tag for good, to cite it.")
    ] = None,
    name: Name = "",
    expires: Expires = None,
    url: options.Url = None,
) -> None:
    """Print a share link, at which anyone can read a folder as plain Zarr.

    Use `zarrbase token revoke` to end it.
    """
    lab = options.connect(url, "" if as_of else path)
    print(lab.share(options.named(path), as_of=as_of, name=name, expires=expires))


def login(
    url: Annotated[str, Argument(metavar="URL", help="The server.")],
    browser: Annotated[
        bool | None,
        Option("--browser/--token", help="Default: a browser if the server has single sign-on."),
    ] = None,
) -> None:
    """Log in through a browser or with a token, and save that as your default login.

    The browser may be on another machine. A token is read from a prompt, or from standard input if
    that is a pipe.
    """
    from zarrbase.client import catalog, login

    secret = "" if browser or sys.stdin.isatty() else sys.stdin.readline().strip()
    if browser is None and not secret:
        with suppress(ZarrbaseError):  # A token's own check gives the better message.
            browser = catalog.connect(url, "none").has_single_sign_on()
    if not browser and sys.stdin.isatty():
        secret = typer.prompt("Token", hide_input=True).strip()
    if not (browser or secret):
        raise SetupError("no token was given; an admin makes one with `zarrbase token create`")
    lab = login.login(url, secret or None)
    print(f"You are {lab.whoami().user} at {lab.url}")


def web(path: options.AnyPath = "", url: options.Url = None) -> None:
    """Print a sign-in link that opens the web catalog as you. It works once, within an hour."""
    print(options.connect(url, path).sign_in_link(path))


def whoami(url: options.Url = None) -> None:
    """Say who you are, and what you may do."""
    found = (lab := options.connect(url)).whoami()
    print(f"You are {found.user} at {lab.url}")
    rows = [(path or "/", role) for path, role in found.roles.items()]
    output.print_rows(["path", "role"], rows, "No folder is shared with you.")


def print_tokens(found: list[Token], if_none: str) -> None:
    rows = []
    for t in found:
        expires = output.time_text(t.expires) if t.expires else "never"
        path = (t.path or "/") + (f" as of {t.tag}" if t.tag else "")
        rows.append((t.id, t.user, t.name, path, "link" if t.is_link else t.role, expires))
    output.print_rows(["id", "user", "name", "path", "at most", "expires"], rows, if_none)
