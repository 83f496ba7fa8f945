"""`zarrbase token`."""

import typer

from zarrbase.cli import options
from zarrbase.errors import SetupError

app = typer.Typer(help="Work with tokens.", no_args_is_help=True)


@app.command()
def show(url: options.Url = None) -> None:
    """Print the token that clients on this machine use, for curl or for another machine."""
    from zarrbase.client.endpoint import resolve

    endpoint = resolve(url, None)
    if endpoint.token is None:
        raise SetupError(f"no token is saved for {endpoint.url}")
    print(endpoint.token)
