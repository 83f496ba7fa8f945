"""Works out which zarr or xarray operation is calling the Store, by reading their stack frames.

zarr writes a node's whole document for any change, and does not say which handle it comes from or
what was changed. The frames that are waiting for the call show both. They are recognised by the
types of their variables and by the names of public functions, and their variables are never
changed. A caller that is not recognised is treated cautiously: its save keeps other people's edits
or raises.

This is the only module that inspects zarr's or xarray's frames.
"""

import asyncio
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from inspect import iscoroutine
from itertools import dropwhile, islice
from types import FrameType
from typing import Any

from zarr import Array, AsyncArray, AsyncGroup, Group
from zarr.core.attributes import Attributes
from zarr.core.buffer import Buffer
from zarr.storage import FsspecStore, StorePath

from zarrbase.client.transport.event_loops import is_on_zarrs_thread
from zarrbase.formats import keys
from zarrbase.formats.metadata.merges import new_identity

_CALL = "zarrbase call"
_HANDLES = AsyncArray, AsyncGroup, Array, Group
# The modules of zarr that only pass a call on, which may have come from the user's own code.
_RELAYS = ("storage", "abc", "experimental", "testing", "core.sync", "core.common")


@dataclass(frozen=True, slots=True)
class Append:
    """An xarray append that adds `lengths[name]` along `dimension` to each variable of a group."""

    dimension: str
    lengths: dict[str, int]


@dataclass(frozen=True, slots=True)
class FsspecCall:
    """A call from a `method` of zarr's `store`, which `outer_method` has called."""

    store: FsspecStore
    method: str
    outer_method: str


@dataclass(frozen=True, slots=True)
class SaveIntent:
    """What zarr means by one save of a node's `documents`.

    `handle` is the array or group that is saving, or None if it was not recognised. `is_edit` tells
    a change to an existing node from its creation. `clears_outside` means that a resize also
    deletes the chunks outside the new shape.

    `names` are the attributes that the user assigned or deleted, or None for all of them. With
    `only_adds`, attributes that the documents lack must be kept. `call` is the task of the blocking
    zarr function that creates the node, if only zarr's code runs in that task. `xarray_call` is a
    number that all the saves of one `to_zarr` share.
    """

    documents: dict[str, Buffer]
    handle: Any = None
    is_edit: bool = False
    resizes: bool = False
    clears_outside: bool = False
    names: frozenset[str] | None = frozenset()
    only_adds: bool = False
    append: Append | None = None
    call: asyncio.Task[Any] | None = None
    consolidates: bool = False
    xarray_call: int | None = None


def save_intent(name: str, value: Buffer) -> SaveIntent | None:
    """Describe the save that is writing `value` as the document `name`.

    Returns None if the user called `Store.set` themselves.
    """
    frames, top = _async_frames()
    intent = _intent(name, value, frames, top)
    if intent is None or "xarray" not in sys.modules:
        return intent
    # The number is kept as an extra variable of the frame (PEP 667), so it ends with the call.
    local = _xarray_call(_blocked_frames(frames[-1]), "to_zarr")
    return replace(intent, xarray_call=local.setdefault(_CALL, new_identity())) if local else intent


def _intent(
    name: str, value: Buffer, frames: list[FrameType], top: asyncio.Task[Any] | None
) -> SaveIntent | None:
    if not any(map(_is_node_logic, frames)):
        is_traced = not is_on_zarrs_thread() or _package(frames[-1]) == "zarr"
        return None if is_traced else SaveIntent({name: value})
    found = (v for v in _variables(filter(_is_node_logic, frames)) if type(v) is dict)
    documents = next((v for v in found if _is_same(v.get(name), value)), None)
    if documents is None or (handle := _handle_at(frames, name)) is None:
        return SaveIntent(documents or {name: value})
    if not (methods := _methods_of(handle, frames)):
        outer = dropwhile(lambda frame: not _is_node_logic(frame), frames)
        is_blocking = is_on_zarrs_thread() and all(_package(f) == "zarr" for f in outer)
        return SaveIntent(documents, handle, call=top if is_blocking else None)
    if "update_attributes_async" in methods:
        return SaveIntent(documents, handle, True, names=None)
    if "update_attributes" in methods:
        return _attribute_intent(documents, handle, methods["update_attributes"], frames[-1])
    if any(frame.f_code.co_name == "consolidate_metadata" for frame in frames):
        return SaveIntent(documents, handle, True, consolidates=True)
    clears = methods.get("resize", {}).get("delete_outside_chunks", False)
    return SaveIntent(documents, handle, True, "resize" in methods or "append" in methods, clears)


def deleting_array() -> tuple[Any, object] | None:
    """Return the array that is deleting a key, with its new shape if it is being resized."""
    frames, _ = _async_frames()
    for handle in _variables(filter(_is_node_logic, frames)):
        if isinstance(handle, AsyncArray):
            return handle, _methods_of(handle, frames).get("resize", {}).get("new_shape")
    return None


def fsspec_call() -> FsspecCall | None:
    """Describe the call of the filesystem's method that asks, if an `FsspecStore` has made it."""
    frame = sys._getframe(2)
    store = frame.f_locals.get("self") if _package(frame) == "zarr" else None
    if not isinstance(store, FsspecStore):
        return None
    outer = frame.f_back.f_code.co_name if frame.f_back else ""
    return FsspecCall(store, frame.f_code.co_name, outer)


