"""Settings of the allocator and the kernel for a process with many threads and sockets."""

import ctypes
import os
import resource
import sys
import threading
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MIB = 1024 * 1024


def tune_process() -> None:
    """Call before any thread starts."""
    threading.stack_size(4 * _MIB)
    if sys.platform == "linux":
        # The usual soft limit of 1024 descriptors is below a worker's own bound on connections.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        # A woken thread then lets its waker finish, instead of displacing it from the CPU's cache.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # glibc gives threads heaps of their own and keeps large freed blocks in each, so a worker
        # that holds 150 MiB at most would grow past 600.
        mallopt(_M_ARENA_MAX, 1)
        # Below these sizes memory is reused, which spares each request its page faults.
        mallopt(_M_MMAP_THRESHOLD, 2 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 4 * _MIB)
