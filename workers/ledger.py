"""Remembers delivered batches by their retry key, so that a repeat writes nothing.

It lives beside the Kafka client, where the outcome is known even if the web worker that asked
has died or given up.
"""

import threading
from functools import partial
from typing import NamedTuple

from cachetools import TTLCache

from workers.messages import Cause, Delivered, Failed, Respond, Retry

MOST_BYTES = 32 * 1024 * 1024
_ENTRY_BYTES = 700
_SPAN_BYTES = 130

_KEY_REUSED = Failed(
    Cause.KEY_REUSED, "This Idempotency-Key was used with another body. Nothing was written."
)


class _Entry(NamedTuple):
    digest: bytes
    repeat: Delivered

    def size_bytes(self) -> int:
        memo = self.repeat.first_memo or b""
        return min(MOST_BYTES, _ENTRY_BYTES + len(memo) + _SPAN_BYTES * len(self.repeat.spans))


class Ledger:
    def __init__(self, window_s: float) -> None:
        self._lock = threading.Lock()
        self._delivered: TTLCache[bytes, _Entry] = TTLCache(
            MOST_BYTES, window_s, getsizeof=_Entry.size_bytes
        )
        #: The digest of each first attempt, and the repeats that wait for its outcome.
        self._in_flight: dict[bytes, tuple[bytes, list[Respond]]] = {}

    def begin(self, retry: Retry, respond: Respond) -> Respond | None:
        """Where the batch's outcome should go, or None for a repeat, which is answered here."""
        with self._lock:
            entry = self._delivered.get(retry.key)
            if not entry:
                if retry.key not in self._in_flight:
                    self._in_flight[retry.key] = retry.digest, []
                    return partial(self._end, retry, respond)
                digest, repeats = self._in_flight[retry.key]
                if digest == retry.digest:
                    repeats.append(respond)
                    return None
        respond(entry.repeat if entry and entry.digest == retry.digest else _KEY_REUSED)
        return None

    def _end(self, retry: Retry, respond: Respond, outcome: Delivered | Failed) -> None:
        repeat = outcome
        with self._lock:
            if isinstance(outcome, Delivered):
                repeat = Delivered(outcome.spans, retry.memo)
                self._delivered[retry.key] = _Entry(retry.digest, repeat)
            _, repeats = self._in_flight.pop(retry.key)
        respond(outcome)
        for respond_to_repeat in repeats:
            respond_to_repeat(repeat)
