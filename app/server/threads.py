"""A web worker's threads, which start when they are needed and end when they are not.

Python's ThreadPoolExecutor keeps every thread that a burst has needed, and uses them in turn. In
each of them glibc caches up to 240 kB of freed memory, so a worker would grow for hours afterwards.
This pool always uses the thread that was busy last, and the others end.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias

Task: TypeAlias = Callable[[], None]

_IDLE_S = 15.0


class ThreadPool:
    def __init__(self, max_threads: int) -> None:
        self._lock = threading.Lock()
        self._free_places = max_threads
        #: The inbox of each idle thread. The one that was busy last comes last.
        self._idle: dict[SimpleQueue[Task], None] = {}
        #: The tasks for which there is no thread yet.
        self.backlog: deque[Task] = deque()

    def submit(self, task: Task) -> None:
        """Only the event loop calls this. The task must not raise."""
        with self._lock:
            if self._idle:
                self._idle.popitem()[0].put(task)
                return
            self.backlog.append(task)
            if not self._free_places:
                return
        # If the system allows no further thread, the task stays queued for those that exist.
        with suppress(RuntimeError):
            threading.Thread(target=self._work, name="request", daemon=True).start()
            with self._lock:
                self._free_places -= 1

    def shutdown(self, wait: bool) -> None:
        """gunicorn calls this when it has stopped waiting. The threads end with the process."""

    def _work(self) -> None:
        inbox: SimpleQueue[Task] = SimpleQueue()
        while task := self._next_task(inbox):
            task()
            del task

    def _next_task(self, inbox: SimpleQueue[Task]) -> Task | None:
        with self._lock:
            if self.backlog:
                return self.backlog.popleft()
            self._idle[inbox] = None
        with suppress(Empty):
            return inbox.get(timeout=_IDLE_S)
        with self._lock:
            if inbox not in self._idle:
                return inbox.get()  # A task came just as the wait ended.
            del self._idle[inbox]
            self._free_places += 1
        return None
