"""Confluent's v3 produce: records are answered one by one while the request is still open."""

import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

from flask import Response, request, stream_with_context
from msgspec.json import encode

from app.auth import current_sender
from app.codec.errors import InvalidEnvelope, InvalidRecord, MalformedJson
from app.codec.json.envelope import BOM
from app.codec.json.splitter import Splitter
from app.context import Services, services, trace_of
from app.ingest.stream import Stored, StreamRecord, convert_record, deliver_records
from app.ingest.submission import Submission
from app.proxy import media
from app.proxy.blueprint import admit, bp
from app.proxy.codings import decoded
from app.proxy.errors import BadRequest, EmptyStream
from app.proxy.failures import classify
from app.proxy.gate import Ticket
from app.proxy.upload import Patience, pieces
from app.publish.errors import Unavailable, UnknownSchema

_LONGEST_S = 24 * 3600.0
_IDLE_S = 300.0
#: A stream may never end by itself, so a stopping worker gives it only this long.
_STOP_WITHIN_S = 5.0
_RECORDS_IN_FLIGHT = 1000
_BYTES_IN_FLIGHT = 1024 * 1024
#: Where v3's numbers differ from v2's.
_ENTRY_CODES = {InvalidEnvelope: 400, InvalidRecord: 400, UnknownSchema: 42207}
_EPOCH = datetime.fromtimestamp(0, UTC)


@bp.post("/v3/clusters/<cluster>/topics/<topic>/records")
def produce_stream(cluster: str, topic: str) -> Response:
    environ, gateway = request.environ, services()
    media.is_binary(environ, media.JSON_TYPES)
    coding = media.content_coding(environ)
    media.reply_type(environ, (media.JSON,))
    ticket, submission = admit(environ, gateway, topic)
    try:
        if "HTTP_IDEMPOTENCY_KEY" in environ:
            raise BadRequest("A stream cannot be repeated safely; send no Idempotency-Key")
        stream = _Stream(environ, gateway, ticket, submission, cluster)
        body = stream.open(coding)
    except BaseException:
        ticket.close()
        raise
    reply = Response(stream_with_context(stream.answers(body)), content_type=media.JSON)
    reply.headers["X-Accel-Buffering"] = "no"
    reply.call_on_close(ticket.close)
    return reply


class _Stream:
    def __init__(
        self,
        environ: dict[str, Any],
        gateway: Services,
        ticket: Ticket,
        submission: Submission,
        cluster: str,
    ) -> None:
        self._environ = environ
        self._publisher = gateway.publisher
        self._server = gateway.settings.server
        self._ticket = ticket
        self._submission = submission
        self._cluster = cluster
        #: In order: records that await delivery, and the entries of those that were refused.
        self._pending: list[StreamRecord | bytes] = []
        self._pending_bytes = 0
        self._ends_at = math.inf

    def open(self, coding: str | None) -> Iterator[bytes]:
        """Wait for the body to begin, since an empty one is refused before the 200."""
        patience = Patience(self._ticket, total_s=_LONGEST_S, idle_s=_IDLE_S, check=self._go_on)
        sent = pieces(self._environ, patience, math.inf)
        body = decoded(sent, coding, self._server.max_request_bytes, self._ticket.charge)
        for piece in body:
            if piece.removeprefix(BOM).strip():
                return chain([piece], body)
            patience.check_deadline()
        raise EmptyStream("The body holds no record")

    def _go_on(self) -> None:
        """Raise if the token has expired or been withdrawn, or the worker is stopping."""
        current_sender()
        if not getattr(self._environ.get("gunicorn.socket"), "is_stopping", bool)():
            return
        self._ends_at = min(self._ends_at, time.monotonic() + _STOP_WITHIN_S)
        if time.monotonic() > self._ends_at:
            raise Unavailable("The gateway is stopping. Send the unanswered records again.")

    def answers(self, body: Iterator[bytes]) -> Iterator[bytes]:
        splitter = Splitter(self._server.max_request_bytes)
        charged = 0
        try:
            for piece in body:
                self._go_on()
                # The buffer, a copy of the record, and its encoding.
                self._ticket.charge(3 * (splitter.held_bytes + len(piece)) - charged)
                charged = 3 * (splitter.held_bytes + len(piece))
                for text in splitter.feed(piece):
                    self._take(text)
                    full = len(self._pending) >= _RECORDS_IN_FLIGHT
                    if full or self._pending_bytes >= _BYTES_IN_FLIGHT:
                        yield self._flush()
                        self._go_on()
                yield self._flush()
            splitter.finish()
        except Exception as error:
            self._pending.append(self._refusal(error))
            yield self._flush()

    def _take(self, text: bytes) -> None:
        self._submission.records += 1
        try:
            record = convert_record(self._publisher, self._submission, text)
        except MalformedJson:
            raise
        except Exception as error:
            self._pending.append(self._refusal(error))
        else:
            self._pending.append(record)
            self._pending_bytes += record.size_bytes

    def _flush(self) -> bytes:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        records = [item for item in pending if isinstance(item, StreamRecord)]
        self._submission.deadline = time.monotonic() + self._server.request_timeout_s
        outcomes = iter(deliver_records(self._publisher, self._submission, records))
        entries = []
        for item in pending:
            if isinstance(item, bytes):
                entries.append(item)
            elif isinstance(outcome := next(outcomes), Exception):
                entries.append(self._refusal(outcome))
            else:
                entries.append(self._success(item, *outcome))
        return b"".join(entry + b"\r\n" for entry in entries)

    def _refusal(self, error: Exception) -> bytes:
        kind, refusal = classify(error)
        trace = trace_of(self._environ)
        trace.refusal = trace.refusal or refusal
        trace.stream_refusals[kind.check] = trace.stream_refusals.get(kind.check, 0) + 1
        error_code = _ENTRY_CODES.get(type(error), kind.error_code)
        return encode({"error_code": error_code, "message": refusal.message})

    def _success(self, record: StreamRecord, partition: int, offset: int) -> bytes:
        moment = _EPOCH + timedelta(milliseconds=record.run.timestamp_ms)
        entry = {
            "error_code": 200,
            "cluster_id": self._cluster,
            "topic_name": record.run.topic,
            "partition_id": partition,
            "offset": offset,
            "timestamp": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        }
        sides: dict[str, Stored | None] = {"key": record.key, "value": record.value}
        described = {
            name: {"type": "AVRO", **side._asdict()} for name, side in sides.items() if side
        }
        return encode(entry | described)
