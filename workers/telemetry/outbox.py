"""A bounded queue that its own thread empties, so that no request waits for the log."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

#: Under load, items are gathered for this long, which spares each request a switch of threads.
_GATHER_S = 0.02
_FLUSH_TIMEOUT_S = 0.5


class Outbox(Generic[T]):
    def __init__(self, send: Callable[[list[T]], None], max_items: int) -> None:
        """`send` may block. If it raises OSError, those items are lost."""
        self._send = send
        self._max_items = max_items
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._items: deque[T] = deque()
        self._has_items = threading.Event()
        self._started = threading.Lock()

    def put(self, item: T) -> bool:
        """Return False if the queue is full, and the item is dropped."""
        if len(self._items) >= self._max_items:
            return False
        self._items.append(item)
        if self._started.acquire(blocking=False):
            try:
                threading.Thread(target=self._run, name="outbox", daemon=True).start()
            except RuntimeError:
                self._started.release()
        if not self._has_items.is_set():
            self._has_items.set()
        return True

    def flush(self) -> None:
        """Wait a short while for the queue to be sent."""
        deadline = time.monotonic() + _FLUSH_TIMEOUT_S
        while self._items and time.monotonic() < deadline:
            time.sleep(0.005)

    def _run(self) -> None:
        while self._has_items.wait():
            self._has_items.clear()
            batch = list(self._items.copy())
            with suppress(OSError):
                self._send(batch)
            for _ in batch:
                self._items.popleft()
            time.sleep(_GATHER_S)
