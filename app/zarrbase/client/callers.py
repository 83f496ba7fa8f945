"""What zarr is doing when it calls the Store.

zarr writes a node's whole document for any change, and passes nothing that says which handle a
write is from or what was changed. The frames that wait for the call say both. They are only read.
"""

import asyncio
import random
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

from zarrbase.client import awaiting
from zarrbase.client.loops import is_on_zarrs_thread

_STORE_PATHS = StorePath.get.__globals__
_PASSING = "passing"  # The role of a StorePath's methods, which users may call too.
_CALL = "_zarrbase_call"
_SAVERS = {"zarr.core.metadata.io", "zarr.core.group"}
_SELECTING = {"store_path", "metadata", "regular_chunk_spec", "indexed_chunks", "indexer"}
_RESIZES = {"resize", "append"}
_REPLACES = "update_attributes_async"
_UPDATES = "update_attributes"
# The methods in which a handle that exists saves its documents.
_SAVES = {*_RESIZES, _REPLACES, _UPDATES, "_save_metadata", "delitem", "_store_repaired_document"}

_chance = random.Random()  # The user's own seeded sequence must not be disturbed.
_listeners: dict[asyncio.Task[Any], set[Callable[[Any], None]]] = {}


@dataclass(frozen=True, slots=True)
class Saver:
    """One saving of a node's documents. A node that is being created has no `handle` yet.

    `names` are the attributes that the user assigned or deleted, or None for all of them.
    If it `only_adds`, those that the documents lack are not meant to go.
    """

    place: StorePath
    documents: dict[str, Buffer]
    handle: Any = None
    resizes: bool = False
    names: frozenset[str] | None = frozenset()
    only_adds: bool = False


@dataclass(slots=True)
class Selection:
    """One read of an array's `chunks`, which are all like `spec`. `notes` last as it does."""

    place: StorePath
    metadata: Any
    spec: Any
    chunks: list[tuple[Any, ...]]
    notes: dict[str, Any]


class Reading(Enum):
    """Why a document is being read."""

    BY_USER = auto()
    TO_OPEN = auto()
    TO_CHECK = auto()
    # zarr found a group missing, and looks again before it makes it. It would fail if another
    # writer has just made it. Told that it is still missing, it goes on and joins that group.
    TO_REQUIRE_GROUP = auto()


def reading() -> Reading:
    frames = {frame.f_code.co_name: frame for frame in awaiting.running()}
    if "ensure_no_existing_node" not in frames:
        return Reading.TO_OPEN if any(map(_role, frames.values())) else Reading.BY_USER
    opening = frames.get("open_group")
    is_required = "require_group" in frames or (opening and opening.f_locals.get("mode") == "a")
    return Reading.TO_REQUIRE_GROUP if is_required else Reading.TO_CHECK


def is_zarr() -> bool:
    """Whether this call is zarr's own, and not a user's."""
    return any(role != _PASSING for _, role in _roles())


