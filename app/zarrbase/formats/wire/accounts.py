"""What the server reports of users, teams, grants and tokens. Clients get the same classes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

type Role = Literal["read", "write", "admin"]

ROLES: tuple[Role, ...] = ("read", "write", "admin")  # Each includes those before it.
PUBLIC = "public"  # The name that stands for everyone, with a token or none.


@dataclass(frozen=True, slots=True)
class Person:
    name: str
    teams: list[str]


@dataclass(frozen=True, slots=True)
class Team:
    name: str
    members: list[str]


@dataclass(frozen=True, slots=True)
class Grant:
    """A user, a team or the public has `role` on the folder at `path`, and on all below it."""

    holder: str
    path: str
    role: Role


@dataclass(frozen=True, slots=True)
class Token:
    """It gives what its user may do under `path`, up to `role`. A link's secret goes in a URL."""

    id: str
    name: str
    user: str
    path: str
    role: Role
    is_link: bool
    created: datetime
    expires: datetime | None


@dataclass(frozen=True, slots=True)
class Issued:
    """The secret is given this once."""

    token: Token
    secret: str


@dataclass(frozen=True, slots=True)
class Identity:
    """`roles` are what this token may do, by folder."""

    user: str
    roles: dict[str, Role]
