"""Prepares a worker process to run users' bytes through codecs.

A codec that runs out of memory, stalls or crashes then takes down only a process that serves
nothing else.
"""

import faulthandler
import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from zarrbase import limits


def confine(module: str) -> None:
    """Import `module` with its libraries, and then limit the process's memory."""
    from numcodecs.registry import codec_registry

    gc.disable()  # Collecting would only slow the imports, whose objects stay for good.
    import_module(module)
    gc.freeze()
    gc.enable()
    del codec_registry["pickle"]  # It would run a user's code.
    warnings.simplefilter("ignore")
    if sys.platform == "linux":
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + limits.PREVIEW_MEMORY_BYTES,) * 2)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """End the process if the block takes longer, even if a codec holds the GIL."""
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
