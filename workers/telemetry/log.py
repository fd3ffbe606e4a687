"""The one set-up of `logging`, for every process of the gateway. It never blocks.

Request lines go to standard output, and all others to standard error. While nobody reads a stream,
some thousands of its lines are kept, and the rest are dropped and counted.
"""

import logging
import select
import time
from collections import Counter

from workers.telemetry import metrics
from workers.telemetry.outbox import Outbox

REQUEST_LOGGER = logging.getLogger("app.requests")
#: The logger that every librdkafka client writes to.
KAFKA_LOGGER = logging.getLogger("workers.librdkafka")

logger = logging.getLogger(__name__)

_INTERVAL_S = 60.0
_MAX_WAITING_LINES = 5000


class RateLimit(logging.Filter):
    """Passes one of the pool's lines of each kind a minute, with the number left out before it."""

    def __init__(self, interval_s: float = _INTERVAL_S) -> None:
        super().__init__()
        self._interval_s = interval_s
        self._next_at: dict[object, float] = {}
        self._left_out: Counter[object] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        # librdkafka writes debug lines only if the operator has set its `debug` property.
        if record.levelno <= logging.DEBUG or not record.name.startswith("workers"):
            return True
        # librdkafka's lines share one template, whose first argument is the kind.
        is_kafka = record.name == KAFKA_LOGGER.name and isinstance(record.args, tuple)
        kind = record.args[0] if is_kafka else record.msg  # type: ignore[index]
        now = time.monotonic()
        if now < self._next_at.get(kind, 0.0):
            self._left_out[kind] += 1
            return False
        self._next_at[kind] = now + self._interval_s
        if count := self._left_out.pop(kind, 0):
            record.msg = f"{record.msg} ({count} similar lines were left out)"
        return True


class _Stream:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._dropped = 0
        self.outbox = Outbox(self._write, _MAX_WAITING_LINES)

    def put(self, line: bytes) -> None:
        if not self.outbox.put(line + b"\n"):
            self._dropped += 1
            metrics.record("dropped_log_lines", 1)

    def _write(self, lines: list[bytes]) -> None:
        # Each write holds whole lines, and is small enough to reach a shared pipe in one piece.
        # It bypasses `sys.stdout`, whose lock a blocked write would hold when the process exits.
        with open(self._descriptor, "wb", closefd=False) as stream:
            buffered_bytes = 0
            for line in lines:
                if (buffered_bytes := buffered_bytes + len(line)) > select.PIPE_BUF:
                    stream.flush()
                    buffered_bytes = len(line)
                stream.write(line)
        if dropped := self._dropped:
            self._dropped = 0
            logger.warning("%d lines of the log were dropped, since nobody read them", dropped)


_STREAMS = {descriptor: _Stream(descriptor) for descriptor in (1, 2)}


class NonBlockingHandler(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        """`descriptor` is 1 for standard output, or 2 for standard error."""
        super().__init__()
        self._stream = _STREAMS[descriptor]

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record) if self.formatter else record.getMessage()
            self._stream.put(text.encode(errors="replace"))
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        self._stream.outbox.flush()


_REQUEST_HANDLER = NonBlockingHandler(1)


def log_request_line(line: bytes) -> None:
    """A log record costs more than the line itself, so one is made only if others may see it."""
    if not REQUEST_LOGGER.isEnabledFor(logging.INFO):
        return
    is_shared = REQUEST_LOGGER.propagate or REQUEST_LOGGER.filters
    if REQUEST_LOGGER.handlers == [_REQUEST_HANDLER] and not is_shared:
        _STREAMS[1].put(line)
    else:
        REQUEST_LOGGER.info(line.decode())


def configure_logging() -> None:
    """Any further call does nothing. A program that has set up the root logger keeps its own."""
    if REQUEST_LOGGER.handlers:
        return
    REQUEST_LOGGER.addHandler(_REQUEST_HANDLER)
    REQUEST_LOGGER.propagate = False
    handler = NonBlockingHandler(2)
    handler.addFilter(RateLimit())
    logging.basicConfig(format="sluicegate: %(message)s", handlers=[handler])
    for name in ("app", "workers"):
        logging.getLogger(name).setLevel(logging.INFO)
    KAFKA_LOGGER.setLevel(logging.DEBUG)


def flush_logs() -> None:
    for stream in _STREAMS.values():
        stream.outbox.flush()
