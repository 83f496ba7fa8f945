"""Makes every access decision."""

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
    """What one token may do.

    `granted` maps folders to the user's roles. The token limits them to the folder `within` and to
    the role `most`.

    A guest is a caller with no token, or with a share link. `shared` lists the guest's folders,
    each with the time when it was shared. A share link to a tag shows only the revision `as_of`.
    """

    name: str
    granted: Mapping[str, int]
    within: str = ""
    most: int = ADMIN
    is_guest: bool = False
    shared: Collection[tuple[str, datetime]] = ()
    as_of: int | None = None
    expires: datetime | None = None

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
        """Whether the caller may see a tag on `path` that was created at the time `made`.

        A guest may not see a tag that is older than the sharing, or is on a folder above the shared
        one, since it may keep data that was never shared.
        """
        return not self.is_guest or any(
            keys.is_within(path, folder) and made >= since for folder, since in self.shared
        )

    def require(self, role: int, path: str) -> None:
        """Raise AccessError unless the caller has `role` on `path`.

        The error does not reveal whether anything exists there.
        """
        if not self.can(role, path):
            raise self._refusal(role, path)

    def require_keys(self, role: int, wanted: Collection[str]) -> list[str]:
        """Require `role` for every key, and return folders with that role that contain them all."""
        if wanted and self.can(role, folder := keys.common_folder(wanted)):
            return [folder]
        folders = sorted(set(map(keys.parent_of, wanted)))
        for folder in folders:
            self.require(role, folder)
        return folders

    def require_writer(self) -> None:
        if self.most < WRITE or max(self.granted.values(), default=_NOTHING) < WRITE:
            raise self._error(f"{self._subject} may not write anywhere")

    def require_member(self, what: str) -> None:
        """Raise AccessError for a guest.

        Guests must not see, for example, what was deleted or changed before a folder was shared.
        """
        if self.is_guest:
            raise self._error(f"{what} needs a user's token")

    def require_own(self, user: str) -> None:
        """Raise AccessError unless the caller may manage the tokens of `user`.

        A scoped token may not, since it could create a token with more rights than its own.
        """
        self.require_member("managing tokens")
        if self.is_scoped:
            raise AccessError("a scoped token cannot manage tokens; use your main token")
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
        """Return the topmost folder whose grant gives `role` on `path`."""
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

    def _error(self, message: str) -> AccessError:
        return (AuthenticationError if self.name == PUBLIC else AccessError)(message)

    def _refusal(self, role: int, path: str) -> AccessError:
        lack = f"{self._subject} lacks the role {ROLES[role]} on {path or '/'}"
        if not self.is_guest and replace(self, within="", most=ADMIN).can(role, path):
            return AccessError(f"{lack} with this scoped token; use your main token")
        return self._error(f"{lack}; an admin of that folder can grant it")
