"""The supervisor's end: adds up what the web workers count, and writes it to Kafka.

The pipe's thread only fills an inbox. The recorder's own thread does the rest, with Kafka clients
that it opens at its first write.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from itertools import islice

from msgspec import Raw, msgpack

from workers.messages import PoolConfig
from workers.telemetry.activity.format import (
    ALIVE_S,
    DAY_MS,
    HEARTBEAT_S,
    Increment,
    alive_record,
    first_kept_day,
    read_totals,
)
from workers.telemetry.activity.totals import Totals
from workers.telemetry.pipe import PipeReader
from workers.topics.admin import Admin
from workers.topics.follower import TopicCursor
from workers.topics.reader import KafkaRecord, TopicReader
from workers.topics.shared import (
    ACTIVITY,
    ERASURES,
    QUARANTINE,
    ROSTER,
    SharedTopicError,
    TopicWriter,
)

logger = logging.getLogger(__name__)

WRITE_EVERY_S = 4.0

_LAST_WRITE_S = 5.0
_MAX_INBOX_BYTES = 32 * 1024 * 1024
_TAKE_BYTES = 256 * 1024
_WRITE_BYTES = 2 * 1024 * 1024
_WRITE_RECORDS = 5000
_EXPIRE_EVERY_S = 6 * 3600
_decode_increments = msgpack.Decoder(list[Increment]).decode


class Recorder:
    def __init__(self, config: PoolConfig, pipe: PipeReader) -> None:
        #: Assign new settings to have the next write use them.
        self.config = config
        self._pipe = pipe
        self._inbox: deque[Raw] = deque()
        self._inbox_bytes = 0
        self._inbox_lock = threading.Lock()
        self._totals = Totals()
        self._kafka: _Clients | None = None
        self._is_failing = self._is_denied = self._has_dropped = False
        self._heartbeat_at = self._expire_at = time.monotonic() + HEARTBEAT_S
        self._alive_at = time.monotonic()
        self._stopping = threading.Event()
        pipe.handlers["activity"] = self._receive
        self._writer = threading.Thread(target=self._run, name="activity", daemon=True)
        self._writer.start()

    def close(self) -> None:
        """Write what is left. This waits a few seconds at most."""
        self._pipe.drain()
        self._stopping.set()
        self._writer.join(0 if self._is_denied else _LAST_WRITE_S)

    def _receive(self, pid: int, increments: Raw) -> None:
        with self._inbox_lock:
            if self._inbox_bytes < _MAX_INBOX_BYTES:
                self._inbox.append(increments)
                self._inbox_bytes += len(increments)
            else:
                self._has_dropped = True

    def _take_increments(self) -> list[Increment]:
        """Take several datagrams at once, since adding them together decodes each total once."""
        increments: list[Increment] = []
        with self._inbox_lock:
            left_bytes = self._inbox_bytes - _TAKE_BYTES
            while self._inbox and self._inbox_bytes > left_bytes:
                self._inbox_bytes -= len(self._inbox[0])
                increments += _decode_increments(self._inbox.popleft())
        return increments

    def _run(self) -> None:
        is_last, due_at = False, time.monotonic() + WRITE_EVERY_S
        while not is_last:
            is_last = self._stopping.wait(max(0.0, due_at - time.monotonic()))
            due_at = time.monotonic() + WRITE_EVERY_S
            # Erasure depends on the heartbeat, so that goes on even if no count can be written.
            for step in (self._record, self._maintain):
                try:
                    step()
                except SharedTopicError as error:
                    self._report(error)
                except Exception:
                    logger.exception("Activity cannot be recorded")

    def _record(self) -> None:
        while self._inbox or self._totals.has_unwritten:
            # The totals come first, since they take less memory than the inbox while Kafka is away.
            while self._inbox and not self._totals.is_full:
                self._totals.add(self._take_increments())
            was_full = self._totals.is_full
            kafka = self._clients()
            kafka.ensure_topics()
            self._totals.forget({record.key for record in kafka.erasures.new_records()})
            self._write_totals(kafka.writer)
            if not was_full:
                break
        # Tell the console that this gateway reaches Kafka, and so that no activity is missing. A
        # failure to write the totals above has raised, so it is not said while any are unwritten.
        is_due = time.monotonic() >= self._alive_at and not self._stopping.is_set()
        if is_due and self.config.records_activity:
            kafka = self._clients()
            kafka.ensure_topics()
            kafka.writer.write([alive_record(self.config.is_rehearsal, time.time_ns() // 10**6)])
            self._alive_at, self._is_failing = time.monotonic() + ALIVE_S, False

    def _write_totals(self, writer: TopicWriter) -> None:
        unwritten = self._totals.unwritten()
        while True:
            page, size_bytes = {}, 0
            for activity_key, key, value in islice(unwritten, _WRITE_RECORDS):
                page[activity_key] = key, value
                if (size_bytes := size_bytes + len(value)) >= _WRITE_BYTES:
                    break
            if not page:
                break
            try:
                writer.write(page.values())
            except SharedTopicError as error:
                # A record that is too large would fail at every attempt, and keep everybody else's
                # activity from being written, so it is given up.
                if not error.is_too_large:
                    raise
                logger.warning("One user's totals for a day are not recorded. %s", error)
            self._totals.mark_written(page)
        if self._has_dropped:
            logger.warning("Some activity was not counted, for lack of memory to keep it in")
        elif self._is_failing:
            logger.info("Activity is being recorded again")
        self._is_failing = self._is_denied = self._has_dropped = False

    def _maintain(self) -> None:
        now, now_ms = time.monotonic(), time.time_ns() // 1_000_000
        self._totals.forget_days_before(now_ms // DAY_MS)
        if now < self._heartbeat_at:
            return
        self._heartbeat_at = now + HEARTBEAT_S
        for topic in (ACTIVITY, QUARANTINE, ROSTER):
            try:
                self._maintain_topic(topic.name(self.config), now_ms)
            except SharedTopicError as error:
                # Kafka's refusal of one topic is no reason to skip the others.
                if not error.is_from_broker:
                    raise

    def _maintain_topic(self, topic: str, now_ms: int) -> None:
        """Write a heartbeat to each partition, and remove expired activity when that is due."""
        with (
            closing(TopicReader(self.config, topic)) as reader,
            closing(TopicWriter(self.config, topic)) as writer,
        ):
            writer.write((b"heartbeat", None, number) for number in reader.refresh())
            is_activity = topic == ACTIVITY.name(self.config)
            if is_activity and reader.offsets and time.monotonic() >= self._expire_at:
                writer.write((key, None) for key in expired_keys(reader.read(0), now_ms))
                self._expire_at = time.monotonic() + _EXPIRE_EVERY_S

    def _clients(self) -> "_Clients":
        if self._kafka is None or self._kafka.config is not self.config:
            if self._kafka:
                self._kafka.erasures.close()
            self._kafka = _Clients(self.config)
        return self._kafka

    def _report(self, error: SharedTopicError) -> None:
        had_topics = bool(self._kafka and self._kafka.has_topics)
        if self._kafka:
            self._kafka.has_topics = False
        # A producer has said at the start which of the shared topics cannot be created or read.
        if error.denied and had_topics and not self._is_denied:
            logger.warning("Activity is not recorded. %s", error.with_advice)
        elif not (error.denied or self._is_failing):
            logger.warning("Activity is kept in memory until Kafka takes it. %s", error)
        self._is_failing, self._is_denied = True, error.denied


class _Clients:
    def __init__(self, config: PoolConfig) -> None:
        self.config = config
        self.has_topics = False
        self.erasures = TopicCursor(config, ERASURES.name(config))
        self.writer = TopicWriter(config, ACTIVITY.name(config))

    def ensure_topics(self) -> None:
        """Raises SharedTopicError."""
        if not self.has_topics:
            admin = Admin(self.config)
            admin.ensure_topic(ERASURES)
            admin.ensure_topic(ACTIVITY)
            self.has_topics = True


def expired_keys(records: Iterable[KafkaRecord], now_ms: int) -> set[bytes]:
    """Read the topic's start, up to the first record that is too recent to have expired.

    Retention alone would keep old records for as long as compaction joins them with newer ones.
    """
    first_day, keys = first_kept_day(now_ms), set()
    for record in records:
        if record.key and record.value and (totals := read_totals(record.value)):
            if totals.activity_key.day > first_day + 1:
                break
            if totals.activity_key.day < first_day:
                keys.add(record.key)
    return keys
