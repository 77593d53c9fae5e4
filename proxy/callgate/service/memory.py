"""Tunes the C allocator and the garbage collector, and releases memory when the proxy is idle."""

import asyncio
import ctypes
import gc
import platform

from callgate.net.transport.pool import IDLE_SECONDS
from callgate.relay.capacity import Capacity

IDLE_INTERVAL_SECONDS = 2
POOL_EXPIRY_INTERVALS = IDLE_SECONDS // IDLE_INTERVAL_SECONDS + 2
"""The number of idle intervals after which pooled provider connections have expired."""
GC_THRESHOLD = 5000
"""The generation 0 threshold. With the default, parsing one agent request triggers a useless collection."""
# Parameter numbers from mallopt(3).
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_allocator() -> None:
    """Configures glibc's allocator. Call this before any thread starts."""
    if not _GLIBC:
        return
    # With per-thread arenas, each thread would retain the memory freed after a large request.
    _GLIBC.mallopt(M_ARENA_MAX, 1)
    # Temporary copies of a request then reuse heap pages, which avoids page faults.
    _GLIBC.mallopt(M_MMAP_THRESHOLD, 2 * 2**20)
    _GLIBC.mallopt(M_TRIM_THRESHOLD, 8 * 2**20)


async def release_memory_when_idle(capacity: Capacity) -> None:
    """Returns freed memory to the OS when idle. The allocator would otherwise stay at its peak size."""
    gc.freeze()  # Excludes objects created at startup from collections.
    gc.set_threshold(GC_THRESHOLD)
    admitted_count = capacity.admitted_count
    idle_intervals: int | None = None
    while True:
        await asyncio.sleep(IDLE_INTERVAL_SECONDS)
        if capacity.open_count or capacity.admitted_count != admitted_count:
            admitted_count = capacity.admitted_count
            idle_intervals = 0
        elif idle_intervals is not None:
            idle_intervals += 1
        if idle_intervals in (1, POOL_EXPIRY_INTERVALS):
            gc.collect()
            if _GLIBC:
                _GLIBC.malloc_trim(0)
