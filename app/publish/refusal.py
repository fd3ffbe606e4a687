"""A failure as a value, which unlike an exception holds on to no request body."""

import logging
import traceback
from collections.abc import Sequence

from msgspec import Struct

from app.codec.errors import Fault, InvalidRecord
from app.errors import CheckFailed
from workers.messages import Cause, PoolError

log = logging.getLogger(__name__)

_POOL_CHECKS = {
    Cause.KEY_REUSED: "idempotency_key_reused",
    Cause.FAILED: "kafka_failed",
    Cause.REFUSED: "kafka_refused",
    Cause.OVERLOADED: "overloaded",
    Cause.UNAVAILABLE: "kafka_unavailable",
    Cause.INTERRUPTED: "kafka_interrupted",
    Cause.TIMEOUT: "kafka_timeout",
}
_OUTAGES = {
    "blocks_unavailable",
    "client_gone",
    "internal_error",
    "keys_unavailable",
    "overloaded",
    "registry_unavailable",
    "rehearsal",
    "request_timeout",
    "unavailable",
}


class Refusal(Struct, frozen=True):
    """The first five members mean what they do in `CheckFailed`."""

    check: str
    message: str
    path: str | None = None
    detail: str | None = None
    retry_after_s: float | None = None
    faults: Sequence[Fault] = ()

    @property
    def is_outage(self) -> bool:
        """Whether the gateway or a service behind it is at fault, and not the request."""
        return self.check in _OUTAGES or self.check.startswith("kafka_")

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        if isinstance(error, CheckFailed):
            faults = error.faults if isinstance(error, InvalidRecord) else ()
            return cls(
                error.check, str(error), error.path, error.detail, error.retry_after_s, faults
            )
        if isinstance(error, PoolError):
            failure = error.failure
            return cls(_POOL_CHECKS[failure.cause], failure.message, detail=failure.detail or None)
        if isinstance(error, MemoryError):
            return cls("overloaded", "The gateway is short of memory")
        log_unexpected(error)
        return cls("internal_error", "The gateway failed unexpectedly")


def log_unexpected(error: Exception) -> None:
    """Log the stack without the error's own text, which could quote a record."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s\n%s", type(error).__name__, frames)
