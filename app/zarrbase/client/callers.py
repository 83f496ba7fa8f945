"""What zarr is doing when it calls the Store.

zarr writes a node's whole document for any change, and passes nothing that says which handle it is
from or what was changed. The frames that wait for the call say both. They are only read. If they
are not recognised, the document is taken for a new node's, which never overwrites a difference.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from types import FrameType
from typing import Any

from zarr import AsyncArray, AsyncGroup
from zarr.core.buffer import Buffer
from zarr.storage import StorePath

from zarrbase.client.loops import PerLoop

_PASSING = "passing"  # The role of a StorePath's methods, which users may call too.
_STEP = asyncio.Handle._run.__code__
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


class Reading(Enum):
    """Why a document is being read."""

    BY_USER = auto()
    TO_OPEN = auto()
    TO_CHECK = auto()
    # zarr found a group missing, and looks again before it makes it. It would fail if another
    # writer has just made it. Told that it is still missing, it goes on and joins that group.
    TO_REQUIRE_GROUP = auto()


def reading() -> Reading:
    found = Reading.BY_USER
    for frame, role in _roles():
        if role == "ensure_no_existing_node":
            found = Reading.TO_CHECK
        elif found is Reading.BY_USER:
            found = Reading.TO_OPEN
        elif found is Reading.TO_CHECK and (
            role == "require_group" or (role == "open_group" and frame.f_locals.get("mode") == "a")
        ):
            return Reading.TO_REQUIRE_GROUP
    return found


def is_saving() -> bool:
    """Whether this write is zarr's own, and not a user's."""
    return any(role != _PASSING for _, role in _roles())


def is_shrinking() -> bool:
    """Whether this delete is of a chunk that a resize, which is yet to be saved, leaves out."""
    return any(role == "_delete_chunk" for _, role in _roles())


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
    methods = [f for f in frames if _name(f) in _SAVES and _role(f) and "self" in f.f_locals]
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
        if not getattr(step, "cr_await", None):
            continue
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


def _roles() -> Iterator[tuple[FrameType, str]]:
    """The frames of zarr that are running, from the innermost out."""
    frame: FrameType | None = sys._getframe(2)
    # What lies outside the loop is not waiting for this call.
    while frame is not None and frame.f_code is not _STEP:
        if role := _role(frame):
            yield frame, role
        frame = frame.f_back


def _role(frame: FrameType) -> str:
    """The name of a function with which zarr works on nodes, and else the empty text."""
    module = frame.f_globals.get("__name__")
    if module == "zarr.storage._common":
        return _PASSING if frame.f_code.co_qualname.startswith("StorePath.") else _name(frame)
    if module == "zarr.abc.store":
        return _name(frame) if _name(frame) == "set_or_delete" else ""
    return _name(frame) if _is_at_work(module) else ""


@cache
def _is_at_work(module: str | None) -> bool:
    return str(module).startswith(("zarr.core.", "zarr.api.")) and module != "zarr.core.sync"


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _name(frame: FrameType) -> str:
    return frame.f_code.co_name
