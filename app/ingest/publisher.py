"""Checks a whole batch, and only then hands it to the pool."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from app.config import Settings
from app.ingest.batch import Batch, Rejections
from app.ingest.binary_batch import convert_record_set
from app.ingest.catalog import Catalog
from app.ingest.json_batch import JsonConversion
from app.ingest.parcel import pack
from app.ingest.submission import Submission
from app.publish.topics import Topics
from workers.client import PoolClient
from workers.messages import Produce, Retry, Span

_LEAST_BATCH_BYTES = 16 * 1024 * 1024


class Post(NamedTuple):
    #: Decompressed.
    body: bytes
    binary: bool
    #: For the records that name none.
    partition: int | None = None
    idempotency_key: str | None = None


class Summary(msgspec.Struct, array_like=True):
    key_schema_id: int | None
    value_schema_id: int | None
    #: The position of each quarantined record, the path of its first fault, and the reason.
    quarantined: list[tuple[int, str, str]]


class Receipt(NamedTuple):
    summary: Summary
    #: Where the valid records are, followed by where the quarantined ones are.
    spans: list[Span]


class Publisher:
    def __init__(self, settings: Settings, pool: Callable[[], PoolClient]) -> None:
        self._settings = settings
        self.pool = pool
        self.catalog = Catalog(settings.registry)
        self.topics = Topics(pool, settings.quarantine_topic)
        # A RecordSet holds its key once, but Kafka gets it with every record.
        self._most_bytes = max(_LEAST_BATCH_BYTES, 2 * settings.server.max_request_bytes)

    def validate(self, submission: Submission, post: Post) -> Summary:
        """Every check of `publish`, with nothing quarantined and nothing written."""
        return self._prepare(submission, post, quarantine=None)[0]

    def publish(self, submission: Submission, post: Post) -> Receipt:
        """Return once Kafka has every record. Only PoolError can mean that some were written."""
        summary, message = self._prepare(submission, post, self._settings.quarantine_topic)
        if not message:
            return Receipt(summary, [])
        message.retry = self._retry(submission, post, summary)
        submission.itemized = not post.binary and not summary.quarantined
        submission.check_time()
        delivered = self.pool().produce(message, submission.deadline)
        if delivered.first_memo is None:
            submission.quarantined = len(summary.quarantined)
        else:
            submission.repeated = True
            summary = msgspec.msgpack.decode(delivered.first_memo, type=Summary)
        return Receipt(summary, delivered.spans)

    def _prepare(
        self, submission: Submission, post: Post, quarantine: str | None
    ) -> tuple[Summary, Produce | None]:
        rejections = Rejections(submission, unlimited=quarantine is not None)
        batch = self._convert(submission, post, rejections)
        rejections.raise_if_refused()
        batch.rejected = rejections.records
        held = [(r.position, r.faults[0].path, str(r.faults[0])) for r in batch.rejected]
        summary = Summary(batch.key_schema_id, batch.value_schema_id, held)
        if not batch.runs:
            return summary, None
        return summary, pack(submission, batch, self.topics, quarantine, self._most_bytes)

    def _convert(self, submission: Submission, post: Post, rejections: Rejections) -> Batch:
        most_records = self._settings.server.max_records
        # Checked before the body, even if no record will use it.
        place = self.topics.place(submission.topic, post.partition)
        if post.binary:
            return convert_record_set(
                submission, self.catalog, rejections, post.body, place, most_records
            )
        conversion = JsonConversion(submission, self.catalog, self.topics, rejections)
        return conversion.convert(post.body, post.partition, most_records)

    def _retry(self, submission: Submission, post: Post, summary: Summary) -> Retry | None:
        if post.idempotency_key is None and not self._settings.retries.key_from_body:
            return None
        author = submission.author
        # The default project is part of what is stored, so the same body can mean other records.
        digest = _digest(hashlib.sha256(post.body).digest(), post.partition, author.default_project)
        key = digest if post.idempotency_key is None else post.idempotency_key
        memo = msgspec.msgpack.encode(summary)
        return Retry(_digest(author.identity, submission.topic, key), digest, memo)


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(parts)).digest()
