"""Finds out whether the recorded activity knows an id."""

from contextlib import suppress

import msgspec

from workers.messages import PoolConfig
from workers.telemetry.activity.format import (
    KEPT_DAYS,
    DailyTotals,
    Table,
    decode_table,
    read_totals,
    stored_id,
)
from workers.topics.follower import all_records
from workers.topics.shared import ACTIVITY

SEEN_IN = f"as far as the recorded activity of {KEPT_DAYS} days shows"


def is_recorded(config: PoolConfig, kind: str, id_: str) -> bool:
    """`kind` is "user", "source" or "project". Raises SharedTopicError."""
    wanted = stored_id(id_)
    for _, _, _, value in all_records(config, ACTIVITY):
        # Looking for the id's bytes first saves decoding nearly every record.
        if value and wanted.encode() in value and (totals := read_totals(value)):
            ids = table_of(totals) if kind == "source" else [getattr(totals.activity_key, kind)]
            if wanted in ids:
                return True
    return False


def table_of(totals: DailyTotals) -> Table:
    """A table that cannot be read counts as empty."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return decode_table(totals.table)
    return {}
