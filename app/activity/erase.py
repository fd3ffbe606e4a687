"""Removes one user from the activity topic, from the gateways' memory and from every console."""

from app.activity.search import table_of
from workers.messages import PoolConfig
from workers.telemetry.activity.format import read_totals, stored_id
from workers.telemetry.activity.recorder import WRITE_EVERY_S
from workers.telemetry.pipe import GATHER_S
from workers.topics.admin import Admin
from workers.topics.follower import TopicCursor
from workers.topics.shared import ACTIVITY, ERASURES, TopicWriter

#: By then, every gateway knows of an erasure, and has written what it had counted before. It
#: allows two seconds for the news to reach the web workers, then the time that a count takes from
#: a web worker to Kafka, and one second to spare.
SETTLE_S = 2 + GATHER_S + WRITE_EVERY_S + 1


class UserActivity:
    """The activity of RADAR's user, or of a provider's. Its methods raise SharedTopicError."""

    def __init__(self, config: PoolConfig, user: str, issuer: str | None) -> None:
        self._config = config
        self._name = stored_id(issuer), stored_id(user)
        self._cursor = TopicCursor(config, ACTIVITY.name(config))
        #: The user's records that have no tombstone yet, each with its rows.
        self._rows_by_key: dict[bytes, set[tuple[object, ...]]] = {}
        #: All the rows that have been found: one for each project, source, topic and day.
        self.rows: set[tuple[object, ...]] = set()
        #: The data topics in which gateways have stored records of the user.
        self.data_topics: set[str] = set()
        #: Records that another version wrote. They could be anyone's, and are left as they are.
        self.unreadable = 0

    def close(self) -> None:
        self._cursor.close()

    def read(self) -> None:
        """Read what has been written since the last call."""
        for _, _, key, value in self._cursor.new_records():
            if key is None:
                continue
            if value is None:
                self._rows_by_key.pop(key, None)
            elif (totals := read_totals(value)) is None:
                self.unreadable += 1
            elif ((whose := totals.activity_key).issuer, whose.user) == self._name:
                rows = self._rows_by_key[key] = set()
                for source, topics in table_of(totals).items():
                    rows.update((whose, source, topic) for topic in topics)
                    if not whose.is_rehearsal:
                        stored_in = (name for name, counts in topics.items() if counts.records)
                        self.data_topics.update(name or "(unnamed)" for name in stored_in)
        self.rows.update(*self._rows_by_key.values())

    def remove(self) -> None:
        """Remove the records that `read` has found."""
        if self._rows_by_key:
            Admin(self._config).ensure_topic(ERASURES)
            # The gateways are told first, so that none writes a record again after its tombstone.
            for topic in (ERASURES, ACTIVITY):
                TopicWriter(self._config, topic.name(self._config)).write(
                    (key, None) for key in self._rows_by_key
                )