def is_requiring_group() -> bool:
    """Return whether zarr is making its last check before it creates a missing, required group."""
    frames = {frame.f_code.co_name: frame for frame in _stack(sys._getframe())}
    if "ensure_no_existing_node" not in frames:
        return False
    mode = frames["open_group"].f_locals.get("mode") if "open_group" in frames else None
    return "require_group" in frames or mode == "a"


def is_xarray_consolidating() -> bool:
    """Return whether this call builds consolidated metadata that xarray saves and never reads."""
    if not any(f.f_code.co_name == "consolidate_metadata" for f in _stack(sys._getframe())):
        return False
    outside = (f for f in _blocked_frames(_async_frames()[0][-1]) if _package(f) != "zarr")
    return _package(next(outside, None)) == "xarray"


def appending_group() -> Any:
    """Return the group whose variables xarray is storing, if this call is a part of that."""
    storing = _xarray_call(_blocked_frames(_async_frames()[0][-1]), "store")
    return getattr(storing.get("self"), "zarr_group", None)


def _attribute_intent(
    documents: dict[str, Buffer], handle: Any, arguments: dict[str, Any], top: FrameType
) -> SaveIntent:
    """Describe a save by `update_attributes`.

    zarr's `attrs` mapping passes on all the attributes. The name that the user assigned is found in
    the frames of the thread that is blocked on the call.
    """
    blocked = _blocked_frames(top)
    assigned: frozenset[str] | None = frozenset(arguments.get("new_attributes", ()))
    for frame in blocked:
        if _package(frame) != "zarr":
            only_adds = assigned is None and _package(frame) == "xarray"
            appending = _append_in(blocked) if only_adds else None
            return SaveIntent(documents, handle, True, False, False, assigned, only_adds, appending)
        if isinstance((local := frame.f_locals).get("self"), Attributes):
            assigned = frozenset([local["key"]]) if "key" in local else None
    return SaveIntent(documents, handle, True, names=assigned)


def _append_in(blocked: list[FrameType]) -> Append | None:
    storing = _xarray_call(blocked, "store")
    dimension = _xarray_call(blocked, "to_zarr").get("append_dim")
    if (
        dimension is None
        or "variables" not in storing
        or not hasattr(storing["self"], "zarr_group")
    ):
        return None
    lengths = {str(name): v.sizes.get(dimension, 0) for name, v in storing["variables"].items()}
    return Append(str(dimension), lengths)


def _xarray_call(blocked: list[FrameType], name: str) -> dict[str, Any]:
    """Return the local variables of the innermost xarray function that has this name."""
    found = (f.f_locals for f in blocked if f.f_code.co_name == name and _package(f) == "xarray")
    return next(found, {})


def _handle_at(frames: list[FrameType], name: str) -> Any:
    """Return the handle whose own document is being saved, and not a parent or a source."""
    places: list[StorePath] = []
    for frame in (frame for frame in frames if _package(frame) == "zarr"):
        for value in frame.f_locals.values():
            if isinstance(value, StorePath) and not _is_node_logic(frame):
                places.append(value)
            elif isinstance(value, _HANDLES):
                own = value.store_path.store, keys.join(value.store_path.path, name)
                if any(p.store is own[0] and p.path == own[1] for p in places):
                    return value
    return None


def _methods_of(handle: Any, frames: list[FrameType]) -> dict[str, dict[str, Any]]:
    """Return the local variables of each running method of `handle`, by the method's name."""
    calls = ((frame.f_code.co_name, frame.f_locals) for frame in frames if _is_node_logic(frame))
    return {name: local for name, local in calls if local.get("self") is handle}


def _async_frames() -> tuple[list[FrameType], asyncio.Task[Any] | None]:
    """Return the frames of this task and of those that await it, innermost first.

    The second result is the outermost task.
    """
    frames, task, graph = list[FrameType](), None, asyncio.capture_call_graph()
    while graph is not None:
        frames += (entry.frame for entry in graph.call_stack)
        task = graph.future if isinstance(graph.future, asyncio.Task) else task
        graph = next(iter(graph.awaited_by), None)
    return frames, task


def _blocked_frames(top: FrameType) -> list[FrameType]:
    """Return the frames of the thread that is blocked on the coroutine which `top` is running."""
    wanted = {id(v) for v in top.f_locals.values() if iscoroutine(v)}
    for innermost in sys._current_frames().values() if wanted else ():
        near = (f for f in islice(_stack(innermost), 12) if f.f_globals is top.f_globals)
        for frame in (frame for frame in near if frame is not top):
            if not wanted.isdisjoint(map(id, frame.f_locals.values())):
                return list(_stack(frame))
    return []


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _variables(frames: Iterable[FrameType]) -> Iterator[Any]:
    return (value for frame in frames for value in frame.f_locals.values())


def _is_same(found: object, value: Buffer) -> bool:
    """Compare by content too, since a wrapper store may have copied the value."""
    return isinstance(found, Buffer) and (found is value or found == value)


def _package(frame: FrameType | None) -> str:
    return str(frame and frame.f_globals.get("__name__")).partition(".")[0]


def _is_node_logic(frame: FrameType) -> bool:
    """Return whether the frame is in zarr's array and group logic, and not in one of `_RELAYS`."""
    return _works_on_nodes(str(frame.f_globals.get("__name__")))


@cache
def _works_on_nodes(module: str) -> bool:
    return module.startswith("zarr.") and not module.removeprefix("zarr.").startswith(_RELAYS)
