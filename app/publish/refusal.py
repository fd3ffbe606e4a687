"""A failure as a value, which unlike an exception holds on to no request body."""

import logging
import traceback
from collections.abc import Sequence

from msgspec import Struct

from app.codec.errors import Fault, InvalidRecord
from app.errors import CheckFailed, Reason
from workers.messages import PoolError

log = logging.getLogger(__name__)


class Refusal(Struct, frozen=True):
    """The first five members mean what they do in `CheckFailed`."""

    check: Reason
    message: str
    path: str | None = None
    detail: str | None = None
    retry_after_s: float | None = None
    faults: Sequence[Fault] = ()

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        if isinstance(error, CheckFailed):
            faults = error.faults if isinstance(error, InvalidRecord) else ()
            return cls(
                error.check, str(error), error.path, error.detail, error.retry_after_s, faults
            )
        if isinstance(error, PoolError):
            failure = error.failure
            return cls(Reason(failure.cause), failure.message, detail=failure.detail or None)
        if isinstance(error, MemoryError):
            return cls(Reason.OVERLOADED, "The gateway is short of memory")
        log_unexpected(error)
        return cls(Reason.INTERNAL_ERROR, "The gateway failed unexpectedly")


def log_unexpected(error: Exception) -> None:
    """Log the stack without the error's own text, which could quote a record."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s\n%s", type(error).__name__, frames)