def chunk_place() -> StorePath | None:
    """The object through which zarr makes this call. It reads and rewrites a chunk through one."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code is not awaiting.STEP:
        if frame.f_globals is _STORE_PATHS:
            place = frame.f_locals.get("self")
            return place if isinstance(place, StorePath) else None
        frame = frame.f_back
    return None


def shrinking() -> tuple[Any, tuple[int, ...]] | None:
    """The array and the chunk, if this delete is for a resize that is yet to be saved."""
    for frame, role in _roles():
        if role == "_delete_chunk" and {"array", "coords"}.issubset(frame.f_locals):
            return frame.f_locals["array"], frame.f_locals["coords"]
    return None


def writer() -> tuple[StorePath, Any, int] | None:
    """The place and metadata of the array that this call writes in, and a number for the write."""
    frames = list(awaiting.named("_set_selection", "from_array"))
    if not frames or "indexer" not in (local := frames[0].f_locals):
        return None
    # `create_array(data=...)` assigns each chunk by itself, and waits for them all.
    place = local["store_path"]
    is_filling = (
        len(frames) > 1 and getattr(frames[1].f_locals.get("result"), "store_path", None) is place
    )
    notes = vars(place if is_filling else local["indexer"])
    if (call := notes.get(_CALL)) is None:
        call = notes[_CALL] = _chance.getrandbits(53)
    return place, local["metadata"], call


def has_given_up() -> bool:
    """zarr raises at the first chunk that fails, and lets the calls for the others run on."""
    task = awaiting.left_behind()
    frame = getattr(task.get_coro(), "cr_frame", None) if task else None
    return frame is not None and _is_at_work(_module(frame))


def reader() -> StorePath | None:
    """The place of the array that this call reads for."""
    frame = awaiting.find("_get_selection")
    return None if frame is None else frame.f_locals.get("store_path")


def selection() -> Selection | None:
    """The read that this call is a part of, if its chunk grid is regular."""
    frame = awaiting.find("_get_selection")
    if frame is None or not _SELECTING.issubset(local := frame.f_locals):
        return None
    array = local["store_path"], local["metadata"], local["regular_chunk_spec"]
    return Selection(*array, local["indexed_chunks"], vars(local["indexer"]))


def saver(name: str, value: Buffer) -> Saver | None:
    """The saving that `value` is the document `name` of. A wrapper may have copied it."""
    frames = awaiting.frames()
    holder = next((frame for frame in frames if frame.f_globals.get("__name__") in _SAVERS), None)
    if holder is None:
        return None
    local = holder.f_locals
    found = (
        v
        for v in local.values()
        if type(v) is dict and isinstance(next(iter(v.values()), None), Buffer)
    )
    documents = next(found, {})
    if name not in documents or not (documents[name] is value or documents[name] == value):
        return None
    named = (frame for frame in (holder, *frames) if frame.f_code.co_name in _SAVES)
    methods = [frame for frame in named if _role(frame) and "self" in frame.f_locals]
    if not methods:
        place = local.get("store_path")
        return Saver(place, documents) if isinstance(place, StorePath) else None
    handle, names = (
        methods[0].f_locals["self"],
        {_name(frame): frame for frame in reversed(methods)},
    )
    assigned: frozenset[str] | None = None if _REPLACES in names else frozenset()
    if _UPDATES in names:
        assigned = _assigned(handle, names[_UPDATES].f_locals["new_attributes"])
    resizes, only_adds = not _RESIZES.isdisjoint(names), assigned is None and _is_appending(handle)
    return Saver(handle.store_path, documents, handle, resizes, assigned, only_adds)


def when_opened(then: Callable[[Any], None]) -> bool:
    """Call `then` with each handle that the blocking call returns, and say if this is in one."""
    if not is_on_zarrs_thread():
        return False
    top = [asyncio.current_task(), *awaiting.tasks()][-1]
    found = [top] if top and _is_blocking(top) else list(_listeners)
    # `members` waits in a way that leaves no trace, and has a task for each member.
    for task in found or filter(_is_blocking, asyncio.all_tasks()):
        if task not in _listeners:
            task.add_done_callback(_tell)
        _listeners.setdefault(task, set()).add(then)
    return True


def _is_blocking(task: asyncio.Task[Any]) -> bool:
    frame = getattr(task.get_coro(), "cr_frame", None)
    return frame is not None and _module(frame) == "zarr.core.sync"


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


def _is_appending(group: Any) -> bool:
    """As xarray appends, it puts the dataset's attributes in place of all that the group has."""
    writers = (
        frame.f_locals["self"]
        for top in sys._current_frames().values()
        for frame in _stack(top)
        if (_module(frame), _name(frame)) == ("xarray.backends.zarr", "set_attributes")
    )
    return any(w.zarr_group.store_path is group.store_path and w._append_dim for w in writers)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _roles() -> Iterator[tuple[FrameType, str]]:
    """The frames of zarr that are running, from the innermost out."""
    return ((frame, role) for frame in awaiting.running() if (role := _role(frame)))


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
