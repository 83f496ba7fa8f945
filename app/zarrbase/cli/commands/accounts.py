"""The commands `user`, `team`, `grant`, `revoke`, `grants` and `audit`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from zarrbase.cli import options, output
from zarrbase.cli.commands.tokens import print_tokens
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


@users.command()
def invite(
    name: Name,
    existing: Annotated[bool, Option("--existing", help="The user is there already.")] = False,
    with_token: Annotated[
        bool, Option("--with-token", help="For someone outside the identity provider.")
    ] = False,
    url: options.Url = None,
) -> None:
    """Add a user, and print a link by which a colleague becomes them. It works once."""
    print(options.connect(url).invite(name, existing=existing, with_token=with_token))


@users.command()
def uninvite(name: Name, url: options.Url = None) -> None:
    """End a user's invitation."""
    options.connect(url).revoke_invitation(name)


@users.command()
def disconnect(name: Name, url: options.Url = None) -> None:
    """Part a user from their accounts at the identity provider."""
    options.connect(url).disconnect(name)


@users.command()
def show(name: Name, url: options.Url = None) -> None:
    """Show all that a user can reach, and how they sign in."""
    found = options.connect(url).access(name)
    rows: list[tuple[str, str, str]] = [(g.path or "/", g.role, g.holder) for g in found.grants]
    rows += [(g.path or "/", f"link from {g.root}", g.holder) for g in found.link_grants]
    output.print_rows(["path", "role", "granted to"], rows, "No folder is shared with them.")
    print_tokens(found.tokens, "They have no tokens.")
    for account in found.accounts:
        print(labels.shown(f"They sign in as {account.label} at {account.issuer}"))
    if found.invited_until:
        print(f"They are invited until {output.time_text(found.invited_until)}")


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
    found = options.connect(url).teams()
    rows = [(team.name, ", ".join(team.members), ", ".join(team.groups)) for team in found]
    columns = ["team", "members", "groups"][: 2 + any(team.groups for team in found)]
    output.print_rows(columns, [row[: len(columns)] for row in rows], "There are no teams.")


@teams.command("set-groups")
def set_groups(
    name: Name,
    groups: Annotated[
        list[str] | None, Argument(metavar="[GROUP]...", help="Or '*' for everyone. None to stop.")
    ] = None,
    url: options.Url = None,
) -> None:
    """Fill a team from groups of the identity provider."""
    options.connect(url).set_groups(name, groups or [])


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


def audit(
    name: Annotated[str, Argument(metavar="[WHO]", help="Only this user or team.")] = "",
    limit: Annotated[int, Option(min=0, help="The most entries; 0 for all.")] = 100,
    url: options.Url = None,
) -> None:
    """List the changes to people, grants, tokens and share links, the latest first."""
    rows = []
    for e in options.connect(url).audit(name, limit=limit or None):
        path = "" if e.path is None else e.path or "/"
        rows.append((output.time_text(e.time), e.author, e.action, e.subject, path, e.detail))
    output.print_rows(["time", "by", "action", "who", "path", "details"], rows, "There are none.")
