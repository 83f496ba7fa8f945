"""Shows the progress of long calls in a terminal or a notebook, and nothing anywhere else."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

type Progress = Callable[[int, int], None]

_DELAY_SECONDS = 1  # A quicker call shows nothing.


@contextmanager
def of_bytes(title: str, own: Progress | None = None) -> Iterator[Progress | None]:
    """Yield the function to call with the bytes done and the total: the caller's `own`, if any."""
    if own or not _is_watched():
        yield own
        return
    with _bar(title, unit="B", unit_scale=True) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report


async def timed[T](title: str, work: Awaitable[T]) -> T:
    """Await work on the server, and show how long it has taken so far."""
    if not _is_watched():
        return await work

    async def tick() -> None:
        await asyncio.sleep(_DELAY_SECONDS)
        with _bar(title, bar_format="{desc}: {elapsed}") as bar:
            while True:
                await asyncio.sleep(0.5)
                bar.update()

    ticking = asyncio.create_task(tick())
    try:
        return await work
    finally:
        ticking.cancel()
        await asyncio.wait([ticking])


def _is_watched() -> bool:
    stream = sys.stderr
    return stream is not None and (
        type(stream).__module__.startswith("ipykernel") or stream.isatty()
    )


def _bar(title: str, **options: Any) -> Any:
    from tqdm import tqdm

    return tqdm(
        desc=title, leave=False, delay=0 if "bar_format" in options else _DELAY_SECONDS, **options
    )
