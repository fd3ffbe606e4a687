"""The routes that take a batch: read the body, run the pipeline, and word its outcome."""

import time
from functools import partial
from typing import Any

from flask import Response
from msgspec.structs import asdict, replace

from app.auth.blueprint import current_sender, public
from app.context import connection, current_trace, services, trace_outcome, trace_waits
from app.current import this_request
from app.errors import CheckFailed
from app.overload.caps import Slot
from app.proxy import media
from app.proxy.blueprint import bp, current_media, media_types
from app.proxy.errors import BadRequest, ClientGone
from app.proxy.replies import json_reply, offsets, refusal_reply, refused_early
from app.proxy.upload import decompress, read_body
from app.publish.model import Outcome, Submission
from app.publish.pipeline import Prepared, retry_key
from app.publish.refusal import Refusal
from app.publish.sources.json_batch import decode_json_batch
from app.publish.sources.record_set import decode_record_set
from app.services import Services

MAX_FAULTS = 100
_MAX_IDEMPOTENCY_KEY_CHARS = 255
_LARGE_REPLY_BYTES = 256 * 1024
#: A client that has closed its side at once may still be reading. After such a wait, it has left.
_GONE_AFTER_S = 0.5
_REQUEST_TYPES = media.JSON_TYPES + media.BINARY_TYPES


@bp.post("/topics/<topic>", provide_automatic_options=False)
@bp.post("/topics/<topic>/partitions/<int(signed=True):partition>")
@media_types(takes=_REQUEST_TYPES)
def publish(topic: str, partition: int | None = None) -> Response:
    sent = current_media()
    outcome = _submit(topic, partition, sent, dry_run=False)
    if refusal := outcome.refusal:
        if sent.wants_offsets and outcome.spans and not outcome.quarantined:
            in_doubt = offsets(outcome.spans, (), refusal.check)
            return refusal_reply(refusal, {"offsets": in_doubt})
        return refusal_reply(refusal)
    body = _schema_ids(outcome)
    if sent.wants_offsets:
        body["offsets"] = offsets(outcome.spans, outcome.quarantined)
    if outcome.quarantined:
        body["quarantined"] = [asdict(record) for record in outcome.quarantined]
    reply = json_reply(body, sent.reply_type)
    if (size_bytes := reply.content_length or 0) > _LARGE_REPLY_BYTES:
        reply.call_on_close(services().admission.hold_reply(size_bytes))
    return reply


@bp.post("/topics/<topic>/validate")
@media_types(takes=_REQUEST_TYPES)
def validate(topic: str) -> Response:
    sent = current_media()
    outcome = _submit(topic, None, sent, dry_run=True)
    faults, stats = outcome.refusal.faults if outcome.refusal else (), outcome.stats
    findings = {
        "records": outcome.records,
        "faults": [fault._asdict() for fault in faults],
        "ignored": stats.ignored_paths,
        "ignored_count": stats.ignored,
        "defaulted_count": stats.defaulted,
        "replaced_count": stats.replaced,
        "truncated": max(len(faults), len(stats.ignored_paths)) >= MAX_FAULTS,
    }
    if outcome.refusal:
        return refusal_reply(outcome.refusal, findings)
    return json_reply(_schema_ids(outcome) | findings, sent.reply_type)


@bp.route("/topics/<topic>", methods=["OPTIONS"])
@public()
def options(topic: str) -> Response:
    headers = {
        "Allow": "HEAD,GET,POST,OPTIONS",
        "Accept": ",".join(_REQUEST_TYPES),
        "Accept-Encoding": "gzip,lzfse",
        "Accept-Charset": "utf-8",
    }
    return Response(status=204, headers=headers)


def _submit(topic: str, partition: int | None, sent: media.Media, *, dry_run: bool) -> Outcome:
    gateway, sender, trace, kafka_s = services(), current_sender(), current_trace(), 0.0
    with gateway.admission.enter(sender.identity, topic, trace.queued_s) as slot:
        gateway.pipeline.admit(sender, topic)
        submission = Submission(
            topic,
            sender,
            trace.request_id,
            slot,
            may_quarantine=not dry_run,
            dry_run=dry_run,
            wants_offsets=sent.wants_offsets,
            max_faults=MAX_FAULTS if dry_run else 1,
        )
        try:
            prepared = _prepare(gateway, submission, slot, sent, partition)
        except CheckFailed as error:
            outcome = refused_early(Refusal.of(error))
        else:
            began = time.monotonic()
            (outcome,) = gateway.pipeline.deliver([prepared], prepared.submission.deadline)
            kafka_s = time.monotonic() - began
    trace_waits(slot.queued_s, kafka_s)
    trace_outcome(outcome)
    return outcome


def _prepare(
    gateway: Services, submission: Submission, slot: Slot, sent: media.Media, partition: int | None
) -> Prepared:
    """Wait for the body, and then for a turn on the CPU. The body is not kept for the delivery."""
    settings, environ = gateway.settings, this_request().environ
    given_key = environ.get("HTTP_IDEMPOTENCY_KEY")
    if given_key is not None and not 0 < len(given_key) <= _MAX_IDEMPOTENCY_KEY_CHARS:
        raise BadRequest(f"Idempotency-Key must have 1 to {_MAX_IDEMPOTENCY_KEY_CHARS} characters")
    uploaded = read_body(environ, slot, settings.server)
    # The time in queues counts, and the time of the upload does not.
    waits_since = time.monotonic() - slot.queued_s
    deadline = waits_since + settings.server.request_timeout_s
    with slot.cpu_turn(deadline):
        _check_client_waits(environ, waits_since)
        body = decompress(uploaded, sent.coding, slot, settings.server.max_request_bytes)
        del uploaded
        key = None
        if not submission.dry_run and (given_key or settings.retries.key_from_body):
            key = retry_key(submission.sender, submission.topic, partition, body, given_key)
        now = time.monotonic()
        submission = replace(submission, received_at=now, deadline=deadline, retry_key=key)
        decode = decode_record_set if sent.is_binary else decode_json_batch
        source = partial(decode, body, partition, settings.server.max_records)
        prepared = gateway.pipeline.prepare(submission, source)
    slot.charge(-len(body))
    if prepared.batch:
        _check_client_waits(environ, waits_since)
    return prepared


def _check_client_waits(environ: dict[str, Any], waits_since: float) -> None:
    """A client that has given up will send its batch again, so storing it now would repeat it."""
    is_late = time.monotonic() - waits_since > _GONE_AFTER_S
    if is_late and (client := connection(environ)) and client.has_hung_up():
        raise ClientGone("The client closed its connection while it waited. Nothing was written.")


def _schema_ids(outcome: Outcome) -> dict[str, Any]:
    return {"key_schema_id": outcome.key_schema_id, "value_schema_id": outcome.value_schema_id}
