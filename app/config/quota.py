"""A `quotas` section, as it appears at the top of the file and inside a rule."""

import math
from typing import Annotated

from app.config.reader import Setting, SettingsStruct
from app.config.values import Value

_MAX_PER_MINUTE = 2**53
#: None means that the section does not set the limit. `math.inf` means that there is none.
Limit = int | float | None


def _limit(value: Value) -> float:
    if value.word().lower() == "unlimited":
        return math.inf
    if value.word()[0].isalpha():
        raise value.error("must be a whole number, or the word unlimited")
    return value.integer(1, _MAX_PER_MINUTE)


class Quota(SettingsStruct, frozen=True):
    records_per_minute: Annotated[
        Limit, Setting("recordsPerMinute", _limit, "QUOTAS_RECORDS_PER_MINUTE")
    ] = None
    bytes_per_minute: Annotated[
        Limit, Setting("bytesPerMinute", _limit, "QUOTAS_BYTES_PER_MINUTE")
    ] = None


DEFAULT_QUOTA = Quota(records_per_minute=2_000_000, bytes_per_minute=2 * 1024**3)
