"""The `key` commands, which read and write raw values as bytes."""

import mmap
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from zarrbase.cli import options
from zarrbase.errors import NotFoundError
from zarrbase.formats import keys

if TYPE_CHECKING:
    from zarrbase.client.store.store import Store

app = typer.Typer(help="Read, write, list and delete keys.", no_args_is_help=True)

Key = Annotated[str, typer.Argument(metavar="KEY", help="Such as xrd/run1/zarr.json.")]


@app.command()
def get(
    key: Key, as_of: options.AsOf = None, branch: options.Branch = None, url: options.Url = None
) -> None:
    """Write a key's value to standard output."""
    from zarrbase.formats.wire import batch
    from zarrbase.transfer.sources.catalog_folder import Remote
    from zarrbase.transfer.trees import Value

    lab, folder = options.connect(url), keys.parent_of(keys.check_key(key))
    # The value is read in pieces, so pin a revision to get them all from one version.
    revision = lab.revision(folder, as_of=as_of, branch=branch)
    remote = Remote(replace(lab.endpoint, branch=branch).within("as_of", revision), folder)
    if (start := remote.fetch([batch.Read(key, 0, 0)])[0]) is None:
        raise NotFoundError(f"there is no value at {key!r}")
    sys.stdout.buffer.writelines(remote.pieces(Value(key, start.found.size, "", key, remote)))


@app.command()
def put(
    key: Key,
    source: Annotated[
        typer.FileBinaryRead, typer.Argument(metavar="FILE", help="A file, or - for stdin.")
    ],
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Store a file's bytes at a key. For a folder, see `import`."""
    # A file is mapped, so that it may be larger than memory.
    is_file = source.seekable() and not source.tell() and os.fstat(source.fileno()).st_size
    data = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) if is_file else source.read()
    _store_of(key, branch, url).store_bytes(keys.name_of(key), data)


@app.command()
def delete(key: Key, branch: options.Branch = None, url: options.Url = None) -> None:
    """Delete one key."""
    from zarrbase.client.transport.event_loops import blocking

    store, name = _store_of(key, branch, url), keys.name_of(key)
    if not blocking(store.exists, batched=True)(name):
        raise NotFoundError(f"there is no value at {key!r}; this deletes one key, not a folder")
    blocking(store.delete, batched=True)(name)


@app.command("list")
def list_keys(
    path: Annotated[str, typer.Argument(metavar="[PATH]", help="A folder.")] = "",
    as_of: options.AsOf = None,
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Print every key under a folder."""
    from zarrbase.client.transport.event_loops import blocking

    store = options.connect(url, "" if as_of or branch else path).store(
        path, as_of=as_of, branch=branch
    )

    async def print_all() -> None:
        async for key in store.list():
            print(f"{store.path}/{key}".lstrip("/"))

    blocking(print_all)()


def _store_of(key: str, branch: str | None, url: str | None) -> Store:
    return options.connect(url).store(keys.parent_of(keys.check_key(key)), branch=branch)
