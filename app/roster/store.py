"""The last roster, in Kafka. It serves while the portal is down, also after a restart."""

from contextlib import closing, suppress

from msgspec import DecodeError, msgpack

from app.roster.format import VERSION, Roster
from workers.messages import PoolConfig
from workers.topics.admin import Admin
from workers.topics.follower import all_records
from workers.topics.shared import ROSTER, TopicWriter

_KEY = b"roster"


def last_roster(config: PoolConfig) -> Roster | None:
    """Raises SharedTopicError."""
    # The gateways' heartbeats in this topic have another key.
    last = {record.key: record.value for record in all_records(config, ROSTER)}.get(_KEY)
    with suppress(DecodeError, UnicodeDecodeError):
        roster = msgpack.decode(last or b"", type=Roster)
        return roster if roster.version == VERSION else None
    return None


def save_roster(config: PoolConfig, roster: Roster) -> None:
    """Raises SharedTopicError."""
    Admin(config).ensure_topic(ROSTER)
    with closing(TopicWriter(config, ROSTER.name(config))) as writer:
        writer.write([(_KEY, msgpack.encode(roster))])


def remove_from_roster(config: PoolConfig, user: str) -> bool:
    """Return whether the user was in it. Raises SharedTopicError."""
    roster = last_roster(config)
    if roster is None or (rest := roster.without(user.__eq__)) == roster:
        return False
    save_roster(config, rest)
    return True
