"""A dictionary of bytes that forgets its oldest values, by their age and by its own size."""

import time
from collections import OrderedDict

#: What Python takes to hold one item, beyond the bytes of its value.
OVERHEAD_BYTES = 260


class RecentValues:
    """It is not thread-safe. cachetools' TTLCache would take twice the memory for each item."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._size_bytes = 0
        #: When each value expires, in seconds since 1970, and the value. The oldest comes first.
        self._items: OrderedDict[bytes, tuple[float, bytes]] = OrderedDict()

    def get(self, key: bytes) -> bytes | None:
        expires_at_epoch_s, value = self._items.get(key, (0.0, None))
        return value if time.time() < expires_at_epoch_s else None

    def put(self, key: bytes, value: bytes, expires_at_epoch_s: float) -> None:
        self.remove(key)
        self._size_bytes += OVERHEAD_BYTES + len(value)
        while (oldest := next(iter(self._items), None)) is not None:
            if self._size_bytes <= self._max_bytes and self.get(oldest) is not None:
                break
            self.remove(oldest)
        self._items[key] = expires_at_epoch_s, value

    def remove(self, key: bytes) -> None:
        if item := self._items.pop(key, None):
            self._size_bytes -= OVERHEAD_BYTES + len(item[1])
