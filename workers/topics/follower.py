"""Keeps a local copy of a shared topic.

Each round asks Kafka where the topic ends, and reads up to there. A round that succeeds therefore
proves that the copy holds everything that was written before the round began. It takes one round
trip, and a second if there is something new.
"""

import logging
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Protocol

from workers.messages import NO_LIMIT, PoolConfig
from workers.topics.reader import KafkaRecord, TopicReader
from workers.topics.shared import SharedTopic, SharedTopicError

logger = logging.getLogger(__name__)

_INTERVAL_S = 0.25
#: Kafka writes each refusal to its own log, so a refused follower asks less often.
_INTERVAL_WHEN_DENIED_S = 1.0
#: After a gap this long, compaction may have dropped a tombstone that the copy has not seen.
_READ_AGAIN_AFTER_S = 3600.0


class Replica(Protocol):
    """The local copy. One thread calls all of these."""

    def apply(self, records: list[KafkaRecord]) -> None:
        """Take the next records of a partition."""

    def reset(self) -> None:
        """Forget everything, because the topic will be read again from its start."""

    def caught_up(self, as_of: float) -> None:
        """All that was written before this `time.monotonic()` reading has been applied."""

    def fell_behind(self, error: SharedTopicError) -> None:
        """A round has failed. Another follows."""


class TopicCursor:
    """Remembers how far a topic has been read. Reading blocks, and raises SharedTopicError."""

    def __init__(self, config: PoolConfig, topic: str, last_records: int = NO_LIMIT) -> None:
        """Reading starts at most `last_records` before the end of each partition."""
        self._config = config
        self._topic = topic
        self._last_records = last_records
        self._reader: TopicReader | None = None
        self._positions: dict[int, int] = {}
        self._last_read: dict[int, KafkaRecord] = {}
        self._is_outdated = False
        self._refreshed_at = time.monotonic()
        #: The offsets of each partition when the last round began.
        self.offsets: dict[int, range] = {}
        #: Whether Kafka has ever shown that the topic has records.
        self.has_seen_records = False

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def new_records(self) -> Iterator[KafkaRecord]:
        """Yield what has been written since the last round. A missing topic has nothing."""
        self._refresh()
        self._rewind_if_outdated()
        return chain.from_iterable(self._unread_pages())

    def catch_up(self, replica: Replica) -> None:
        """Run one round."""
        started_at = time.monotonic()
        self._refresh()
        if self._rewind_if_outdated():
            replica.reset()
        for page in self._unread_pages():
            replica.apply(page)
        replica.caught_up(started_at)

    def reconnect(self, config: PoolConfig) -> None:
        """Go on from the same place with these settings, if they are new."""
        if config is not self._config:
            self.close()
            self._config = config

    def _rewind_if_outdated(self) -> bool:
        if not (self._is_outdated and self.offsets):
            return False
        # librdkafka can hold on to what it knew of a deleted topic, and never read the new one.
        self.close()
        self._positions, self._last_read, self._is_outdated = {}, {}, False
        return True

    def _unread_pages(self) -> Iterator[list[KafkaRecord]]:
        reader = self._reader or self._refresh()
        for number, offsets in self.offsets.items():
            first = max(offsets.start, offsets.stop - self._last_records)
            unread = range(max(first, self._positions.setdefault(number, 0)), offsets.stop)
            self.has_seen_records |= bool(unread)
            try:
                yield from self._pages(reader, number, unread) if unread else ()
            except SharedTopicError as error:
                # The leader has just answered, so the client is stuck and not still connecting.
                if not error.denied:
                    self.close()
                raise
            self._positions[number] = offsets.stop

    def _pages(
        self, reader: TopicReader, number: int, unread: range
    ) -> Iterator[list[KafkaRecord]]:
        """Fetch the last known record too. If it has changed, this is not the same topic."""
        last = self._last_read.get(number)
        start = last.offset if last and last.offset + 1 == unread.start else unread.start
        for page in reader.pages(number, range(start, unread.stop)):
            if page[0].offset < unread.start and page.pop(0) != last:
                self._is_outdated = True
                raise SharedTopicError(self._topic, "read", "it was deleted and created again")
            if page:
                yield page
                self._positions[number], self._last_read[number] = page[-1].offset + 1, page[-1]

    def _refresh(self) -> TopicReader:
        self._reader = self._reader or TopicReader(self._config, self._topic)
        offsets = self.offsets = self._reader.refresh()
        # A topic that is missing, or ends before what has been read, must have been deleted.
        was_deleted = any(
            number not in offsets or offsets[number].stop < position
            for number, position in self._positions.items()
        )
        gap_s, self._refreshed_at = time.monotonic() - self._refreshed_at, time.monotonic()
        self._is_outdated |= was_deleted or gap_s > _READ_AGAIN_AFTER_S
        return self._reader


def all_records(config: PoolConfig, topic: SharedTopic) -> Iterator[KafkaRecord]:
    """Yield what the topic holds now. Raises SharedTopicError."""
    with closing(TopicCursor(config, topic.name(config))) as cursor:
        yield from cursor.new_records()


class Follower:
    """Follows a topic on a thread of its own, until nobody uses the replica.

    While the topic is missing, the replica keeps what it has and counts as caught up. A topic that
    Kafka has always hidden from this account counts as missing, because Kafka gives the same answer
    whether or not it exists.
    """

    def __init__(
        self, config: PoolConfig, topic: str, replica: Replica, last_records: int = NO_LIMIT
    ) -> None:
        self._cursor = TopicCursor(config, topic, last_records)
        self._config = config
        self._replica = weakref.ref(replica)
        threading.Thread(target=self._run, name=f"follow {topic}", daemon=True).start()

    def reconnect(self, config: PoolConfig) -> None:
        """Use these settings from the next round on. The replica keeps what it has."""
        self._config = config

    def _run(self) -> None:
        with closing(self._cursor):
            while pause_s := self._round():
                time.sleep(pause_s)

    def _round(self) -> float | None:
        """Return how long to wait before the next round, or None if there is to be none."""
        if (replica := self._replica()) is None:
            return None
        started_at = time.monotonic()
        try:
            self._cursor.reconnect(self._config)
            self._cursor.catch_up(replica)
        except SharedTopicError as error:
            if error.denied and not self._cursor.has_seen_records:
                replica.caught_up(started_at)
            else:
                replica.fell_behind(error)
            return _INTERVAL_WHEN_DENIED_S if error.denied else _INTERVAL_S
        except Exception:
            logger.exception("A shared topic cannot be followed")
            return _INTERVAL_WHEN_DENIED_S
        return _INTERVAL_S
