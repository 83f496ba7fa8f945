"""`zarrbase key`: values as bytes."""

import sys
from typing import Annotated

import typer

from zarrbase.cli import options
from zarrbase.errors import NotFoundError

app = typer.Typer(help="Read, write, list and delete keys.", no_args_is_help=True)

Key = Annotated[str, typer.Argument(metavar="KEY", help="Such as xrd/run1/zarr.json.")]


@app.command()
def get(key: Key, url: options.Url = None) -> None:
    """Write a key's value to standard output."""
    sys.stdout.buffer.write(options.connect(url).store().load_bytes(key))


@app.command()
def put(
    key: Key,
    file: Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="A file, or -.")],
    url: options.Url = None,
) -> None:
    """Store a file's bytes at a key."""
    options.connect(url).store().store_bytes(key, file.read())


@app.command()
def delete(key: Key, url: options.Url = None) -> None:
    """Delete one key."""
    from zarrbase.client.loops import blocking

    store = options.connect(url).store()
    if not blocking(store.exists)(key):
        raise NotFoundError(f"there is no value at {key!r}; this deletes one key, not a folder")
    blocking(store.delete)(key)


@app.command("list")
def list_keys(
    path: Annotated[str, typer.Argument(metavar="[PATH]", help="A folder.")] = "",
    url: options.Url = None,
) -> None:
    """Print every key under a folder."""
    from zarrbase.client.loops import blocking

    async def print_all() -> None:
        async for key in options.connect(url).store().list_prefix(path):
            print(key)

    blocking(print_all)()
