"""Settings of the allocator and the kernel for a process with many threads and sockets."""

import ctypes
import os
import resource
import sys
import threading
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MIB = 1024 * 1024
_LIBC = ctypes.CDLL(None)


def tune_process() -> None:
    """Call before any thread starts."""
    # From 3.12 on, Python lets C code recurse ten times as deep.
    threading.stack_size(_MIB if sys.version_info < (3, 12) else 4 * _MIB)
    if sys.platform == "linux":
        # The usual soft limit of 1024 descriptors is below a worker's own bound on connections.
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
        # A woken thread then lets its waker finish, instead of displacing it from the CPU's cache.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if mallopt := getattr(_LIBC, "mallopt", None):
        # glibc gives threads heaps of their own and keeps large freed blocks in each, so a worker
        # that holds 150 MiB at most would grow past 600.
        mallopt(_M_ARENA_MAX, 1)
        # Below these sizes memory is reused, which spares each request its page faults.
        mallopt(_M_MMAP_THRESHOLD, 2 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 4 * _MIB)


def own_cpu(processes: int, taken: list[int | None]) -> int | None:
    """Return the CPU for a new one of these processes, if there is exactly one for each.

    Its threads run one at a time, and would otherwise drag their data from core to core. Where
    there are more CPUs, as under a container's limit, other programs may need the very same ones.
    """
    cpus = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    return min(cpus, key=taken.count) if len(cpus) == processes else None


def release_free_memory() -> None:
    """Give the holes in glibc's heap back to the system. This takes a few milliseconds."""
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):
        malloc_trim(0)
