"""Saves the user's logins in a file that only they can read. The first login is the default."""

import os
import tempfile
from pathlib import Path

import msgspec
from filelock import FileLock
from platformdirs import user_config_path

from zarrbase.errors import SetupError


class Login(msgspec.Struct, frozen=True):
    url: str
    token: str
    # Lets a server find its login again after it has moved to another port.
    catalog: str | None = None

    def replaces(self, other: Login) -> bool:
        """Return whether saving this login should drop `other`.

        A login that a server saved for its catalog may be the only copy of its token, so only one
        for the same catalog replaces it.
        """
        return self.catalog == other.catalog and (self.catalog is not None or self.url == other.url)

    def __repr__(self) -> str:
        return f"Login({self.url!r})"


def file() -> Path:
    return user_config_path("zarrbase") / "logins.json"


def load() -> list[Login]:
    try:
        return msgspec.json.decode(file().read_bytes(), type=list[Login])
    except FileNotFoundError, NotADirectoryError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        raise SetupError(f"cannot read the saved logins in {file()}: {error}") from error


def save(login: Login) -> str | None:
    """Save `login` as the default, keeping the logins of other servers.

    Returns the URL of the previous default if that was another server, and otherwise None.
    """
    try:
        file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Two servers that start at once must not drop each other's only copy of a token.
        with FileLock(file().with_suffix(".lock"), mode=0o600):
            known = load()
            _write([login, *(other for other in known if not login.replaces(other))])
        is_other = known and not login.replaces(known[0]) and known[0].url != login.url
        return known[0].url if is_other else None
    except OSError as error:
        raise SetupError(f"cannot save the login in {file()}: {error.strerror}") from error


def _write(logins: list[Login]) -> None:
    # A temporary file has mode 0600 from the start.
    with tempfile.NamedTemporaryFile(dir=file().parent, delete=False) as draft:
        draft.write(msgspec.json.format(msgspec.json.encode(logins)))
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(file())
