"""Removes one user from the activity topic, from the gateways' memory and from every console."""

import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass

import msgspec

from workers.messages import PoolConfig
from workers.telemetry.activity.format import (
    HEARTBEAT_S,
    NONE,
    decode_table,
    read_totals,
    stored_id,
)
from workers.telemetry.activity.recorder import WRITE_EVERY_S, write_tombstones
from workers.telemetry.pipe import GATHER_S
from workers.topics.admin import Admin
from workers.topics.follower import TopicCursor
from workers.topics.reader import KafkaRecord
from workers.topics.shared import ACTIVITY, ERASURES, SharedTopicError, TopicWriter

#: By then, every gateway has written what it had counted.
_SETTLE_S = GATHER_S + WRITE_EVERY_S + 2
#: For Kafka's cleaner to come round and finish, and for the old files to be deleted.
_CLEANING_S = 3600
_YEAR_S = 365 * 86400


@dataclass(frozen=True, slots=True)
class Erased:
    #: One for each project, source, topic and day.
    rows: int
    #: When the bytes will have left Kafka's disks, provided that a gateway runs until then. None
    #: if the topic's settings promise no such time, or cannot be seen.
    gone_by_epoch_s: float | None
    #: Records that another version wrote. They could be anyone's, and are left as they are.
    unreadable: int


def erase_activity(
    config: PoolConfig, user: str, issuer: str | None = None, *, dry_run: bool = False
) -> Erased:
    """Erase RADAR's user, or with `issuer` that provider's. Raises SharedTopicError.

    It takes some seconds, since it waits for what the gateways have counted but not yet written.
    """
    found = _UserActivity(stored_id(issuer), stored_id(user))
    with closing(TopicCursor(config, ACTIVITY.name)) as cursor:
        found.read(cursor.new_records())
        rows = found.rows()
        if not dry_run:
            _remove(config, list(found.rows_by_key))
            time.sleep(_SETTLE_S)
            found.read(cursor.new_records())
            rows |= found.rows()
            _remove(config, list(found.rows_by_key))
    gone_by = _gone_by(config) if cursor.has_seen_records else time.time()
    return Erased(len(rows), gone_by, found.unreadable)


class _UserActivity:
    """The records of the activity topic that belong to one user and have no tombstone yet."""

    def __init__(self, issuer: str, user: str) -> None:
        self._name = issuer, user
        self.rows_by_key: dict[bytes, set[tuple[object, ...]]] = {}
        self.unreadable = 0

    def rows(self) -> set[tuple[object, ...]]:
        return {row for rows in self.rows_by_key.values() for row in rows}

    def read(self, records: Iterable[KafkaRecord]) -> None:
        for _, _, key, value in records:
            if key is None:
                continue
            if value is None:
                self.rows_by_key.pop(key, None)
            elif (totals := read_totals(value)) is None:
                self.unreadable += 1
            elif ((whose := totals.activity_key).issuer, whose.user) == self._name:
                if whose.user == NONE:
                    continue
                try:
                    table = decode_table(totals.table)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    table = {}
                self.rows_by_key[key] = {(whose, s, t) for s in table for t in table[s]}


def _remove(config: PoolConfig, keys: list[bytes]) -> None:
    if not keys:
        return
    # The gateways are told first, so that none writes a record again after its tombstone.
    Admin(config).ensure_topic(ERASURES)
    for topic in (ERASURES, ACTIVITY):
        write_tombstones(TopicWriter(config, topic.name), keys)


def _gone_by(config: PoolConfig) -> float | None:
    """A heartbeat closes the tombstones' segment, and Kafka then compacts it within its lag."""
    settings = {}
    with suppress(SharedTopicError):
        settings = Admin(config).settings(ACTIVITY.name)
    if "compact" not in settings.get("cleanup.policy", ""):
        return None
    lag_s = int(settings["max.compaction.lag.ms"]) / 1000
    if lag_s > _YEAR_S:
        return None
    segment_s = min(lag_s, int(settings["segment.ms"]) / 1000)
    return time.time() + segment_s + HEARTBEAT_S + lag_s + _CLEANING_S
