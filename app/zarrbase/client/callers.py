"""What zarr is doing when it calls the Store.

zarr writes a node's whole document for any change, and passes nothing that says which handle it is
from or what was changed. The frames that wait for the call say both. They are only read. If they
are not recognised, the document is taken for a new node's, which never overwrites a difference.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from zarr import AsyncArray, AsyncGroup
from zarr.core.buffer import Buffer
from zarr.storage import StorePath

from zarrbase.client.loops import PerLoop

_RESIZES = {"resize", "append"}
_REPLACES = "update_attributes_async"
_UPDATES = "update_attributes"
# The methods in which a handle that exists saves its documents.
_SAVES = {*_RESIZES, _REPLACES, _UPDATES, "_save_metadata", "delitem", "_store_repaired_document"}


@dataclass(frozen=True, slots=True)
class Saver:
    """One saving of a node's documents. A node that is being created has no `handle` yet.

    `names` are the attributes that the user assigned or deleted, or None for all of them.
    """

    place: StorePath
    documents: dict[str, Buffer]
    handle: Any = None
    resizes: bool = False
    names: frozenset[str] | None = frozenset()


def is_opening() -> bool:
    """Whether this read is zarr's own, and not a user's."""
    return any(_is_core(f) or _module(f) == "zarr.storage._common" for f in _stack(sys._getframe()))


def is_saving() -> bool:
    """Whether this write is zarr's own, and not a user's."""
    return any(_is_core(f) or _name(f) == "set_or_delete" for f in _stack(sys._getframe()))


def is_requiring_group() -> bool:
    """Whether zarr, asked for a group that it found missing, is looking again before it makes it.

    It would fail if another writer has just made it. Told that it is still missing, it joins that.
    """
    frames = {_name(f): f for f in _stack(sys._getframe()) if _module(f).startswith("zarr.")}
    if "ensure_no_existing_node" not in frames:
        return False
    opening = frames.get("open_group")
    return "require_group" in frames or bool(opening and opening.f_locals.get("mode") == "a")


def is_shrinking() -> bool:
    """Whether this delete is of a chunk that a resize, which is yet to be saved, leaves out."""
    return any(_name(f) == "_delete_chunk" and _is_core(f) for f in _stack(sys._getframe()))


def saver_of(value: Buffer) -> Saver | None:
    """The saving that `value` is a document of."""
    waiting = _waiting.get()
    if id(value) not in waiting:
        # One look serves all the writes of this turn of the loop.
        waiting.update(_look())
        asyncio.get_running_loop().call_soon(waiting.clear)
    if id(value) not in waiting:
        return None
    frames, documents = waiting[id(value)]
    methods = [f for f in frames if _name(f) in _SAVES and _is_core(f) and "self" in f.f_locals]
    if not methods:
        place = frames[-1].f_locals.get("store_path")
        return Saver(place, documents) if isinstance(place, StorePath) else None
    handle, names = methods[-1].f_locals["self"], {_name(frame): frame for frame in methods}
    assigned: frozenset[str] | None = None if _REPLACES in names else frozenset()
    if _UPDATES in names:
        assigned = _assigned(handle, names[_UPDATES].f_locals["new_attributes"])
    return Saver(handle.store_path, documents, handle, not _RESIZES.isdisjoint(names), assigned)


def when_opened(then: Callable[[Any], None]) -> None:
    """Call `then` with each handle that a blocking call, which is under way, comes to return."""
    if not (running := _blocking.get()):
        running += (
            t for t in asyncio.all_tasks() if getattr(t.get_coro(), "__name__", "") == "_runner"
        )
        asyncio.get_running_loop().call_soon(running.clear)
    for task in running:
        if task not in _listeners:
            task.add_done_callback(_tell)
        _listeners.setdefault(task, set()).add(then)


def _tell(task: asyncio.Task[Any]) -> None:
    listeners = _listeners.pop(task)
    result = None if task.cancelled() or task.exception() else task.result()
    # `members` gives pairs of a name and a handle.
    for item in result if isinstance(result, list | tuple) else [result]:
        handle = item[-1] if isinstance(item, tuple) and item else item
        for listener in listeners if isinstance(handle, AsyncArray | AsyncGroup) else ():
            listener(handle)


_blocking = PerLoop[list[asyncio.Task[Any]]](list)
_listeners: dict[asyncio.Task[Any], set[Callable[[Any], None]]] = {}
_waiting = PerLoop[dict[int, tuple[list[FrameType], dict[str, Buffer]]]](dict)


def _look() -> Iterator[tuple[int, tuple[list[FrameType], dict[str, Buffer]]]]:
    """For each document that some task waits to have stored: its frames, and its fellows."""
    for task in asyncio.all_tasks():
        frames, step = [], task.get_coro()
        while frame := getattr(step, "cr_frame", None):
            frames.append(frame)
            step = getattr(step, "cr_await", None)
        if frames and _module(frames[-1]) in ("zarr.core.metadata.io", "zarr.core.group"):
            for local in frames[-1].f_locals.values():
                if type(local) is dict and isinstance(next(iter(local.values()), None), Buffer):
                    yield from ((id(document), (frames, local)) for document in local.values())


def _assigned(handle: Any, given: dict[str, Any]) -> frozenset[str] | None:
    """`attrs` passes all the attributes on. Which one was meant shows in the thread that waits."""
    names: set[str] = set()
    for top in sys._current_frames().values():
        calls = [
            frame.f_locals
            for frame in _stack(top)
            if _module(frame) == "zarr.core.attributes"
            and getattr(frame.f_locals["self"]._obj, "store_path", None) is handle.store_path
        ]
        if calls and "key" not in calls[-1]:
            return None  # `put`
        names.update(call["key"] for call in calls[-1:])
    return frozenset(names or given)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_core(frame: FrameType) -> bool:
    return _module(frame).startswith("zarr.core.") and _module(frame) != "zarr.core.sync"


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _name(frame: FrameType) -> str:
    return frame.f_code.co_name
