"""`zarrbase key`: values as bytes."""

import sys
from typing import Annotated

import typer

from zarrbase.cli import options
from zarrbase.errors import NotFoundError

app = typer.Typer(help="Read, write, list and delete keys.", no_args_is_help=True)

Key = Annotated[str, typer.Argument(metavar="KEY", help="Such as xrd/run1/zarr.json.")]


@app.command()
def get(key: Key, as_of: options.AsOf = None, url: options.Url = None) -> None:
    """Write a key's value to standard output."""
    from zarrbase.formats import keys

    store = options.connect(url).store(keys.parent_of(keys.check_key(key)), as_of=as_of)
    sys.stdout.buffer.write(store.load_bytes(keys.name_of(key)))


@app.command()
def put(
    key: Key,
    source: Annotated[
        typer.FileBinaryRead, typer.Argument(metavar="FILE", help="Or - for standard input.")
    ],
    url: options.Url = None,
) -> None:
    """Store a file's bytes at a key. For a folder, see `import`."""
    options.connect(url).store().store_bytes(key, source.read())


@app.command()
def delete(key: Key, url: options.Url = None) -> None:
    """Delete one key."""
    from zarrbase.client.loops import blocking

    store = options.connect(url).store()
    if not blocking(store.exists, batched=True)(key):
        raise NotFoundError(f"there is no value at {key!r}; this deletes one key, not a folder")
    blocking(store.delete, batched=True)(key)


@app.command("list")
def list_keys(
    path: Annotated[str, typer.Argument(metavar="[PATH]", help="A folder.")] = "",
    as_of: options.AsOf = None,
    url: options.Url = None,
) -> None:
    """Print every key under a folder."""
    from zarrbase.client.loops import blocking

    store = options.connect(url).store(path, as_of=as_of)

    async def print_all() -> None:
        async for key in store.list():
            print(f"{store.path}/{key}".lstrip("/"))

    blocking(print_all)()
