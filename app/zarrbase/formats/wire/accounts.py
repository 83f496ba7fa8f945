"""The users, teams, grants and tokens that the server reports. Clients get the same classes."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

type Role = Literal["read", "write", "admin"]

ROLES: tuple[Role, ...] = ("read", "write", "admin")  # Each includes those before it.
PUBLIC = "public"  # The principal that stands for everyone, with or without a token.


@dataclass(frozen=True, slots=True)
class Person:
    """A user, with the names of the `teams` that they belong to."""

    name: str
    teams: list[str]


@dataclass(frozen=True, slots=True)
class Team:
    """A team, with the user names of its `members`. A grant to a team applies to each of them.

    `groups` are those of the identity provider whose people join it when they sign in.
    """

    name: str
    members: list[str]
    groups: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Grant:
    """A role on the folder at `path`, which also applies to everything below it.

    `holder` is the principal that has the role: a user's name, a team's name, or `"public"` for
    everyone. `role` is `"read"`, `"write"` or `"admin"`, and each includes those before it. The
    root's `path` is the empty string.
    """

    holder: str
    path: str
    role: Role


@dataclass(frozen=True, slots=True)
class LinkGrant:
    """The user or team `holder` may link the files under `root` into the folder at `path`."""

    holder: str
    root: str
    path: str


@dataclass(frozen=True, slots=True)
class Token:
    """The description of a token or a share link. It does not include the secret.

    The token allows what its `user` may do, but only under `path` and at most with `role`.
    `is_link` is true for a share link, whose secret is part of a URL. `name` says what it is for,
    and `revoke_token` takes either that or the `id`. `expires` is None if it never expires.
    `tag` is set for a share link that shows a tag and not the present.
    """

    id: str
    name: str
    user: str
    path: str
    role: Role
    is_link: bool
    created: datetime
    expires: datetime | None
    tag: str | None = None


@dataclass(frozen=True, slots=True)
class Issued:
    """A newly created `token` with its `secret`.

    The server stores only a hash of the secret, so it cannot be shown again.
    """

    token: Token
    secret: str


@dataclass(frozen=True, slots=True)
class Identity:
    """Who the caller is and what they may do, as `whoami` returns it.

    `roles` maps folder paths to the role that the token in use has there and below. For a scoped
    token, that can be less than its `user` has.
    """

    user: str
    roles: dict[str, Role]


@dataclass(frozen=True, slots=True)
class ProviderAccount:
    """A user's account at an identity provider, which is known by `issuer` and `subject`.

    `label` is its e-mail address or name, and `groups` are as of the time when it last `signed_in`.
    """

    issuer: str
    subject: str
    label: str
    groups: list[str]
    signed_in: datetime


@dataclass(frozen=True, slots=True)
class Access:
    """All that a `user` can reach, and how.

    `grants` and `link_grants` are the user's own, and those of their `teams` and of the public.
    `tokens` are their live tokens and share links. `accounts` can sign in as them, and
    `invited_until` is the end of an invitation that is still open.
    """

    user: str
    teams: list[str]
    grants: list[Grant]
    link_grants: list[LinkGrant]
    tokens: list[Token]
    accounts: list[ProviderAccount]
    invited_until: datetime | None


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """An entry of the audit log: at `time`, `author` did `action` to the user or team `subject`.

    `action` is such as `"grant"` or `"revoke token"`. `path` is the folder that it concerns, if
    any, and `detail` says the rest in words.
    """

    id: int
    time: datetime
    author: str
    action: str
    subject: str
    path: str | None
    detail: str
