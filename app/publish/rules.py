"""The rules that every record obeys, whichever source it came from.

To add one, subclass `Rule` and list it in `app.services.build_rules`.
"""

import time
from collections.abc import Sequence

from app.auth.sender import Sender
from app.codec.binary.stored_key import StoredKey
from app.codec.errors import InvalidEnvelope, TooLarge, path_step
from app.codec.json.envelope import Header
from app.publish.model import EncodedBatch, Submission
from app.publish.topics import Topics
from workers.messages import ENTRY_KEY_BYTES, Run, TopicLimits

#: Kafka's size limit also covers the framing of a record and of its produce request.
_FRAMING_BYTES = 87
_HEADER_FRAMING_BYTES = 10
_MAX_HEADERS = 1000
#: Confluent's and Apicurio's deserializers take the schema from these, and not from the frame.
_SCHEMA_HEADERS = ("__key_schema_id", "__value_schema_id", "apicurio.key.", "apicurio.value.")
#: A replay puts this on a record that it has changed.
CORRECTED_HEADER = "sluicegate.corrected"
#: The broker judges a timestamp later than we do, and by its own clock.
_CLOCK_MARGIN_MS = 10_000


class Rule:
    """Each method raises `CheckFailed` to refuse the whole batch. Nothing is written before."""

    def check_sender(self, submission: Submission) -> None:
        """Called before a request's body is read, and again for each of its batches."""

    def check_key(self, submission: Submission, key: StoredKey | None) -> None:
        """Called once for each distinct key, as it will be stored. None is a null key."""

    def check_batch(self, submission: Submission, batch: EncodedBatch) -> None:
        """Called last, for a batch that has records and is not a repeat."""

    def undo_batch(self, submission: Submission, batch: EncodedBatch) -> None:
        """Called if a batch that passed every rule then gets no 200, or proves a repeat."""


class KafkaLimits(Rule):
    """Kafka refuses a whole produce request, other senders' records too, for one bad record."""

    def __init__(self, topics: Topics) -> None:
        self._topics = topics

    def check_batch(self, submission: Submission, batch: EncodedBatch) -> None:
        topic = None
        for run, position, size in zip(batch.runs, batch.positions, batch.sizes_bytes, strict=True):
            if run.topic != topic:
                topic, limits = run.topic, self._topics.limits(run.topic, submission.deadline)
            if run.timestamp_ms:
                _check_timestamp(run.timestamp_ms, limits)
            if size > limits.limit_bytes - _FRAMING_BYTES:
                _check_record_sizes(run, position, limits.limit_bytes - _FRAMING_BYTES)


def shared_bytes(run: Run) -> int:
    """What each record of a run takes besides its value."""
    size = len(run.entry_head) + ENTRY_KEY_BYTES if run.entry_head else len(run.key or b"")
    for name, content in run.headers or ():
        size += _HEADER_FRAMING_BYTES + len(name.encode()) + len(content or b"")
    return size


def _check_record_sizes(run: Run, first_position: int | None, max_bytes: int) -> None:
    shared = shared_bytes(run)
    if shared + max(map(len, filter(None, run.values)), default=0) <= max_bytes:
        return
    for position, value in enumerate(run.values, first_position or 0):
        if (size := shared + len(value or b"")) > max_bytes:
            path = None if first_position is None else f"records[{position}]"
            limit = f"{run.topic} holds records of at most {max_bytes}"
            raise TooLarge(f"{path or 'An invalid record'} takes {size} bytes, but {limit}", path)


def check_headers(headers: Sequence[Header], sender: Sender) -> None:
    """Refuse headers that Kafka cannot take, or that a client may not set.

    It runs before the values are checked. Otherwise an invalid record with such a header would be
    held in quarantine, and every replay of it would be refused.
    """
    reserved = _SCHEMA_HEADERS if sender.is_replay else (*_SCHEMA_HEADERS, CORRECTED_HEADER)
    if len(headers) > _MAX_HEADERS:
        raise TooLarge(f"A record has more than {_MAX_HEADERS} headers")
    for header in headers:
        if "\0" in header.name:
            raise InvalidEnvelope("A header's name holds a NUL character")
        if header.name.startswith(reserved):
            name = path_step(header.name).removeprefix(".")
            raise InvalidEnvelope(f"The header {name} is reserved, since consumers trust it")


def _check_timestamp(timestamp_ms: int, limits: TopicLimits) -> None:
    ahead_ms = timestamp_ms - time.time_ns() // 1_000_000
    max_ms = limits.max_ahead_ms if ahead_ms > 0 else limits.max_behind_ms
    if abs(ahead_ms) > (allowed_ms := max(max_ms - _CLOCK_MARGIN_MS, max_ms // 2)):
        side = "future" if ahead_ms > 0 else "past"
        raise InvalidEnvelope(f"timestamp may be at most {allowed_ms} ms in the {side} here")
