"""The quarantine topic as the operator's commands use it: read, mark as done, and purge.

Kafka can delete only the start of a partition. So a purge copies the entries that are still
waiting to the end, and deletes the start once Kafka has acknowledged the copies. If it is
interrupted, it may leave one round of entries twice, but it loses none.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from itertools import takewhile
from typing import TypeVar

from app.config import ConfigError, Settings
from app.overload.deadline import MAX_WAIT_S
from app.pool import command_config
from app.publish.kafka import Kafka
from app.quarantine.backlog import Backlog, QuarantineEntry, marked, unmarked
from app.quarantine.format import marker_value
from app.registry.catalog import Catalog
from workers.messages import Produce, Run, Span
from workers.topics.reader import KafkaRecord, TopicReader, existing_topic
from workers.topics.trimming import Trimmer

T = TypeVar("T")

_ROUND_RECORDS = 500
_ROUND_BYTES = 1024 * 1024


class Purged(Enum):
    NOTHING = auto()
    #: The records are deleted, and Kafka's next retention check removes their files.
    FILES = auto()
    #: The records are deleted, but may share a file with later ones.
    RECORDS_ONLY = auto()
    #: The embedded broker cannot delete records.
    UNSUPPORTED = auto()


def quarantine_topic(settings: Settings) -> str:
    if settings.quarantine.topic is None:
        raise ConfigError("quarantine.topic is not set, so nothing is quarantined")
    return settings.quarantine.topic


def read_backlog(settings: Settings) -> Iterator[QuarantineEntry]:
    """Raises SharedTopicError or RegistryUnavailable."""
    with _open_reader(settings) as reader:
        yield from Backlog(reader, Catalog(settings.registry), settings)


def rounds(items: Iterable[T], size_bytes: Callable[[T], int]) -> Iterator[list[T]]:
    """Group the items, so that memory and the repeats after an interruption are bounded."""
    group: list[T] = []
    total = 0
    for item in items:
        group.append(item)
        total += size_bytes(item)
        if len(group) >= _ROUND_RECORDS or total >= _ROUND_BYTES:
            yield group
            group, total = [], 0
    if group:
        yield group


class QuarantineWriter:
    """Every method raises PoolError."""

    def __init__(self, settings: Settings, kafka: Kafka) -> None:
        self._settings = settings
        self._topic = quarantine_topic(settings)
        self._kafka = kafka

    def mark(self, records: Iterable[KafkaRecord]) -> None:
        """Record that these entries are done with, so that no command reads them again."""
        for group in rounds(records, lambda _: 0):
            offsets = defaultdict(list)
            for record in group:
                offsets[record.partition].append(record.offset)
            self._write([(None, marker_value(own), at) for at, own in offsets.items()])

    def purge(self, *, everywhere: bool = False) -> Purged:
        """Delete the marked entries. Also raises SharedTopicError and TrimError.

        `everywhere` also rewrites partitions whose earlier purge may have left bytes on disk.
        """
        with _open_reader(self._settings) as reader:
            starts = {
                number: offsets.start
                for number, offsets in reader.offsets.items()
                if (offsets.stop if everywhere else any(marked(reader, number)))
            }
        if not starts:
            return Purged.NOTHING
        trimmer = Trimmer(command_config(self._settings), self._topic)
        if not trimmer.is_possible:
            return Purged.UNSUPPORTED
        # This deletes nothing, but fails before any copy is made if the right is missing.
        trimmer.delete_before(starts)
        with trimmer.new_segments() as are_new:
            spans = self._write([(None, marker_value([]), number) for number in starts])
        cuts = {number: offset for number, offset, _ in spans if offset >= 0}
        with _open_reader(self._settings) as reader:
            for number, cut in cuts.items():
                self._copy_to_end(unmarked(reader, number), before=cut)
        trimmer.delete_before(cuts)
        return Purged.FILES if are_new and len(cuts) == len(starts) else Purged.RECORDS_ONLY

    def _copy_to_end(self, records: Iterator[KafkaRecord], before: int) -> None:
        older = takewhile(lambda record: record.offset < before, records)
        for group in rounds(older, lambda record: len(record.value or b"")):
            self._write([(record.key, record.value, record.partition) for record in group])
            self.mark(group)

    def _write(self, records: Sequence[tuple[bytes | None, bytes | None, int]]) -> list[Span]:
        runs = [Run(self._topic, key, [value], partition) for key, value, partition in records]
        size_bytes = sum(len(key or b"") + len(value or b"") for key, value, _ in records)
        limit_bytes = self._kafka.limits(self._topic).limit_bytes
        return self._kafka.produce(
            Produce(runs, len(runs), size_bytes, limit_bytes), MAX_WAIT_S
        ).spans


def _open_reader(settings: Settings) -> AbstractContextManager[TopicReader]:
    return existing_topic(command_config(settings), quarantine_topic(settings))
