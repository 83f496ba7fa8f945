"""Finds the server, the token and the version that a `zarrbase://` URL means."""

import re
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from zarrbase.client.transport import folders, logins
from zarrbase.client.transport.endpoint import Endpoint, resolve
from zarrbase.errors import SetupError
from zarrbase.formats.urls import Address

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


def server_of(address: Address, given: Endpoint | None = None) -> Endpoint:
    """Return the endpoint of an address's host. A token goes only to the host that it belongs to.

    The known servers are the `given` one, the default one and the saved logins. Any other is
    reached with no token, by HTTPS unless it is this machine. Raises SetupError.
    """
    if not address.host:
        return given or resolve(None, None)
    known = [given] if given else []
    with suppress(SetupError):
        known.append(resolve(None, None))
    known += [Endpoint(login.url, login.token) for login in logins.load()]
    prefixes: dict[str, Endpoint] = {}
    for endpoint in known:
        if _plain((parts := urlsplit(endpoint.url)).netloc) == _plain(address.host):
            prefixes.setdefault(parts.path.strip("/"), endpoint)
    if (prefix := address.prefix or "") in prefixes:
        return prefixes[prefix]
    if not prefix and len(prefixes) == 1:
        return prefixes.popitem()[1]
    if not prefix and prefixes:
        choices = " or ".join(f"zarrbase://{address.host}/@prefix={one}/" for one in prefixes)
        raise SetupError(f"{address.host} has several servers; start the URL with {choices}")
    scheme = "http" if _LOOPBACK.fullmatch(address.host) else "https"
    return resolve(f"{scheme}://{address.host}/{prefix}", "")


async def endpoint_of(address: Address, given: Endpoint | None = None) -> Endpoint:
    """Return the endpoint of an address's server, on its branch and at its version."""
    endpoint = server_of(address, given)
    if address.branch is not None:
        endpoint = replace(
            endpoint, branch=await folders.branch_id(endpoint, address.folder, address.branch)
        )
    if address.as_of is not None:
        endpoint = endpoint.within(
            "as_of", await folders.pin(endpoint, address.folder, address.as_of)
        )
    return endpoint


def unsettled(address: Address, given: Endpoint | None = None) -> Endpoint:
    """Return an endpoint that passes on the address's names of a branch and a version."""
    endpoint = replace(server_of(address, given), branch=address.branch)
    return endpoint if address.as_of is None else endpoint.within("as_of", address.as_of)


def is_settled(endpoint: Endpoint) -> bool:
    """Whether an endpoint has numbers for any branch and version, and not names."""
    return all(value.isdigit() for _, value in endpoint.query)


def _plain(host: str) -> str:
    return re.sub(r"^localhost\b(?!\.)", "127.0.0.1", host.lower())
