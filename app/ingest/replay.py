"""Sends quarantined records on to their topics.

An entry is marked only after Kafka has acknowledged its record. So an interrupted replay may
repeat the records of one round, but loses none.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Raw

from app.codec.binary.wire import frame
from app.codec.errors import InvalidRecord, MalformedJson, TooLarge
from app.codec.notes import Notes
from app.ingest.backlog import Held
from app.ingest.catalog import Catalog, checker, own_encoder
from app.ingest.json_batch import encode_value
from app.ingest.parcel import measure
from app.publish.errors import UnknownPartition, UnknownSchema, UnknownTopic, UnusableSchema
from app.publish.topics import Topics
from app.quarantine.format import Quarantined, marker_value
from workers.client import PoolClient
from workers.messages import PoolError, Produce, Run

_ROUND_RECORDS = 500
_ROUND_BYTES = 1024 * 1024
_MOST_NAMED_PATHS = 10
#: What is wrong with one entry. Anything else is an outage, and ends the replay.
_ENTRY_FAULTS = (
    InvalidRecord,
    MalformedJson,
    TooLarge,
    UnknownPartition,
    UnknownSchema,
    UnknownTopic,
    UnusableSchema,
)


class Interrupted(Exception):
    """Kafka failed during a round. The message says what the next replay will repeat."""


@dataclass(frozen=True, slots=True)
class Outcome:
    held: Held
    #: None if the entry stays in quarantine.
    run: Run | None
    why_left: str | None = None
    notes: Notes = field(default_factory=Notes)


class Replay:
    def __init__(
        self, catalog: Catalog, pool: PoolClient, quarantine: str, *, drop_ignored: bool
    ) -> None:
        self._catalog = catalog
        self._pool = pool
        self._quarantine = quarantine
        self._topics = Topics(lambda: pool, quarantine)
        self._drop_ignored = drop_ignored

    def rehearse(self, backlog: Iterable[Held]) -> Iterator[Outcome]:
        """Every check of `send`, with nothing written."""
        return map(self._judge, backlog)

    def send(self, backlog: Iterable[Held]) -> Iterator[Outcome]:
        """Yield each entry's outcome, in order, once Kafka has its record and its marker."""
        round_: list[Outcome] = []
        size_bytes = 0
        for outcome in self.rehearse(backlog):
            round_.append(outcome)
            size_bytes += len(outcome.held.stored.value or b"")
            size_bytes += len(outcome.run.values[0]) if outcome.run else 0
            if len(round_) >= _ROUND_RECORDS or size_bytes >= _ROUND_BYTES:
                self._deliver(round_)
                yield from round_
                round_, size_bytes = [], 0
        self._deliver(round_)
        yield from round_

    def _judge(self, held: Held) -> Outcome:
        if held.defect or held.entry is None:
            return Outcome(held, None, held.defect)
        entry, notes = held.entry, Notes(most_faults=_MOST_NAMED_PATHS)
        try:
            self._topics.partitions(entry.topic)
            place = self._topics.place(entry.topic, entry.partition)
            run = Run(entry.topic, held.stored.key, [self._value(entry, notes)], place)
            measure(run, self._topics.rules(entry.topic).limit_bytes, None)
        except _ENTRY_FAULTS as fault:
            return Outcome(held, None, str(fault))
        if notes.ignored and not self._drop_ignored:
            # The sender has deleted its copy, so this is the only one.
            lost = ", ".join(notes.ignored_paths)
            return Outcome(held, None, f"The latest schema has no place for {lost}", notes)
        return Outcome(held, run, notes=notes)

    def _value(self, entry: Quarantined, notes: Notes) -> bytes:
        latest = self._catalog.version(f"{entry.topic}-value")
        if entry.json is None:
            value = checker(latest.schema).decoded_part(entry.binary or b"", "value", notes)
            return frame(latest.id) + value
        return encode_value(own_encoder(latest), Raw(entry.json.strip().encode()), "value", notes)

    def _deliver(self, round_: list[Outcome]) -> None:
        runs, offsets = [], defaultdict(list)
        for outcome in round_:
            if outcome.run:
                runs.append(outcome.run)
                offsets[outcome.held.stored.partition].append(outcome.held.stored.offset)
        if not runs:
            return
        self._produce(runs, f"Up to {len(runs)} records may have been stored")
        markers = [Run(self._quarantine, None, [marker_value(o)], p) for p, o in offsets.items()]
        self._produce(markers, f"{len(runs)} records were stored but not marked as replayed")

    def _produce(self, runs: list[Run], if_failed: str) -> None:
        size_bytes = sum(len(run.key or b"") + len(run.values[0]) for run in runs)
        try:
            topics = {run.topic for run in runs}
            limit_bytes = min(self._topics.rules(topic).limit_bytes for topic in topics)
            self._pool.produce(Produce(runs, len(runs), size_bytes, limit_bytes), math.inf)
        except PoolError as error:
            cause = error.failure.detail or error.failure.cause
            consequence = f"{if_failed}; the next replay sends them again"
            raise Interrupted(f"Kafka failed ({cause}). {consequence}.") from None
