"""A `quotas` section, as it appears at the top of the file and inside a rule."""

import math
from dataclasses import dataclass

from app.config.document import Section
from app.config.values import Value

_MAX_PER_MINUTE = 2**53


@dataclass(frozen=True, slots=True)
class Quota:
    """None means that the section does not set the limit. `math.inf` means that there is none."""

    records_per_minute: float | None = None
    bytes_per_minute: float | None = None


DEFAULT_QUOTA = Quota(records_per_minute=2_000_000, bytes_per_minute=2 * 1024**3)


def read_quota(section: Section) -> Quota | None:
    """Return None if the section sets neither limit."""
    quota = Quota(
        records_per_minute=section.get("recordsPerMinute", read_limit, None),
        bytes_per_minute=section.get("bytesPerMinute", read_limit, None),
    )
    section.close()
    return None if quota == Quota() else quota


def read_limit(value: Value) -> float:
    return math.inf if value.word().lower() == "unlimited" else value.integer(1, _MAX_PER_MINUTE)
