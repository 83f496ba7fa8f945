"""The commands `user`, `team`, `grant`, `revoke` and `grants`."""

import sys
from typing import Annotated

import typer
from typer import Argument

from zarrbase.cli import options, output
from zarrbase.errors import NotFoundError
from zarrbase.formats import labels

users = typer.Typer(help="Create, list and remove users.", no_args_is_help=True)
teams = typer.Typer(help="Manage teams and their members.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="A lower-case name, such as ana or beamline.")]
Members = Annotated[list[str], Argument(metavar="USER...", help="The users' names.")]
Principal = Annotated[str, Argument(metavar="WHO", help="A user, a team, or public.")]
Shared = Annotated[str, Argument(metavar="PATH", help="A folder, or / for the whole catalog.")]


@users.command("create")
def create_user(name: Name, url: options.Url = None) -> None:
    """Add a user. Give them a token with `zarrbase token create NAME`."""
    options.connect(url).create_user(name)


@users.command("list")
def list_users(url: options.Url = None) -> None:
    """List the users, with their teams."""
    rows = [(user.name, ", ".join(user.teams)) for user in options.connect(url).users()]
    output.print_table(["user", "teams"], rows)


@users.command("remove")
def remove_user(name: Name, url: options.Url = None) -> None:
    """Remove a user, and revoke their tokens, share links and grants. Their data stays."""
    options.connect(url).remove_user(name)


@teams.command("create")
def create_team(name: Name, url: options.Url = None) -> None:
    """Add a team."""
    options.connect(url).create_team(name)


@teams.command("list")
def list_teams(url: options.Url = None) -> None:
    """List the teams, with their members."""
    rows = [(team.name, ", ".join(team.members)) for team in options.connect(url).teams()]
    output.print_rows(["team", "members"], rows, "There are no teams.")


@teams.command("remove")
def remove_team(name: Name, url: options.Url = None) -> None:
    """Remove a team and its grants."""
    options.connect(url).remove_team(name)


@teams.command()
def join(name: Name, members: Members, url: options.Url = None) -> None:
    """Add users to a team."""
    for user in members:
        options.connect(url).add_member(name, user)


@teams.command()
def leave(name: Name, members: Members, url: options.Url = None) -> None:
    """Remove users from a team."""
    for user in members:
        options.connect(url).remove_member(name, user)


def grant(
    who: Principal,
    path: Shared,
    role: Annotated[options.Role, Argument(metavar="ROLE", help="read, write or admin.")],
    url: options.Url = None,
) -> None:
    """Give a user, a team or the public a role on a folder and everything below it."""
    lab, path = options.connect(url), options.named(path)
    lab.grant(who, path, role)
    try:
        lab.node(path, attrs=False)
    except NotFoundError:
        note = "Granted, but nothing is stored there yet. If the path is mistyped, use `revoke`."
        print(f"{labels.shown(path)}: {note}", file=sys.stderr)


def revoke(who: Principal, path: Shared, url: options.Url = None) -> None:
    """Remove the grant that a user, a team or the public has on a folder."""
    options.connect(url).revoke(who, path)


def grants(path: options.AnyPath = "", url: options.Url = None) -> None:
    """List the grants on a folder, above it and under it."""
    rows = [(g.path or "/", g.holder, g.role) for g in options.connect(url).grants(path)]
    output.print_table(["path", "who", "role"], rows)
