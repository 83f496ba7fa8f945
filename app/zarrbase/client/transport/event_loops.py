"""Runs coroutines from blocking code, and keeps state for each event loop of a process."""

import asyncio
import atexit
import functools
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

_runners: dict[int, asyncio.Runner] = {}  # By process id.


def blocking[**P, T](
    function: Callable[P, Coroutine[Any, Any, T]], *, batched: bool = False
) -> Callable[P, T]:
    """Return a blocking form of `function`, which works inside a running loop too, as in Jupyter.

    A `batched` call always runs on zarr's thread, since its shared request may outlive it.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        return (_on_zarrs_thread if batched else run)(function(*args, **kwargs))

    wrapper.__name__ = wrapper.__name__.removesuffix("_async")
    wrapper.__qualname__ = wrapper.__qualname__.removesuffix("_async")
    return wrapper


def each_blocking[T](pages: AsyncIterator[list[T]]) -> Iterator[T]:
    """Yield the items of `pages`, with one blocking call for each page."""

    async def next_page() -> list[T] | None:
        return await anext(pages, None)

    while (items := run(next_page())) is not None:
        yield from items


def is_on_zarrs_thread() -> bool:
    return threading.current_thread().name == "zarr_io"


def on_zarrs_loop[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start `coroutine` on the event loop that runs zarr's blocking calls."""

    async def running() -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    loop = asyncio._get_running_loop()
    if loop is None or not is_on_zarrs_thread():
        loop = _on_zarrs_thread(running())
    return asyncio.run_coroutine_threadsafe(coroutine, loop)


def _on_zarrs_thread[T](coroutine: Coroutine[Any, Any, T]) -> T:
    from zarr.core.sync import sync  # Commands that only search or browse never import zarr.

    return sync(coroutine)


def run[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` and block until it returns.

    A main thread with no running loop uses a loop of its own, which saves two thread switches.
    """
    if threading.current_thread() is not threading.main_thread() or asyncio._get_running_loop():
        return _on_zarrs_thread(coroutine)
    if (process := os.getpid()) not in _runners:
        _runners[process] = runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        atexit.register(lambda: runner.close() if process == os.getpid() else None)
    # `Runner.run` would take 80 microseconds to swap the handler of Ctrl-C in and out.
    loop = _runners[process].get_loop()
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        if task.cancel():  # Otherwise an interrupted write would resume during a later call.
            loop.run_until_complete(asyncio.wait([task]))


class PerLoop[T]:
    """A value for each event loop, made on first use and closed when the loop or process ends."""

    def __init__(
        self, make: Callable[[], T], close: Callable[[T], Awaitable[None]] | None = None
    ) -> None:
        self._make = make
        self._close = close
        self._values: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None]]] = {}
        self._inherited: list[object] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._values:
            for closed in [other for other in list(self._values) if other.is_closed()]:
                self._values.pop(closed, None)
            value = self._make()
            # Registered anew, so that it runs before the exit handler that stops this loop.
            atexit.unregister(self._close_all)
            atexit.register(self._close_all)
            # A loop has no shutdown hook, but it does close the async generators started on it.
            finalizer = self._finalize(loop, value)
            with suppress(StopIteration):
                finalizer.asend(None).send(None)
            self._values[loop] = value, finalizer
        return self._values[loop][0]

    async def _finalize(self, loop: asyncio.AbstractEventLoop, value: T) -> AsyncGenerator[None]:
        owner = os.getpid()
        try:
            yield
        finally:
            self._values.pop(loop, None)
            if self._close is not None and owner == os.getpid():
                await self._close(value)

    def _close_all(self) -> None:
        for loop, (_, finalizer) in list(self._values.items()):
            with suppress(TimeoutError, RuntimeError):
                if loop.is_running():
                    asyncio.run_coroutine_threadsafe(finalizer.aclose(), loop).result(1)
                elif not loop.is_closed():
                    loop.run_until_complete(finalizer.aclose())

    def _after_fork(self) -> None:
        # The child shares the parent's sockets and epoll set. If it dropped these values, their
        # finalisers would take the parent's connections out of that set.
        self._inherited.append(self._values)
        self._values = {}
