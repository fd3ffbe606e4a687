"""CoDel (controlled delay), which tells a burst from an overload.

A queue that drains is a burst, however long it gets. A queue whose delay stays above the target for
a whole interval is not draining, and only refusing new posts can end that.
"""

import math

TARGET_S = 0.5
INTERVAL_S = 0.5


class CoDel:
    def __init__(self) -> None:
        self._late_since = math.inf

    @property
    def is_late(self) -> bool:
        return self._late_since < math.inf

    def refuses(self, delay_s: float, now: float) -> bool:
        """Judge a new post. `delay_s` is how long the oldest waiting post has been queued."""
        self._late_since = min(self._late_since, now) if delay_s > TARGET_S else math.inf
        return now > self._late_since + INTERVAL_S
