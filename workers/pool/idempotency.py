"""Caches the replies to delivered batches by their idempotency key, so a repeat writes nothing.

It lives beside the Kafka client, where the outcome is known even if the web worker that asked has
died. A reply is kept in the form in which gateways share it. A batch that got no 200 is not
cached, and its resend takes its records over like any other: see `resends`.
"""

import threading
import time
from collections.abc import Callable
from functools import partial

import msgspec

from workers.messages import Cause, Delivered, Failed, IdempotencyKey, Respond, Span
from workers.pool.recent import OVERHEAD_BYTES, RecentValues

MAX_BYTES = 24 * 1024 * 1024
#: No cache can hold more replies than this, since the smallest has 48 bytes.
MAX_REPLIES = MAX_BYTES // (OVERHEAD_BYTES + 48)
_VERSION = 1

_KEY_REUSED = Failed(
    Cause.KEY_REUSED, "This Idempotency-Key was used with another body. Nothing was written."
)


class _CachedReply(msgspec.Struct, array_like=True, gc=False):
    version: int
    stored_at_epoch_ms: int
    content: bytes
    spans: list[Span]
    #: The rest of the reply, which only the web workers can read.
    rest: bytes


_decode_reply = msgspec.msgpack.Decoder(_CachedReply).decode


class IdempotencyCache:
    def __init__(self, window_s: float, replicate: Callable[[bytes, bytes], None]) -> None:
        """`replicate` gets each new key and reply, after it is sent. It must not block or raise."""
        self._window_s = window_s
        self._replicate = replicate
        self._lock = threading.Lock()
        self._replies = RecentValues(MAX_BYTES)
        #: The content of each first attempt, and the repeats that wait for its outcome.
        self._in_flight: dict[bytes, tuple[bytes, list[Respond]]] = {}

    def begin(self, key: IdempotencyKey, rest: bytes, respond: Respond) -> Respond | None:
        """Return where the batch's outcome should go, or None for a repeat, which is answered."""
        if self.look_up(key, respond, reserve=True):
            return None
        return partial(self._end, key, rest, respond)

    def look_up(self, key: IdempotencyKey, respond: Respond, *, reserve: bool = False) -> bool:
        """Answer for a batch that is stored or in flight. Return False if the key is unknown."""
        with self._lock:
            encoded = self._replies.get(key.name)
            if encoded is None:
                if key.name not in self._in_flight:
                    if reserve:
                        self._in_flight[key.name] = key.content, []
                    return False
                first_content, repeats = self._in_flight[key.name]
                if first_content == key.content:
                    repeats.append(respond)
                    return True
        first = _decode_reply(encoded) if encoded else None
        if first and first.content == key.content:
            respond(Delivered(first.spans, first.rest))
        else:
            respond(_KEY_REUSED)
        return True

    def learn(self, name: bytes, encoded: bytes) -> None:
        """Take a gateway's reply, unless it is old, in an unknown format, or not the first."""
        try:
            reply = _decode_reply(encoded)
        except (msgspec.DecodeError, RecursionError):
            return
        expires_at_epoch_s = reply.stored_at_epoch_ms / 1000 + self._window_s
        with self._lock:
            is_new = time.time() < expires_at_epoch_s and not self._replies.get(name)
            if reply.version == _VERSION and is_new:
                self._replies.put(name, encoded, expires_at_epoch_s)

    def _end(
        self, key: IdempotencyKey, rest: bytes, respond: Respond, outcome: Delivered | Failed
    ) -> None:
        repeat, encoded = outcome, None
        if isinstance(outcome, Delivered):
            repeat, now_ms = Delivered(outcome.spans, rest), time.time_ns() // 1_000_000
            reply = _CachedReply(_VERSION, now_ms, key.content, outcome.spans, rest)
            self.learn(key.name, encoded := msgspec.msgpack.encode(reply))
        with self._lock:
            _, repeats = self._in_flight.pop(key.name)
        respond(outcome)
        for respond_to_repeat in repeats:
            respond_to_repeat(repeat)
        if encoded:
            self._replicate(key.name, encoded)
