"""CoDel (controlled delay), which tells a burst from an overload.

A queue that drains within the interval is a burst, and is served whole. One whose delay stays above
the target for a whole interval is not draining, and only refusing new posts can end that. As in
folly, the overload then lasts until an interval passes in which nothing had to be refused, so that
a flood is held at the target and does not fill the queue anew each time.
"""

import math

TARGET_S = 0.25
INTERVAL_S = 1.0


class CoDel:
    """Only the event loop judges posts, so there is no lock."""

    def __init__(self) -> None:
        self._late_since = math.inf
        self._refused_at = -math.inf

    @property
    def is_late(self) -> bool:
        return self._late_since < math.inf

    def refuses(self, delay_s: float, now: float) -> bool:
        """Judge a new post. `delay_s` is how long the oldest waiting post has been queued."""
        if delay_s <= TARGET_S:
            self._late_since = math.inf
            return False
        self._late_since = min(self._late_since, now)
        is_overloaded = now - self._late_since > INTERVAL_S or now - self._refused_at < INTERVAL_S
        if is_overloaded:
            self._refused_at = now
        return is_overloaded
