"""Selects zarrbase's codec pipeline for arrays on its Store, and the user's for all others.

zarr has one setting for the pipeline's class, so a dispatcher class is put there. There is one
dispatcher for each class that it replaces, so that leaving `zarr.config.set` restores both.
"""

import asyncio
import threading
from abc import abstractmethod
from collections.abc import Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar

import zarr
from zarr.abc import store as abc
from zarr.abc.codec import Codec, CodecPipeline
from zarr.core.array import create_codec_pipeline
from zarr.registry import fully_qualified_name, get_pipeline_class, register_pipeline
from zarr.storage import FsspecStore

if TYPE_CHECKING:
    from zarrbase.client.store.handles import Handles
    from zarrbase.client.transport.channels import Channel

_SETTING = "codec_pipeline.path"
_MAX_WRAPPERS = 16
_BEHIND_URL = "zarrbase_store"  # The attribute of zarr's store for a URL that holds our Store.

_forced = ContextVar[type[CodecPipeline] | None]("zarrbase codec pipeline", default=None)
# Dispatchers' names, by the name of the class that each replaces.
_dispatchers: dict[str, str] = {}
_lock = threading.Lock()


class ChunkPipeline(CodecPipeline):
    """The part of an array's pipeline that `Handles` needs when it saves the array's metadata."""

    serial: int  # The serial number of the Store's last read before the array was opened.

    @abstractmethod
    def resized(self, document: dict[str, Any]) -> None:
        """Note that the handle has resized its array to the shape and grid in `document`."""

    @abstractmethod
    def created_by(self, call: asyncio.Task[Any], path: str, number: int) -> None:
        """Note that `call` is creating the array, and awaits every write here until it ends."""


class PipelineHost(abc.Store):
    """The part of a zarrbase Store that a pipeline needs."""

    path: str
    channel: Channel
    handles: Handles

    @abstractmethod
    def codec_pipeline(self, metadata: Any, outermost: abc.Store) -> ChunkPipeline:
        """Build the pipeline of an array on `outermost`, which is this Store or a wrapper of it."""


class StoreMaker:
    """The part of the fsspec filesystem that a pipeline needs."""

    def store_at(self, path: str, read_only: bool) -> PipelineHost:
        """Make a Store for a path of the filesystem, with no request."""
        raise NotImplementedError


class _Dispatcher(CodecPipeline):
    chosen: ClassVar[type[CodecPipeline]]

    @classmethod
    def from_array_metadata_and_store(cls, array_metadata: Any, store: abc.Store) -> Any:
        if (host := host_of(store)) is not None:
            return host.codec_pipeline(array_metadata, store)
        return cls.chosen.from_array_metadata_and_store(array_metadata=array_metadata, store=store)

    @classmethod
    def from_codecs(cls, codecs: Iterable[Codec], **options: Any) -> Any:
        return (_forced.get() or cls.chosen).from_codecs(codecs, **options)


def install() -> None:
    """Put the dispatcher in zarr's configuration, unless it is there. It is cheap to repeat."""
    if not zarr.config.get(_SETTING).startswith(__name__):
        with _lock:
            if not issubclass(chosen := get_pipeline_class(), _Dispatcher):
                zarr.config.set({_SETTING: _dispatcher_for(chosen)})


def host_of(store: object, depth: int = _MAX_WRAPPERS) -> PipelineHost | None:
    """Return the zarrbase Store that `store` is or wraps, or None."""
    if isinstance(store := behind_url(store), PipelineHost):
        return store
    held = getattr(store, "__dict__", {}).values() if depth else ()
    inner = (host_of(value, depth - 1) for value in held if isinstance(value, abc.Store))
    return next((host for host in inner if host is not None), None)


def behind_url(store: object) -> Any:
    """Return the zarrbase Store that zarr's store for a URL stands for, and any other unchanged."""
    if not (isinstance(store, FsspecStore) and isinstance(store.fs, StoreMaker)):
        return store
    if _BEHIND_URL not in (own := vars(store)):
        own.setdefault(_BEHIND_URL, store.fs.store_at(store.path, store.read_only))
    return own[_BEHIND_URL]


def codecs_of(metadata: Any, kind: type[CodecPipeline]) -> Any:
    """Build one of zarr's own pipelines, of the class `kind`, as zarr would for this array."""
    install()
    token = _forced.set(kind)
    try:
        return create_codec_pipeline(metadata)
    finally:
        _forced.reset(token)


def _dispatcher_for(chosen: type[CodecPipeline]) -> str:
    name = fully_qualified_name(chosen)
    if name not in _dispatchers:
        members = {"chosen": chosen, "__module__": __name__}
        dispatcher = type(f"Dispatcher[{name}]", (_Dispatcher,), members)
        register_pipeline(dispatcher)
        _dispatchers[name] = fully_qualified_name(dispatcher)
    return _dispatchers[name]
