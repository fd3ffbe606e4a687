"""The one limit on how long a request waits, whatever it waits for."""

import time
from collections.abc import Callable
from typing import Self

from app.errors import Reason, Unavailable

#: The Android app gives up after 10 s. This leaves time to have the reply out within 9 s.
MAX_WAIT_S = 8.5


class OutOfTime(Unavailable):
    check = Reason.REQUEST_TIMEOUT

    def __init__(self) -> None:
        super().__init__("The request waited too long for the gateway. Nothing was written.")


class Deadline:
    """The time that one request has left for waiting. Only its own thread uses it.

    Each wait takes from that time, and nothing else does. So neither a slow upload nor the work on
    a large batch can make a request late, which would refuse it on every attempt.
    """

    def __init__(self, left_s: float = MAX_WAIT_S) -> None:
        self.left_s = left_s
        #: Gives back the CPU permit, if the request holds one. It never blocks.
        self.release_permit: Callable[[], None] | None = None

    def __enter__(self) -> float:
        self._wait_began = time.monotonic()
        return max(0.0, self.left_s)

    def __exit__(self, *_: object) -> None:
        self.left_s -= time.monotonic() - self._wait_began

    def waiting(self, *, keeps_permit: bool = False) -> Self:
        """Wrap a wait in this, and use the result as its timeout. It gives up the CPU permit."""
        if not keeps_permit:
            self.stop_working()
        return self

    def stop_working(self) -> None:
        release, self.release_permit = self.release_permit, None
        if release:
            release()
