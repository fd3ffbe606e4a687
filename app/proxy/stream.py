"""Confluent's v3 produce: records are answered one by one while the request is still open."""

import math
import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any

from flask import Response, request, stream_with_context
from msgspec.json import encode
from msgspec.structs import replace

from app.auth.blueprint import current_sender
from app.codec.json.envelope import BOM
from app.codec.json.splitter import Splitter
from app.errors import Reason, Refused, Unavailable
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
    trace_waits,
    wait_for_cpu,
)
from app.proxy.replies import refused_early
from app.proxy.upload import UploadLimit, pieces
from app.publish.model import Outcome, Submission
from app.publish.pipeline import Prepared
from app.publish.refusal import Refusal
from app.publish.sources.stream_record import decode_stream_record
from app.publish.sources.timestamps import EPOCH
from app.registry.client import Registered
from workers.messages import Run

_MAX_DURATION_S = 24 * 3600.0
_IDLE_S = 300.0
#: A stream may never end by itself, so a stopping worker gives it only this long.
_STOP_WITHIN_S = 5.0
#: The caps count every stream under this name. It has a space, so no real topic can have it.
_ALL_STREAMS = "all streams"
_RECORDS_IN_FLIGHT = 1000
_BYTES_IN_FLIGHT = 1024 * 1024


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
                self._check_may_go_on()
                submission = replace(self._submission, received_at=time.monotonic())
                # The buffer, a copy of the record, and its encoding.
                self._slot.charge(3 * (splitter.held_bytes + len(piece)) - charged)
                charged = 3 * (splitter.held_bytes + len(piece))
                texts = iter(splitter.feed(piece))
                while self._prepare_some(submission, texts):
                    yield self._flush()
                    self._check_may_go_on()
                is_lost = bool(self._pending) and _is_unreadable(self._pending[-1])
                yield self._flush()
                if is_lost:
                    return
            splitter.finish()
        except Exception as error:
            yield self._flush() + self._entry(refused_early(Refusal.of(error)), None)

    def _prepare_some(self, submission: Submission, texts: Iterator[bytes]) -> bool:
        """Prepare records for the next flush. Return whether it stopped with enough to send."""
        size_bytes, submission = 0, replace(submission, deadline=self._deadline)
        wait_for_cpu(self._deadline)
        for text in texts:
            source = partial(decode_stream_record, text, submission.topic)
            prepared = self._gateway.pipeline.prepare(submission, source)
            self._pending.append(prepared)
            size_bytes += sum(prepared.batch.sizes_bytes) if prepared.batch else 0
            if _is_unreadable(prepared):
                break
            if len(self._pending) >= _RECORDS_IN_FLIGHT or size_bytes >= _BYTES_IN_FLIGHT:
                return True
        return False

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
        trace_waits(0.0, time.monotonic() - began)
        return b"".join(
            self._entry(replace(outcome, records=1), each.batch.runs[0] if each.batch else None)
            for each, outcome in zip(pending, outcomes, strict=True)
        )

    def _entry(self, outcome: Outcome, run: Run | None) -> bytes:
        trace_outcome(outcome, in_stream=True)
        entry: dict[str, Any]
        if refusal := outcome.refusal:
            entry = {"error_code": refusal.check.stream_code, "message": refusal.message}
        else:
            assert run
            moment = EPOCH + timedelta(milliseconds=outcome.timestamp_ms or 0)
            entry = {
                "error_code": 200,
                "cluster_id": self._cluster,
                "topic_name": run.topic,
                "partition_id": outcome.spans[0][0],
                "offset": outcome.spans[0][1],
                "timestamp": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            }
            if run.key is not None:
                entry["key"] = _describe(f"{run.topic}-key", outcome.key_schema, run.key)
            if (value := run.values[0]) is not None:
                entry["value"] = _describe(f"{run.topic}-value", outcome.value_schema, value)
        return encode(entry) + b"\r\n"


def _is_unreadable(prepared: Prepared) -> bool:
    """After JSON that cannot be read, nobody knows where the next record starts."""
    refusal = prepared.outcome.refusal
    return refusal is not None and refusal.check is Reason.MALFORMED_JSON


def _describe(subject: str, schema: Registered | None, data: bytes) -> dict[str, Any]:
    if schema is None:
        return {"type": "STRING", "size": len(data)}
    ids = {"schema_id": schema.id, "schema_version": schema.version}
    return {"type": "AVRO", "subject": subject, **ids, "size": len(data)}
