"""What zarr is doing when it calls the Store.

zarr writes a node's whole document for any change, and passes nothing that says which handle a
write is from or what was changed. The frames that wait for the call say both. They are only read.
"""

import asyncio
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from types import FrameType
from typing import Any

from zarr import AsyncArray, AsyncGroup
from zarr.core.buffer import Buffer
from zarr.storage import StorePath

from zarrbase.client.loops import PerLoop
from zarrbase.formats import keys

_STEP = asyncio.Handle._run.__code__
_PASSING = "passing"  # The role of a StorePath's methods, which users may call too.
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


@dataclass(frozen=True, slots=True)
class Writer:
    """One assignment to an array's cells. `call` tells it from others."""

    place: StorePath
    metadata: Any
    call: int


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


def is_zarr() -> bool:
    """Whether this call is zarr's own, and not a user's."""
    return any(role != _PASSING for _, role in _roles())


def chunk_place() -> StorePath | None:
    """The object through which zarr makes this call. It reads and rewrites a chunk through one."""
    for frame, role in _roles():
        return frame.f_locals.get("self") if role == _PASSING else None
    return None


def shrinking() -> tuple[Any, tuple[int, ...]] | None:
    """The array and the chunk, if this delete is for a resize that is yet to be saved."""
    for frame, role in _roles():
        if role == "_delete_chunk" and {"array", "coords"} <= frame.f_locals.keys():
            return frame.f_locals["array"], frame.f_locals["coords"]
    return None


def writer_of(chunk: StorePath) -> Writer | None:
    """The assignment that writes this chunk, unless several handles are writing its array."""
    writers = _turn().writers
    for path in reversed(keys.ancestors_of(chunk.path)):
        if found := writers.get((id(chunk.store), path)):
            return found[0] if all(other.place is found[0].place for other in found) else None
    return None


def saver_of(key: str, value: Buffer) -> Saver | None:
    """The saving that `value` is a document of. A wrapper of the Store may have copied it."""
    saves = _turn().saves
    if (found := saves.get(id(value))) is None:
        name, data = keys.name_of(key), value.to_bytes()
        for frames, documents in saves.values():
            place = frames[-1].f_locals.get("store_path")
            is_here = isinstance(place, StorePath) and place.path == keys.parent_of(key)
            if is_here and name in documents and documents[name].to_bytes() == data:
                found = frames, documents
    if found is None:
        return None
    frames, documents = found
    methods = [f for f in frames if _name(f) in _SAVES and _role(f) and "self" in f.f_locals]
    if not methods:
        place = frames[-1].f_locals.get("store_path")
        return Saver(place, documents) if isinstance(place, StorePath) else None
    handle, names = methods[-1].f_locals["self"], {_name(frame): frame for frame in methods}
    assigned: frozenset[str] | None = None if _REPLACES in names else frozenset()
    if _UPDATES in names:
        assigned = _assigned(handle, names[_UPDATES].f_locals["new_attributes"])
    return Saver(handle.store_path, documents, handle, not _RESIZES.isdisjoint(names), assigned)


def when_opened(then: Callable[[Any], None]) -> bool:
    """Call `then` with each handle that a blocking call returns, and say if one is under way."""
    for task in (running := _turn().blocking):
        if task not in _listeners:
            task.add_done_callback(_tell)
        _listeners.setdefault(task, set()).add(then)
    return bool(running)


@dataclass(slots=True)
class _Turn:
    """What the tasks of a loop wait for. One look serves all the calls of a turn of the loop."""

    blocking: list[asyncio.Task[Any]] = field(default_factory=list)
    # By the id of each document: the frames that wait for it, and its fellows.
    saves: dict[int, tuple[list[FrameType], dict[str, Buffer]]] = field(default_factory=dict)
    writers: dict[tuple[int, str], list[Writer]] = field(default_factory=dict)


_turns = PerLoop[list[_Turn]](list)
_listeners: dict[asyncio.Task[Any], set[Callable[[Any], None]]] = {}
_SALT = random.getrandbits(52)


def _turn() -> _Turn:
    if not (current := _turns.get()):
        current.append(turn := _Turn())
        asyncio.get_running_loop().call_soon(current.clear)
        for task in asyncio.all_tasks():
            _look(turn, task)
    return current[0]


def _look(turn: _Turn, task: asyncio.Task[Any]) -> None:
    frames, step = [], task.get_coro()
    if (top := getattr(step, "cr_frame", None)) is None or _module(top) == "zarr.core.common":
        return  # It only runs a part of some other task's work.
    if _module(top) == "zarr.core.sync":
        turn.blocking.append(task)
    while frame := getattr(step, "cr_frame", None):
        frames.append(frame)
        step = getattr(step, "cr_await", None)
        if _name(frame) == "_set_selection" and "metadata" in (local := frame.f_locals):
            place = local["store_path"]
            call = hash((_SALT, task.get_name(), id(frame))) % (1 << 53)
            writer = Writer(place, local["metadata"], call)
            turn.writers.setdefault((id(place.store), place.path), []).append(writer)
            return
    if _module(frames[-1]) in ("zarr.core.metadata.io", "zarr.core.group"):
        for local in frames[-1].f_locals.values():
            if type(local) is dict and isinstance(next(iter(local.values()), None), Buffer):
                turn.saves |= {id(document): (frames, local) for document in local.values()}


def _tell(task: asyncio.Task[Any]) -> None:
    listeners = _listeners.pop(task)
    result = None if task.cancelled() or task.exception() else task.result()
    # `members` gives pairs of a name and a handle.
    for item in result if isinstance(result, list | tuple) else [result]:
        handle = item[-1] if isinstance(item, tuple) and item else item
        for listener in listeners if isinstance(handle, AsyncArray | AsyncGroup) else ():
            listener(handle)


def _assigned(handle: Any, given: dict[str, Any]) -> frozenset[str] | None:
    """`attrs` passes all the attributes on. Which one was meant shows in the thread that waits."""
    names: set[str] = set()
    for top in sys._current_frames().values():
        calls = [
            frame.f_locals
            for frame in _stack(top)
            if _module(frame) == "zarr.core.attributes"
            and getattr(getattr(frame.f_locals.get("self"), "_obj", None), "store_path", None)
            is handle.store_path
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
