"""Who may do what. Every decision on access is made here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from zarrbase.errors import AccessError, AuthenticationError
from zarrbase.formats import keys
from zarrbase.formats.wire.accounts import PUBLIC, ROLES

READ, WRITE, ADMIN = range(len(ROLES))
_NOTHING = -1


@dataclass(frozen=True, slots=True)
class Rights:
    """What one token may do: the role that is `granted` on each folder, within its own bounds.

    A guest has no token, or has a link. Each of its folders has been `shared` since some time.
    """

    name: str
    granted: Mapping[str, int]
    within: str = ""
    most: int = ADMIN
    is_guest: bool = False
    shared: Collection[tuple[str, datetime]] = ()

    @property
    def roles(self) -> dict[str, int]:
        inside = (path for path in self.granted if keys.is_within(path, self.within))
        found = {path: self._role(path) for path in sorted({self.within, *inside})}
        return {path: role for path, role in found.items() if role >= READ}

    @property
    def is_scoped(self) -> bool:
        return bool(self.within) or self.most < ADMIN

    def can(self, role: int, path: str) -> bool:
        return self._role(path) >= role

    def sees(self, path: str) -> bool:
        """Whether `path` may be read, or lies on the way to a folder that may."""
        return self.can(READ, path) or any(keys.is_within(root, path) for root in self.roles)

    def sees_tag(self, path: str, made: datetime) -> bool:
        """A tag from before the sharing, or from above, may keep data that was never shared."""
        return not self.is_guest or any(
            keys.is_within(path, folder) and made >= since for folder, since in self.shared
        )

    def require(self, role: int, path: str) -> None:
        """Raise AccessError, which does not say whether anything is there."""
        if not self.can(role, path):
            raise self._refusal(role, path)

    def require_keys(self, role: int, wanted: Collection[str]) -> list[str]:
        """As `require`, for each key. Returns folders with that role which hold them all."""
        if wanted and self.can(role, folder := keys.common_folder(wanted)):
            return [folder]
        folders = sorted(set(map(keys.parent_of, wanted)))
        for folder in folders:
            self.require(role, folder)
        return folders

    def require_writer(self) -> None:
        if self.most < WRITE or max(self.granted.values(), default=_NOTHING) < WRITE:
            raise self._kind(f"{self._subject} may not write anywhere")

    def require_member(self, what: str) -> None:
        """What was deleted or changed before a folder was shown to guests is not for them."""
        if self.is_guest:
            raise self._kind(f"{what} needs a user's token")

    def require_own(self, user: str) -> None:
        """For tokens. One that is narrowed must not make one that is not."""
        self.require_member("working with tokens")
        if self.is_scoped:
            raise AccessError("this token is narrowed, so it cannot work with tokens")
        if user != self.name:
            self.require(ADMIN, "")

    def roots(self, path: str) -> list[str]:
        """The topmost folders at or under `path` that may be read, in the order of their keys.

        Raises AccessError if there is none, unless `path` is the root.
        """
        if self.can(READ, path):
            return [path]
        found: list[str] = []
        for root in sorted(self.roles, key=keys.prefix_of):
            if keys.is_within(root, path) and not (found and keys.is_within(root, found[-1])):
                found.append(root)
        if path and not found:
            raise self._refusal(READ, path)
        return found

    def grant_behind(self, role: int, path: str) -> str:
        """The folder whose grant gives this role on `path`."""
        return next(p for p in keys.lineage_of(path) if self.granted.get(p, _NOTHING) >= role)

    def _role(self, path: str) -> int:
        if not keys.is_within(path, self.within):
            return _NOTHING
        if (found := self.granted.get("", _NOTHING)) < self.most:
            found = max(self.granted.get(above, _NOTHING) for above in keys.lineage_of(path))
        return min(found, self.most)

    @property
    def _subject(self) -> str:
        return "a request with no token" if self.name == PUBLIC else self.name

    def _kind(self, message: str) -> AccessError:
        return (AuthenticationError if self.name == PUBLIC else AccessError)(message)

    def _refusal(self, role: int, path: str) -> AccessError:
        lack = f"{self._subject} lacks the role {ROLES[role]} on {path or '/'}"
        if not self.is_guest and replace(self, within="", most=ADMIN).can(role, path):
            return AccessError(f"{lack} with this token, which is narrowed")
        return self._kind(f"{lack}; an admin of that folder can grant it")
