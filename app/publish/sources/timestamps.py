"""The timestamp that a client gives a record."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal, DecimalException

from app.codec.errors import InvalidEnvelope

EPOCH = datetime.fromtimestamp(0, UTC)
_YEAR_10000_MS = 253_402_300_800_000


def timestamp_ms(sent: float | str | None, *, unit_ms: int) -> int | None:
    """Read an ISO 8601 time, or a number of units since 1970, which may be given as text."""
    if sent is None:
        return None
    milliseconds: int | Decimal
    try:
        if isinstance(sent, str) and ":" in sent:
            milliseconds = (datetime.fromisoformat(sent) - EPOCH) // timedelta(milliseconds=1)
        else:
            milliseconds = Decimal(str(sent)) * unit_ms
        # librdkafka reads 0 as "now".
        if 1 <= milliseconds < _YEAR_10000_MS:
            return int(milliseconds)
    except (ValueError, TypeError, DecimalException):
        pass
    unit = "milliseconds" if unit_ms == 1 else "seconds"
    raise InvalidEnvelope(
        f"timestamp must be an ISO 8601 time with its zone, or {unit} since 1970, and lie after "
        "the start of 1970 and before the year 10000"
    )
