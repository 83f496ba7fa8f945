"""`zarrbase key`: values as bytes."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zarrbase.cli import options
from zarrbase.errors import InvalidError, NotFoundError

if TYPE_CHECKING:
    from zarrbase.client.store import Store

_BATCH_FILES, _BATCH_BYTES = 1000, 64 << 20

app = typer.Typer(help="Read, write, list and delete keys.", no_args_is_help=True)

Key = Annotated[str, typer.Argument(metavar="KEY", help="Such as xrd/run1/zarr.json.")]


@app.command()
def get(key: Key, url: options.Url = None) -> None:
    """Write a key's value to standard output."""
    sys.stdout.buffer.write(options.connect(url).store().load_bytes(key))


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
    """Store a file's bytes at a key, or each file of a folder below the key, as it is."""
    from zarrbase.client.loops import blocking

    lab = options.connect(url)
    try:
        if source.is_dir():
            # Mixed with an older copy, chunks that this one lacks would keep their old values.
            if not blocking(lab.store(key).is_empty)(""):
                raise InvalidError(f"{key} already holds keys; choose a new path")
            blocking(_copy_folder, batched=True)(source, lab.store(key))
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
    url: options.Url = None,
) -> None:
    """Print every key under a folder."""
    from zarrbase.client.loops import blocking

    async def print_all() -> None:
        async for key in options.connect(url).store().list_prefix(path):
            print(key)

    blocking(print_all)()


async def _copy_folder(folder: Path, store: "Store") -> None:
    import asyncio

    for values in _batches(folder):
        await asyncio.gather(*(store.store_bytes_async(*item) for item in values.items()))


def _batches(folder: Path) -> Iterator[dict[str, bytes]]:
    def fail(error: OSError) -> None:
        raise error

    values: dict[str, bytes] = {}
    size = 0
    for parent, _, names in folder.walk(on_error=fail, follow_symlinks=True):
        for file in map(parent.joinpath, names):
            data = values[file.relative_to(folder).as_posix()] = file.read_bytes()
            size += len(data)
            if size >= _BATCH_BYTES or len(values) >= _BATCH_FILES:
                yield values
                values, size = {}, 0
    yield values
