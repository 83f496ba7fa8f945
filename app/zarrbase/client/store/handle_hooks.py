"""Reports the handles that zarr creates, by watching the results of its asyncio tasks.

zarr tells a codec pipeline that an array is being opened, but not at which path, and has no hook at
all for a group. But each blocking call runs as a task, and that task's result holds the handles.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from zarr import AsyncArray, AsyncGroup

from zarrbase.client.transport.event_loops import is_on_zarrs_thread

type Listener = Callable[[Any], None]

_listeners = WeakKeyDictionary[asyncio.Task[Any], set[Listener]]()
_is_listing = ContextVar("zarrbase is listing", default=False)


def watch_this_task(listener: Listener) -> None:
    """Call `listener` with each handle that the running task returns."""
    if is_on_zarrs_thread():
        _watch(filter(None, [asyncio.current_task()]), listener)


def watch_listing(listener: Listener) -> None:
    """Watch the running task, which is listing a group and is about to open each member."""
    _is_listing.set(True)
    watch_this_task(listener)


def watch_callers(listener: Listener) -> None:
    """Call `listener` with each handle that a task which may be waiting for this one returns."""
    # A listing has a task for each member, and watching them all would take quadratic time.
    if is_on_zarrs_thread() and not _is_listing.get():
        _watch(asyncio.all_tasks(), listener)


def _watch(tasks: Iterable[asyncio.Task[Any]], listener: Listener) -> None:
    for task in tasks:
        if task not in _listeners:
            task.add_done_callback(_notify_listeners)
        _listeners.setdefault(task, set()).add(listener)


def _notify_listeners(task: asyncio.Task[Any]) -> None:
    listeners = _listeners.pop(task)
    result = None if task.cancelled() or task.exception() else task.result()
    # `members` gives pairs of a name and a handle.
    for item in result if isinstance(result, list | tuple) else [result]:
        handle = item[-1] if isinstance(item, tuple) and item else item
        for listener in listeners if isinstance(handle, AsyncArray | AsyncGroup) else ():
            listener(handle)
