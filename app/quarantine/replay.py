"""Sends quarantined records on to their topics, as one more source of the pipeline.

An entry is marked only after Kafka has acknowledged its record. So an interrupted replay may
repeat the records of one round, but loses none.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from msgspec import Raw

from app.auth.sender import OPERATOR
from app.codec.schema.mapping import extends
from app.codec.stats import NO_STATS, ConversionStats
from app.overload.deadline import Deadline
from app.publish.model import Batch, Form, Group, Submission
from app.publish.pipeline import Pipeline, Prepared
from app.quarantine.backlog import QuarantineEntry
from app.quarantine.corrections import BadCorrection, Correction
from app.quarantine.format import Quarantined
from app.quarantine.store import QuarantineWriter, rounds
from app.registry.catalog import LATEST
from workers.messages import PoolError

_MAX_FAULTS = 100


class Interrupted(Exception):
    """An outage has ended the replay. The message says what the next one will repeat."""


@dataclass(frozen=True, slots=True)
class ReplayResult:
    held: QuarantineEntry
    #: None unless the entry stays in quarantine.
    why_left: str | None = None
    stats: ConversionStats = NO_STATS
    prepared: Prepared | None = None


def decode_entry(entry: Quarantined, key: bytes | None, schema: int | str | None) -> Batch:
    is_binary = entry.json is None
    return Batch(
        key_schema=None,
        value_schema=LATEST if schema is None else schema,
        groups=[Group(key, 1, entry.partition, entry.headers)],
        values=[entry.binary if entry.json is None else Raw(entry.json.strip().encode())],
        form=Form.BINARY if is_binary else Form.JSON,
        key_path="key",
        value_path="value",
    )


class Replay:
    def __init__(
        self,
        pipeline: Pipeline,
        writer: QuarantineWriter,
        corrections: Mapping[str, Correction],
        *,
        drop_ignored: bool,
    ) -> None:
        self._pipeline = pipeline
        self._writer = writer
        self._corrections = corrections
        self._drop_ignored = drop_ignored
        self._began_at = time.monotonic()

    def rehearse(self, backlog: Iterable[QuarantineEntry]) -> Iterator[ReplayResult]:
        """Run every check of `send`, and write nothing."""
        return map(self._judge, backlog)

    def send(self, backlog: Iterable[QuarantineEntry]) -> Iterator[ReplayResult]:
        """Yield each entry's result, in order, once Kafka has its record and its marker."""
        for results in rounds(self.rehearse(backlog), _size_bytes):
            self._deliver(results)
            yield from results

    def _judge(self, held: QuarantineEntry) -> ReplayResult:
        entry = held.entry
        if held.defect or entry is None:
            return ReplayResult(held, held.defect)
        if self._corrections:
            try:
                entry = self._corrections[held.id].applied_to(held, entry)
            except BadCorrection as error:
                return ReplayResult(held, str(error))
        prepared = self._prepare(held, entry, entry.sent_schema)
        refusal = prepared.outcome.refusal
        if refusal.faults if refusal else prepared.outcome.stats.ignored:
            faults = refusal.faults if refusal else ()
            for schema_id in self._extensions(entry, [fault.path for fault in faults]):
                if not (later := self._prepare(held, entry, schema_id)).outcome.refusal:
                    prepared, refusal = later, None
                    break
        if refusal:
            return ReplayResult(held, refusal.message)
        return ReplayResult(held, None, prepared.outcome.stats, prepared)

    def _extensions(self, entry: Quarantined, faulty_paths: list[str]) -> Iterator[int]:
        """Yield the versions that may give a meaning to what the sent schema had none for.

        They keep the meaning of everything else. The newest comes first.
        """
        catalog, subject = self._pipeline.catalog, f"{entry.topic}-value"
        if entry.sent_schema is None or not catalog.has_subject(subject):
            return
        sent, binary = catalog.schema(entry.sent_schema), entry.json is None
        for version in catalog.versions(subject):
            if version.id == entry.sent_schema:
                return
            if extends(sent, version.schema, binary=binary, faulty_paths=faulty_paths):
                yield version.id

    def _prepare(
        self, held: QuarantineEntry, entry: Quarantined, schema: int | str | None
    ) -> Prepared:
        # A block of the record's client, or of tokens issued before a time, holds here too.
        token = entry.token
        submission = Submission(
            entry.topic,
            replace(OPERATOR, client_id=token.client_id, issued_at_epoch_s=token.issued_at_epoch_s),
            entry.request_id,
            received_at=self._began_at,
            max_faults=_MAX_FAULTS,
            drop_unknown=self._drop_ignored,
        )
        source = partial(decode_entry, entry, held.stored.key, schema)
        prepared = self._pipeline.prepare(submission, source)
        if (refusal := prepared.outcome.refusal) and refusal.check.is_outage:
            raise Interrupted(refusal.message)
        return prepared

    def _deliver(self, results: list[ReplayResult]) -> None:
        ready = [(result.held, result.prepared) for result in results if result.prepared]
        outcomes = self._pipeline.deliver_each([prepared for _, prepared in ready], Deadline())
        stored = [held for (held, _), o in zip(ready, outcomes, strict=True) if not o.refusal]
        try:
            self._writer.mark(held.stored for held in stored)
        except PoolError as error:
            unmarked = f"{len(stored)} records were stored but not marked as replayed"
            raise _interrupted(error.failure.detail or error.failure.cause, unmarked) from None
        for refusal in (outcome.refusal for outcome in outcomes if outcome.refusal):
            doubt = f"Up to {len(ready) - len(stored)} records may have been stored"
            raise _interrupted(refusal.detail or refusal.check, doubt)


def _size_bytes(result: ReplayResult) -> int:
    batch = result.prepared and result.prepared.batch
    return len(result.held.stored.value or b"") + (sum(batch.sizes_bytes) if batch else 0)


def _interrupted(cause: str, consequence: str) -> Interrupted:
    return Interrupted(f"Kafka failed ({cause}). {consequence}; the next replay sends them again.")
