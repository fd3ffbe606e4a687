"""When Kafka will have taken a record of a shared topic off its disks, after its tombstone."""

from workers.messages import NO_LIMIT
from workers.telemetry.activity.format import HEARTBEAT_S

#: For Kafka's cleaner to come round and finish, and for the old files to be deleted.
_CLEANING_S = 3600
#: Kafka's default lag is millions of years, which promises nothing.
_MAX_LAG_S = 365 * 86400
COMPACTION_ADVICE = "Give it cleanup.policy=compact and max.compaction.lag.ms=21600000."


def seconds_until_gone(settings: dict[str, str]) -> float | None:
    """Return None if a topic with these settings may keep the record for ever.

    Kafka compacts only segments that a later record has closed. A gateway's heartbeat is such a
    record, so the time holds while one runs.
    """
    if "compact" not in settings.get("cleanup.policy", ""):
        return None
    # A hosted cluster may not have these settings at all.
    lag_s = int(settings.get("max.compaction.lag.ms", NO_LIMIT)) / 1000
    segment_s = min(lag_s, int(settings.get("segment.ms", NO_LIMIT)) / 1000)
    return segment_s + HEARTBEAT_S + lag_s + _CLEANING_S if lag_s <= _MAX_LAG_S else None
