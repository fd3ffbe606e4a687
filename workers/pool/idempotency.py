"""Remembers delivered batches by their retry key, so that a repeat writes nothing.

It lives beside the Kafka client, where the outcome is known even if the web worker that asked
has died or given up. An entry is kept in the form in which gateways share it; see docs/blocks.md.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import msgspec

from workers.messages import Cause, Delivered, Failed, Respond, Retry, Span

MAX_BYTES = 24 * 1024 * 1024
#: What Python takes to hold an entry, beyond its encoded form.
_OVERHEAD_BYTES = 260
#: No ledger can hold more entries than this.
MAX_ENTRIES = MAX_BYTES // (_OVERHEAD_BYTES + 48)
_VERSION = 1

_KEY_REUSED = Failed(
    Cause.KEY_REUSED, "This Idempotency-Key was used with another body. Nothing was written."
)


class _Head(msgspec.Struct, array_like=True, gc=False):
    version: int
    stored_at_epoch_ms: int


class _Entry(_Head):
    digest: bytes
    spans: list[Span]
    memo: bytes


_decode_head = msgspec.msgpack.Decoder(_Head).decode
_decode_entry = msgspec.msgpack.Decoder(_Entry).decode


class Ledger:
    def __init__(
        self, window_s: float, share: Callable[[bytes, bytes], None] | None = None
    ) -> None:
        """`share` is given each new key and entry, after its reply. It must not block or raise."""
        self._window_s = window_s
        self._share = share
        self._lock = threading.Lock()
        #: The oldest comes first.
        self._entries: OrderedDict[bytes, bytes] = OrderedDict()
        self._size_bytes = 0
        #: The digest of each first attempt, and the repeats that wait for its outcome.
        self._in_flight: dict[bytes, tuple[bytes, list[Respond]]] = {}

    def begin(self, retry: Retry, respond: Respond) -> Respond | None:
        """Return where the batch's outcome should go, or None for a repeat, which is answered."""
        if self._answer(retry.key, retry.digest, respond, claim=True):
            return None
        return partial(self._end, retry, respond)

    def recall(self, key: bytes, digest: bytes, respond: Respond) -> bool:
        """Answer for a batch that is stored or in flight. Return False if the key is unknown."""
        return self._answer(key, digest, respond, claim=False)

    def learn(self, key: bytes, encoded: bytes) -> None:
        """Take an entry that a gateway has shared, unless it is old or in an unknown format."""
        try:
            entry = _decode_entry(encoded)
        except (msgspec.DecodeError, RecursionError):
            return
        if entry.version == _VERSION and self._is_recent(entry):
            with self._lock:
                self._store(key, encoded)

    def _answer(self, key: bytes, digest: bytes, respond: Respond, *, claim: bool) -> bool:
        with self._lock:
            encoded = self._find(key)
            if encoded is None:
                if key not in self._in_flight:
                    if claim:
                        self._in_flight[key] = digest, []
                    return False
                first_digest, repeats = self._in_flight[key]
                if first_digest == digest:
                    repeats.append(respond)
                    return True
        first = _decode_entry(encoded) if encoded else None
        is_repeat = first and first.digest == digest
        respond(Delivered(first.spans, first.memo) if first and is_repeat else _KEY_REUSED)
        return True

    def _end(self, retry: Retry, respond: Respond, outcome: Delivered | Failed) -> None:
        repeat, encoded = outcome, None
        if isinstance(outcome, Delivered):
            repeat = Delivered(outcome.spans, retry.memo)
            now_ms = time.time_ns() // 1_000_000
            entry = _Entry(_VERSION, now_ms, retry.digest, outcome.spans, retry.memo)
            encoded = msgspec.msgpack.encode(entry)
        with self._lock:
            if encoded:
                self._store(retry.key, encoded)
            _, repeats = self._in_flight.pop(retry.key)
        respond(outcome)
        for respond_to_repeat in repeats:
            respond_to_repeat(repeat)
        if encoded and self._share:
            self._share(retry.key, encoded)

    def _find(self, key: bytes) -> bytes | None:
        encoded = self._entries.get(key)
        if encoded is None or self._is_recent(_decode_head(encoded)):
            return encoded
        self._forget(key)
        return None

    def _store(self, key: bytes, encoded: bytes) -> None:
        """If two gateways have stored one batch, the entry that was here first stands."""
        if self._find(key):
            return
        self._size_bytes += _OVERHEAD_BYTES + len(encoded)
        while self._entries:
            oldest = next(iter(self._entries))
            if self._size_bytes > MAX_BYTES:
                self._forget(oldest)
            elif self._find(oldest):
                break
        self._entries[key] = encoded

    def _forget(self, key: bytes) -> None:
        self._size_bytes -= _OVERHEAD_BYTES + len(self._entries.pop(key))

    def _is_recent(self, head: _Head) -> bool:
        return time.time() < head.stored_at_epoch_ms / 1000 + self._window_s
