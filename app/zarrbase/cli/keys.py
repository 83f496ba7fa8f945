"""`zarrbase key`: values as bytes."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from zarrbase.cli import options
from zarrbase.errors import InvalidError, NotFoundError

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
        Path,
        typer.Argument(
            metavar="SOURCE", exists=True, allow_dash=True, help="A file, a folder, or -."
        ),
    ],
    url: options.Url = None,
) -> None:
    """Store a file's bytes at a key, or all the files of a folder below the key, or none."""
    from zarrbase.client.loops import blocking

    lab = options.connect(url)
    try:
        if source.is_dir():
            with lab.transaction(key) as store:
                # Mixed with an older copy, chunks that this one lacks would keep their old values.
                if not blocking(store.is_empty)(""):
                    raise InvalidError(f"{key} already holds keys; choose a new path")
                for file in _files(source):
                    store.store_bytes(file.relative_to(source).as_posix(), file.read_bytes())
        else:
            lab.store().store_bytes(
                key, sys.stdin.buffer.read() if str(source) == "-" else source.read_bytes()
            )
    except OSError as error:
        raise InvalidError(f"cannot read {error.filename}: {error.strerror}") from error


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


def _files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, _, names in folder.walk(on_error=fail, follow_symlinks=True):
        yield from map(parent.joinpath, names)
