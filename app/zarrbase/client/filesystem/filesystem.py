"""The fsspec filesystem, in which each key of a catalog is a file."""

import errno
import os
from collections.abc import Buffer
from contextlib import suppress
from pathlib import Path
from typing import Any

from fsspec.asyn import AsyncFileSystem, sync
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import stringify_path

from zarrbase.client.filesystem import zarr_calls
from zarrbase.client.filesystem.files import File, Place, mapped
from zarrbase.client.store import callers
from zarrbase.client.store.pipeline import registry
from zarrbase.client.store.store import Store
from zarrbase.client.transport import addresses, folders, http, typed_requests
from zarrbase.client.transport.endpoint import resolve
from zarrbase.errors import InvalidError, InvalidKeyError
from zarrbase.formats import keys, urls

type Info = dict[str, Any]

_PIECE_BYTES = 32 << 20


class FileSystem(AsyncFileSystem, registry.StoreMaker):  # type: ignore[misc]
    """Lists, reads and writes the keys of any catalog. A path is `host/key`, or `/key` by default.

    `url` and `token` are as in `connect`. With a `token` alone, it goes to the URL's own `host`.
    """

    protocol = "zarrbase"

    def __init__(
        self, url: str | None = None, token: str | None = None, host: str = "", **options: Any
    ) -> None:
        super().__init__(**options)
        if url is None and token is not None:
            url = addresses.server_of(urls.parse(host)).url
        self._given = None if url is None else resolve(url, token)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        # Every URL passes here before zarr makes an array for it.
        registry.install()
        if isinstance(path, list):
            return list(map(cls._strip_protocol, path))
        return stringify_path(path).removeprefix(urls.SCHEME).rstrip("/") or "/"

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, str]:
        host, _, rest = path.removeprefix(urls.SCHEME).partition("/")
        return {"host": f"{host}/{rest.partition('/')[0]}" if rest.startswith("@prefix=") else host}

    @classmethod
    def _parent(cls, path: str) -> str:
        above, has_slash, _ = cls._strip_protocol(path).rpartition("/")
        return (above or "/") if has_slash else path

    def store_at(self, path: str, read_only: bool) -> Store:
        address = urls.parse(self._strip_protocol(path))
        return Store.on(addresses.unsettled(address, self._given), address.path, read_only)

    async def place_of(self, path: str) -> Place:
        address = urls.parse(self._strip_protocol(path))
        return Place(await addresses.endpoint_of(address, self._given), address.path)

    async def _info(self, path: str, **_: Any) -> Info:
        name = self._strip_protocol(path)
        with suppress(InvalidKeyError):
            place = await self.place_of(path)
            if place.key and (size := (await place.sizes([place.key]))[0]) is not None:
                return {"name": name, "size": size, "type": "file"}
            if not place.key or not await folders.is_empty(place.endpoint, place.key):
                return {"name": name, "size": 0, "type": "directory"}
        raise _missing(path)

    async def _exists(self, path: str, **_: Any) -> bool:
        if call := callers.fsspec_call():
            return await zarr_calls.exists(self, call, path)
        return await self._type_of(path) is not None

    # fsspec's own would take an outage or a refusal for an absent file.
    async def _isfile(self, path: str) -> bool:
        return await self._type_of(path) == "file"

    async def _isdir(self, path: str) -> bool:
        return await self._type_of(path) == "directory"

    async def _ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        if (call := callers.fsspec_call()) and not detail:
            return await zarr_calls.list_dir(self, call, path)
        place, top = await self.place_of(path), self._strip_protocol(path).rstrip("/")
        found = []
        async for items in folders.pages(place.endpoint, "/children", path=place.key):
            own = [item["name"] for item in items if item["type"] == "key"]
            sizes = await place.sizes([keys.join(place.key, name) for name in own])
            found += [
                _file(f"{top}/{n}", s) for n, s in zip(own, sizes, strict=True) if s is not None
            ]
            found += [
                _folder(f"{top}/{item['name']}") for item in items if item["type"] == "folder"
            ]
        if not found and place.key:
            found = [await self._info(path)]
        found.sort(key=lambda info: info["name"])
        return found if detail else [info["name"] for info in found]

    async def _find(
        self, path: str, maxdepth: int | None = None, withdirs: bool = False, **options: Any
    ) -> Any:
        if maxdepth is not None:
            return await super()._find(path, maxdepth, withdirs, **options)
        place, top = await self.place_of(path), self._strip_protocol(path).rstrip("/")
        found: dict[str, Info] = {}
        async for items in folders.pages(place.endpoint, "/keys", path=place.key):
            for item in items:
                key = item["key"].removeprefix(keys.prefix_of(place.key))
                for folder in keys.ancestors_of(key) if withdirs else ():
                    found.setdefault(name := f"{top}/{folder}".rstrip("/") or "/", _folder(name))
                found[f"{top}/{key}"] = _file(f"{top}/{key}", item["size"])
        if not found and await self._isfile(path):
            found = {top: await self._info(path)}
        return dict(sorted(found.items())) if options.get("detail") else sorted(found)

    async def _cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        if call := callers.fsspec_call():
            data = await zarr_calls.get(self, call, path, start, end)
        else:
            data = await (await self.place_of(path)).read(start, end)
        if data is None:
            raise _missing(path)
        return data

    async def _pipe_file(self, path: str, value: Buffer, mode: str = "overwrite", **_: Any) -> None:
        if call := callers.fsspec_call():
            await zarr_calls.set_value(self, call, path, value)
        elif not await (await self.place_of(path)).write(value, only_if_absent=mode == "create"):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)

    async def _rm_file(self, path: str, **_: Any) -> None:
        await self._remove(path, recursive=False)

    async def _rm(self, path: Any, recursive: bool = False, **options: Any) -> None:
        if (call := callers.fsspec_call()) and call.method in ("delete", "delete_dir"):
            return await zarr_calls.delete(self, call, path)
        if options.get("maxdepth") is not None:
            found = await self._expand_path(path, recursive, options["maxdepth"])
            path, recursive = [one for one in found if await self._isfile(one)], False
        for one in await self._expand_path(path) if path else ():
            await self._remove(one, recursive)
        return None

    async def _cp_file(self, path1: str, path2: str, **_: Any) -> None:
        source, target = await self.place_of(path1), await self.place_of(path2)
        if (data := await source.read()) is None:
            if not await self._isdir(path1):
                raise _missing(path1)
            return
        if keys.name_of(source.key) == keys.name_of(target.key) in keys.DOCUMENT_NAMES:
            with suppress(InvalidError):  # As a document, it keeps its attributes' types.
                document = await typed_requests.load(source.endpoint, source.key, True)
                await typed_requests.store(target.writable, {target.key: document})
                return
        await target.write(data)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, **options: Any) -> None:
        """Move files or folders. A folder that goes to a new path is moved as one revision."""
        is_whole = recursive and isinstance(path1, str) and isinstance(path2, str)
        if (
            is_whole
            and not options.get("maxdepth")
            and self.isdir(path1)
            and not self.exists(path2)
        ):
            source, target = (sync(self.loop, self.place_of, path) for path in (path1, path2))
            if source.endpoint == target.endpoint and not source.endpoint.query:
                sync(
                    self.loop,
                    http.post,
                    source.endpoint,
                    "/move",
                    source=source.key,
                    target=target.key,
                )
                return
        super().mv(path1, path2, recursive, **options)

    async def _put_file(
        self, lpath: str, rpath: str, mode: str = "overwrite", **options: Any
    ) -> None:
        if not (local := Path(lpath)).is_dir():
            with local.open("rb") as file:  # noqa: ASYNC230
                await self._pipe_file(rpath, data := mapped(file), mode)
            options.get("callback", DEFAULT_CALLBACK).relative_update(len(data))

    async def _get_file(self, rpath: str, lpath: str, **options: Any) -> None:
        place = await (await self.place_of(rpath)).pinned()
        if (piece := await place.read(0, _PIECE_BYTES)) is None:
            if not await self._isdir(rpath):
                raise _missing(rpath)
            return Path(lpath).mkdir(parents=True, exist_ok=True)  # noqa: ASYNC240
        with Path(lpath).open("wb") as file:  # noqa: ASYNC230
            while file.write(piece or b"") == _PIECE_BYTES:
                piece = await place.read(file.tell(), file.tell() + _PIECE_BYTES)
            options.get("callback", DEFAULT_CALLBACK).relative_update(file.tell())
        return None

    def _open(self, path: str, mode: str = "rb", **options: Any) -> File:
        if mode == "ab":
            raise NotImplementedError("a key is written whole, so it cannot be appended to")
        if mode == "xb" and self.isfile(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        return File(self, path, mode, **options)

    async def _type_of(self, path: str) -> str | None:
        with suppress(FileNotFoundError):
            return str((await self._info(path))["type"])
        return None

    async def _remove(self, path: str, recursive: bool) -> None:
        place = await self.place_of(path)
        if (await self._info(path))["type"] == "file":
            await place.delete()
        elif recursive:
            await folders.delete(place.writable, place.key)
        else:
            raise IsADirectoryError(errno.EISDIR, "it is a folder; pass recursive=True", path)


def _file(name: str, size: int) -> Info:
    return {"name": name, "size": size, "type": "file"}


def _folder(name: str) -> Info:
    return {"name": name, "size": 0, "type": "directory"}


def _missing(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
