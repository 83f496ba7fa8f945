"""Who is saving a document. This is the only module that inspects zarr's or xarray's stack frames.

zarr writes a node's whole document for any change, and passes nothing that says which handle it is
from or what was changed. The frames that wait for the call say both. They are recognised by the
types of their variables and by the names of public functions, and they are only read. A caller
that is not recognised gets the cautious treatment, which keeps other people's edits or raises.
"""

import asyncio
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from inspect import iscoroutine
from itertools import dropwhile, islice
from types import FrameType
from typing import Any

from zarr import Array, AsyncArray, AsyncGroup, Group
from zarr.core.attributes import Attributes
from zarr.core.buffer import Buffer
from zarr.storage import StorePath

from zarrbase.client.transport.event_loops import is_on_zarrs_thread
from zarrbase.formats import keys

_HANDLES = AsyncArray, AsyncGroup, Array, Group
# The parts of zarr that only pass a call on, which may be the user's own.
_RELAYS = ("storage", "abc", "experimental", "testing", "core.sync", "core.common")


@dataclass(frozen=True, slots=True)
class Append:
    """xarray is adding `lengths[name]` along `dimension` to the variables of a group."""

    dimension: str
    lengths: dict[str, int]


@dataclass(frozen=True, slots=True)
class Saver:
    """One saving of a node's `documents` by zarr. It has no `handle` if that was not recognised.

    `names` are the attributes that the user assigned or deleted, or None for all of them. If it
    `only_adds`, those that the documents lack are not meant to go. `call` is the task of the
    blocking zarr function that creates the node, if only zarr's code runs in it.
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


def saver(name: str, value: Buffer) -> Saver | None:
    """The saving that `value` is the document `name` of, or None for the user's own `set`."""
    frames, top = _async_frames()
    if not any(map(_is_at_work, frames)):
        is_traced = not is_on_zarrs_thread() or _package(frames[-1]) == "zarr"
        return None if is_traced else Saver({name: value})
    found = (v for v in _variables(filter(_is_at_work, frames)) if type(v) is dict)
    documents = next((v for v in found if _is_same(v.get(name), value)), None)
    if documents is None or (handle := _handle_at(frames, name)) is None:
        return Saver(documents or {name: value})
    if not (methods := _methods_of(handle, frames)):
        outer = dropwhile(lambda frame: not _is_at_work(frame), frames)
        is_blocking = is_on_zarrs_thread() and all(_package(f) == "zarr" for f in outer)
        return Saver(documents, handle, call=top if is_blocking else None)
    if "update_attributes_async" in methods:
        return Saver(documents, handle, True, names=None)
    if "update_attributes" in methods:
        return _attribute_saver(documents, handle, methods["update_attributes"], frames[-1])
    if any(frame.f_code.co_name == "consolidate_metadata" for frame in frames):
        return Saver(documents, handle, True, consolidates=True)
    clears = methods.get("resize", {}).get("delete_outside_chunks", False)
    return Saver(documents, handle, True, "resize" in methods or "append" in methods, clears)


def deleting_array() -> tuple[Any, object] | None:
    """The array that asks for this delete, and the shape that it is being resized to, if any."""
    frames, _ = _async_frames()
    for handle in _variables(filter(_is_at_work, frames)):
        if isinstance(handle, AsyncArray):
            return handle, _methods_of(handle, frames).get("resize", {}).get("new_shape")
    return None


def is_requiring_group() -> bool:
    """Whether zarr has found a group missing, and is looking once more before it saves it."""
    frames = {frame.f_code.co_name: frame for frame in _stack(sys._getframe())}
    if "ensure_no_existing_node" not in frames:
        return False
    mode = frames["open_group"].f_locals.get("mode") if "open_group" in frames else None
    return "require_group" in frames or mode == "a"


def is_xarray_consolidating() -> bool:
    """Whether this call is for consolidated metadata that xarray will save, and never read."""
    if not any(f.f_code.co_name == "consolidate_metadata" for f in _stack(sys._getframe())):
        return False
    outside = (f for f in _blocked_frames(_async_frames()[0][-1]) if _package(f) != "zarr")
    return _package(next(outside, None)) == "xarray"


def appending_group() -> Any:
    """The group whose variables xarray is storing, if this call is a part of that."""
    storing = _xarray_call(_blocked_frames(_async_frames()[0][-1]), "store")
    return getattr(storing.get("self"), "zarr_group", None)


def _attribute_saver(
    documents: dict[str, Buffer], handle: Any, arguments: dict[str, Any], top: FrameType
) -> Saver:
    """`attrs` passes all the attributes on. Which one was meant shows in the thread that waits."""
    blocked = _blocked_frames(top)
    assigned: frozenset[str] | None = frozenset(arguments.get("new_attributes", ()))
    for frame in blocked:
        if _package(frame) != "zarr":
            only_adds = assigned is None and _package(frame) == "xarray"
            appending = _append_in(blocked) if only_adds else None
            return Saver(documents, handle, True, False, False, assigned, only_adds, appending)
        if isinstance((local := frame.f_locals).get("self"), Attributes):
            assigned = frozenset([local["key"]]) if "key" in local else None
    return Saver(documents, handle, True, names=assigned)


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
    """The variables of the innermost of xarray's functions that has this name."""
    found = (f.f_locals for f in blocked if f.f_code.co_name == name and _package(f) == "xarray")
    return next(found, {})


def _handle_at(frames: list[FrameType], name: str) -> Any:
    """The handle whose own document is being saved, and not that of a parent or a source."""
    places: list[StorePath] = []
    for frame in (frame for frame in frames if _package(frame) == "zarr"):
        for value in frame.f_locals.values():
            if isinstance(value, StorePath) and not _is_at_work(frame):
                places.append(value)
            elif isinstance(value, _HANDLES):
                own = value.store_path.store, keys.join(value.store_path.path, name)
                if any(p.store is own[0] and p.path == own[1] for p in places):
                    return value
    return None


def _methods_of(handle: Any, frames: list[FrameType]) -> dict[str, dict[str, Any]]:
    """The variables of each of its methods that is running, by the method's name."""
    calls = ((frame.f_code.co_name, frame.f_locals) for frame in frames if _is_at_work(frame))
    return {name: local for name, local in calls if local.get("self") is handle}


def _async_frames() -> tuple[list[FrameType], asyncio.Task[Any] | None]:
    """Those of this task and of the tasks that wait for it, from the inside out; and the last."""
    frames, task, graph = list[FrameType](), None, asyncio.capture_call_graph()
    while graph is not None:
        frames += (entry.frame for entry in graph.call_stack)
        task = graph.future if isinstance(graph.future, asyncio.Task) else task
        graph = next(iter(graph.awaited_by), None)
    return frames, task


def _blocked_frames(top: FrameType) -> list[FrameType]:
    """Those of the thread that gave zarr's loop the coroutine which `top` runs."""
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
    """A wrapper may have copied the value."""
    return isinstance(found, Buffer) and (found is value or found == value)


def _package(frame: FrameType | None) -> str:
    return str(frame and frame.f_globals.get("__name__")).partition(".")[0]


def _is_at_work(frame: FrameType) -> bool:
    return _works_on_nodes(str(frame.f_globals.get("__name__")))


@cache
def _works_on_nodes(module: str) -> bool:
    return module.startswith("zarr.") and not module.removeprefix("zarr.").startswith(_RELAYS)
