"""Lets every command take a `zarrbase://` URL wherever it takes a path in the catalog."""

import functools
from collections.abc import Callable
from typing import Any

import typer

from zarrbase.cli import options
from zarrbase.errors import InvalidError
from zarrbase.formats import urls

_PATHS = "path", "under", "key", "source", "target", "to"  # The names of such parameters.


def accept_in(app: typer.Typer) -> None:
    for command in app.registered_commands:
        command.callback = command.callback and _accepting(command.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            accept_in(group.typer_instance)


def _accepting(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def run(**given: Any) -> Any:
        servers = {_take(given, name) for name in _PATHS if urls.is_url(given.get(name))}
        if len(servers) + bool(servers and given.get("url")) > 1:
            raise InvalidError("the command names more than one server")
        with options.named_server.set(next(iter(servers), None)):
            return command(**given)

    return run


def _take(given: dict[str, Any], name: str) -> Any:
    """Put a URL's path, version and branch among the arguments, and return its server."""
    from zarrbase.client.transport import addresses

    address = urls.parse(given[name])
    given[name] = address.path or "/"
    if "in_catalog" in given:
        given["in_catalog"] = True
    for option in ("as_of", "branch"):
        if (value := getattr(address, option)) is not None:
            is_destination = name in ("target", "to") and option == "as_of"
            if is_destination or given.get(option, "") not in (None, value):
                raise InvalidError(f"this command cannot take @{option}={value} there")
            given[option] = value
    return addresses.server_of(address)
