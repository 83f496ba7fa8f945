"""Settings of glibc's memory allocator for the server's processes."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # Their numbers in malloc.h.


def tune(heaps: int) -> None:
    """Reuse large buffers, and make threads share `heaps`, each of which keeps its peak size."""
    if platform.libc_ver()[0] == "glibc":
        settings = {_TRIM_THRESHOLD: 32 << 20, _MMAP_THRESHOLD: 16 << 20, _ARENA_MAX: heaps}
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)
