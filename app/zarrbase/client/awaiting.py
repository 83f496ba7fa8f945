"""The coroutines that wait for the running one, through any tasks between them."""

import asyncio
import sys
from collections.abc import Iterator
from types import CoroutineType, FrameType
from typing import Any

STEP = asyncio.Handle._run.__code__


def running() -> Iterator[FrameType]:
    """The frames of the running task, from the innermost out."""
    frame: FrameType | None = sys._getframe(1)
    # What lies outside the loop is not waiting for this call.
    while frame is not None and frame.f_code is not STEP:
        yield frame
        frame = frame.f_back


def tasks() -> Iterator[asyncio.Task[Any]]:
    """The task that waits for the running one, the task that waits for that, and so on."""
    task = asyncio.current_task()
    while task is not None and (task := _waiter(task, 4)) is not None:
        yield task


def frames() -> Iterator[FrameType]:
    """As `running`, and then those of each of the `tasks`."""
    yield from running()
    for task in tasks():
        inward, step = [], task.get_coro()
        while frame := getattr(step, "cr_frame", None):
            inward.append(frame)
            step = getattr(step, "cr_await", None)
        yield from reversed(inward)


def find(name: str) -> FrameType | None:
    """The frame of this function in the nearest of the `tasks`, at half the cost of `frames`."""
    return next(named(name), None)


def named(*names: str) -> Iterator[FrameType]:
    """As `find`, for each of these functions, from the nearest task on."""
    task = asyncio.current_task()
    while task is not None and (task := _waiter(task, 4)) is not None:
        step: Any = task.get_coro()
        while type(step) is CoroutineType:
            if step.cr_code.co_qualname in names and step.cr_frame:
                yield step.cr_frame
            step = step.cr_await


def left_behind() -> asyncio.Task[Any] | None:
    """The outermost of the running task and the `tasks`, if a `gather` has ended without it."""
    top = [asyncio.current_task(), *tasks()][-1]
    outers = (_outer(callback) for callback, _ in (top and top._callbacks) or ())
    return top if any(outer is not None and outer.done() for outer in outers) else None


def _waiter(future: asyncio.Future[Any], depth: int) -> asyncio.Task[Any] | None:
    """Before Python 3.14, only its callbacks say who waits for a future."""
    for callback, _ in future._callbacks or ():
        if (owner := getattr(callback, "__self__", None)) is not None:
            owner = getattr(owner, "_parent_task", owner)  # That of a TaskGroup.
            if isinstance(owner, asyncio.Task):
                return owner
        if depth and (outer := _outer(callback)) is not None:
            return _waiter(outer, depth - 1)
    return None


def _outer(callback: object) -> asyncio.Future[Any] | None:
    """`gather`, `wait` and `shield` each finish a future of their own."""
    for cell in getattr(callback, "__closure__", None) or ():
        outer = cell.cell_contents
        if isinstance(outer, asyncio.Future) and not isinstance(outer, asyncio.Task):
            return outer
    return None
