"""Confluent's v3 produce: records are answered one by one while the request is still open."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from flask import Response, request, stream_with_context
from msgspec.structs import replace

from app.auth.blueprint import current_sender
from app.codec.json.envelope import BOM
from app.codec.json.splitter import Splitter
from app.errors import CheckFailed, Reason, Refused, Unavailable
from app.overload.caps import Slot
from app.proxy import media
from app.proxy.blueprint import bp, current_media, media_types
from app.proxy.codings import decoded
from app.proxy.context import (
    connection,
    current_deadline,
    current_trace,
    new_deadline,
    services,
    trace_outcome,
    wait_for_cpu,
)
from app.proxy.replies import refused_early
from app.proxy.stream_entries import entries
from app.proxy.upload import UploadLimit, pieces
from app.publish.model import MAX_DIVISIBLE_BYTES, Outcome, Source, Submission
from app.publish.pipeline import Prepared
from app.publish.refusal import Refusal
from app.publish.sources.stream_record import alike_records, decode_stream_record

_MAX_DURATION_S = 24 * 3600.0
_IDLE_S = 300.0
#: A stream may never end by itself, so a stopping worker gives it only this long.
_STOP_WITHIN_S = 5.0
#: The caps count every stream under this name. It has a space, so no real topic can have it.
_ALL_STREAMS = "all streams"
_RECORDS_IN_FLIGHT = 1000


@bp.post("/v3/clusters/<cluster>/topics/<topic>/records")
@media_types(takes=media.JSON_TYPES, gives=(media.JSON,))
def produce_stream(cluster: str, topic: str) -> Response:
    gateway, sender = services(), current_sender()
    submission = Submission(topic, sender, current_trace().request_id, deadline=current_deadline())
    # A stream can be idle for minutes, so all streams together get only the share of one topic.
    slot = gateway.caps.enter(sender.identity, _ALL_STREAMS)
    try:
        gateway.pipeline.admit(submission)
        if "HTTP_IDEMPOTENCY_KEY" in request.environ:
            raise Refused(
                Reason.BAD_REQUEST, "A stream cannot be repeated safely; send no Idempotency-Key"
            )
        stream = _Stream(submission, slot, cluster)
        body = stream.open(current_media().coding)
    except BaseException:
        slot.close()
        raise
    reply = Response(stream_with_context(stream.answers(body)), content_type=media.JSON)
    if gateway.settings.server.rehearsal:
        reply.status_code = 503
    reply.headers["X-Accel-Buffering"] = "no"
    reply.call_on_close(slot.close)
    return reply


class _Stream:
    def __init__(self, submission: Submission, slot: Slot, cluster: str) -> None:
        self._gateway = services()
        self._server = self._gateway.settings.server
        self._environ = request.environ
        self._submission = submission
        self._slot = slot
        self._cluster = cluster
        self._pending: list[Prepared] = []
        #: Each group of records that goes to Kafka together has a deadline of its own.
        self._deadline = submission.deadline
        self._ends_at = math.inf

    def open(self, coding: str | None) -> Iterator[bytes]:
        """Wait for the body to begin, since an empty one is refused before the 200."""
        limit = UploadLimit(total_s=_MAX_DURATION_S, idle_s=_IDLE_S, check=self._check_may_go_on)
        sent = pieces(self._environ, limit, math.inf)
        body = decoded(sent, coding, self._server.max_request_bytes, self._slot.charge)
        for piece in body:
            if piece.removeprefix(BOM).strip():
                return chain([piece], body)
            limit.left_s()
        raise Refused(Reason.EMPTY_STREAM, "The body holds no record")

    def answers(self, body: Iterator[bytes]) -> Iterator[bytes]:
        splitter = Splitter(self._server.max_request_bytes)
        charged = 0
        try:
            for piece in body:
                submission = replace(self._submission, received_at=time.monotonic())
                # The buffer, a copy of the record, and its encoding.
                self._slot.charge(3 * (splitter.held_bytes + len(piece)) - charged)
                charged = 3 * (splitter.held_bytes + len(piece))
                for texts in _in_groups(splitter.feed(piece)):
                    if not (yield from self._answer(submission, texts)):
                        return
            splitter.finish()
        except Exception as error:
            yield self._flush() + self._entries(refused_early(Refusal.of(error)))

    def _answer(self, submission: Submission, texts: list[bytes]) -> Generator[bytes, None, bool]:
        """Store and answer these records. Return whether the stream can go on."""
        size_bytes = 0
        self._check_may_go_on()
        wait_for_cpu(self._deadline)
        for prepared in self._prepared(submission, texts):
            self._pending.append(prepared)
            # After JSON that cannot be read, nobody knows where the next record starts.
            if (refusal := prepared.outcome.refusal) and refusal.check is Reason.MALFORMED_JSON:
                yield self._flush()
                return False
            size_bytes += sum(prepared.batch.sizes_bytes) if prepared.batch else 0
            if size_bytes >= MAX_DIVISIBLE_BYTES:
                yield self._flush()
                size_bytes = 0
                self._check_may_go_on()
                wait_for_cpu(self._deadline)
        yield self._flush()
        return True

    def _prepared(self, submission: Submission, texts: list[bytes]) -> Iterator[Prepared]:
        """Prepare alike records as one batch. If that is refused, each is judged by itself."""

        def prepare(source: Source, *, is_divisible: bool = False) -> Prepared:
            terms = replace(submission, deadline=self._deadline, is_divisible=is_divisible)
            return self._gateway.pipeline.prepare(terms, source)

        batches: Sequence[tuple[int, Source | None]] = [(len(texts), None)]
        # One record gains nothing from this, and may be too large to be decoded twice. A rehearsal
        # refuses every batch, and would then count its records against the quota again.
        if len(texts) > 1 and not self._server.rehearsal:
            with suppress(CheckFailed):
                batches = alike_records(texts, submission.topic)
        left = iter(texts)
        for count, source in batches:
            own = list(islice(left, count))
            if source and (batch := prepare(source, is_divisible=True)).batch:
                yield batch
                continue
            for text in own:
                yield prepare(partial(decode_stream_record, text, submission.topic))

    def _check_may_go_on(self) -> None:
        """Raise if the token has expired, is withdrawn or blocked, or the worker is stopping."""
        self._gateway.blocks.check_token(self._gateway.authenticator.sender(self._environ))
        if not ((client := connection(self._environ)) and client.is_stopping()):
            return
        self._ends_at = min(self._ends_at, time.monotonic() + _STOP_WITHIN_S)
        if time.monotonic() > self._ends_at:
            raise Unavailable("The gateway is stopping. Send the unanswered records again.")

    def _flush(self) -> bytes:
        pending, self._pending, began = self._pending, [], time.monotonic()
        outcomes = self._gateway.pipeline.deliver_each(pending, self._deadline)
        self._deadline.stop_working()
        self._deadline = new_deadline()
        current_trace().kafka_s += time.monotonic() - began
        return b"".join(
            self._entries(replace(each, records=each.records or 1)) for each in outcomes
        )

    def _entries(self, outcome: Outcome) -> bytes:
        trace_outcome(outcome, in_stream=True)
        return entries(outcome, self._cluster)


def _in_groups(texts: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Yield the records in lists of at most _RECORDS_IN_FLIGHT.

    If the splitter raises, the records before the fault are yielded first, so that they are stored.
    """
    group: list[bytes] = []
    try:
        for text in texts:
            group.append(text)
            if len(group) == _RECORDS_IN_FLIGHT:
                yield group
                group = []
    except CheckFailed:
        yield group
        raise
    yield group
