"""Selecting zarrbase's pipeline for its own arrays, and the user's for all others.

zarr has one setting for the pipeline's class. The class that is put there only dispatches. There
is one for each class that it replaces, so that leaving `zarr.config.set` restores both.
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

if TYPE_CHECKING:
    from zarrbase.client.store.handles import Handles
    from zarrbase.client.transport.channels import Channel

_SETTING = "codec_pipeline.path"
_MOST_WRAPPERS = 16

_forced = ContextVar[type[CodecPipeline] | None]("zarrbase codec pipeline", default=None)
_dispatchers: dict[str, str] = {}  # Their registered names, by those of the classes they replace.
_lock = threading.Lock()


class ChunkPipeline(CodecPipeline):
    """What the saving of an array's document needs of the array's pipeline."""

    serial: int  # That of its Store's last read before the array was opened.

    @abstractmethod
    def resized(self, document: dict[str, Any]) -> None:
        """The handle has given its array the shape and the chunk grid in this document."""

    @abstractmethod
    def created_by(self, call: asyncio.Task[Any], path: str) -> None:
        """Until `call` ends, every write through this pipeline is one that it waits for."""


class Host(abc.Store):
    """What a pipeline needs of a zarrbase Store."""

    path: str
    channel: Channel
    handles: Handles

    @abstractmethod
    def codec_pipeline(self, metadata: Any, outermost: abc.Store) -> ChunkPipeline:
        """For an array on `outermost`, which is this Store or a wrapper of it."""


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
    """Make sure that the next array which zarr opens is dispatched. It is cheap to repeat."""
    if not zarr.config.get(_SETTING).startswith(__name__):
        with _lock:
            if not issubclass(chosen := get_pipeline_class(), _Dispatcher):
                zarr.config.set({_SETTING: _dispatcher_for(chosen)})


def host_of(store: object, depth: int = _MOST_WRAPPERS) -> Host | None:
    """The zarrbase Store that `store` is, or wraps."""
    if isinstance(store, Host):
        return store
    held = getattr(store, "__dict__", {}).values() if depth else ()
    inner = (host_of(value, depth - 1) for value in held if isinstance(value, abc.Store))
    return next((host for host in inner if host is not None), None)


def codecs_of(metadata: Any, kind: type[CodecPipeline]) -> Any:
    """One of zarr's own pipelines for an array, set up as zarr would."""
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
