"""The routes that take a batch: read the body, run the pipeline, and word its outcome."""

import time
from functools import partial
from typing import Any

from flask import Response
from msgspec.structs import asdict, replace

from app.auth.blueprint import current_sender, public
from app.current import this_request
from app.errors import CheckFailed, Reason, Refused
from app.overload.caps import Slot
from app.proxy import media
from app.proxy.blueprint import bp, current_media, media_types
from app.proxy.context import (
    connection,
    current_deadline,
    current_trace,
    services,
    trace_outcome,
    wait_for_cpu,
)
from app.proxy.replies import json_reply, offsets, refusal_reply, refused_early
from app.proxy.upload import decompress, read_body
from app.publish.model import Outcome, Submission
from app.publish.pipeline import Prepared, idempotency_key
from app.publish.refusal import Refusal
from app.publish.sources.json_batch import decode_json_batch
from app.publish.sources.record_set import decode_record_set
from app.services import Services
from workers.messages import PoolError

MAX_FAULTS = 100
_MAX_IDEMPOTENCY_KEY_CHARS = 255
_LARGE_REPLY_BYTES = 256 * 1024
#: A client that has closed its side at once may still be reading. After such a wait, it has left.
_GONE_AFTER_S = 0.5
_CLIENT_GONE = Refusal(
    Reason.CLIENT_GONE, "The client closed its connection while it waited. Nothing was written."
)
_REQUEST_TYPES = media.JSON_TYPES + media.BINARY_TYPES


@bp.post("/topics/<topic>", provide_automatic_options=False)
@bp.post("/topics/<topic>/partitions/<int(signed=True):partition>")
@media_types(takes=_REQUEST_TYPES)
def publish(topic: str, partition: int | None = None) -> Response:
    sent = current_media()
    with services().caps.enter(current_sender().identity, topic) as slot:
        outcome = _submit(slot, partition, sent, dry_run=False)
    reply = _reply(outcome, sent)
    if (size_bytes := sum(map(len, reply.response))) > _LARGE_REPLY_BYTES:
        # The client may be slow to read it, so it counts as memory until it has gone.
        reply.direct_passthrough = False
        reply.call_on_close(slot.hold_reply(size_bytes))
    return reply


@bp.post("/topics/<topic>/validate")
@media_types(takes=_REQUEST_TYPES)
def validate(topic: str) -> Response:
    sent = current_media()
    with services().caps.enter(current_sender().identity, topic) as slot:
        outcome = _submit(slot, None, sent, dry_run=True)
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


def _reply(outcome: Outcome, sent: media.Media) -> Response:
    if refusal := outcome.refusal:
        if sent.wants_offsets and outcome.spans and not outcome.quarantined:
            return refusal_reply(refusal, {"offsets": offsets(outcome.spans, (), refusal.check)})
        return refusal_reply(refusal)
    body = _schema_ids(outcome)
    if sent.wants_offsets:
        body["offsets"] = offsets(outcome.valid_spans, outcome.quarantined)
    if outcome.quarantined:
        body["quarantined"] = [asdict(record) for record in outcome.quarantined]
    return json_reply(body, sent.reply_type)


def _submit(slot: Slot, partition: int | None, sent: media.Media, *, dry_run: bool) -> Outcome:
    gateway, trace, deadline = services(), current_trace(), current_deadline()
    whole_wait_s = deadline.left_s + trace.queued_s
    submission = Submission(
        slot.topic,
        current_sender(),
        trace.request_id,
        slot,
        deadline=deadline,
        may_quarantine=not dry_run,
        dry_run=dry_run,
        wants_offsets=sent.wants_offsets,
        max_faults=MAX_FAULTS if dry_run else 1,
    )
    gateway.pipeline.admit(submission)
    try:
        prepared = _prepare(gateway, submission, slot, sent, partition)
    except (CheckFailed, PoolError) as error:
        outcome = refused_early(Refusal.of(error))
    else:
        # A client that has given up will send its batch again, so storing it now would repeat it.
        if prepared.batch and whole_wait_s - deadline.left_s > _GONE_AFTER_S and _has_hung_up():
            prepared = gateway.pipeline.withdraw(prepared, _CLIENT_GONE)
        began = time.monotonic()
        outcome = gateway.pipeline.deliver(prepared)
        trace.kafka_s += time.monotonic() - began
    finally:
        deadline.stop_working()
    trace_outcome(outcome)
    return outcome


def _prepare(
    gateway: Services, submission: Submission, slot: Slot, sent: media.Media, partition: int | None
) -> Prepared:
    """Wait for the body, and then for the CPU. The body is not kept for the delivery."""
    settings, environ = gateway.settings, this_request().environ
    given_key = environ.get("HTTP_IDEMPOTENCY_KEY")
    if given_key is not None and not 0 < len(given_key) <= _MAX_IDEMPOTENCY_KEY_CHARS:
        raise Refused(
            Reason.BAD_REQUEST,
            f"Idempotency-Key must have 1 to {_MAX_IDEMPOTENCY_KEY_CHARS} characters",
        )
    uploaded = read_body(environ, slot, settings.server)
    submission = replace(submission, received_at=time.monotonic())
    wait_for_cpu(submission.deadline)
    body = decompress(uploaded, sent.coding, slot, settings.server.max_request_bytes)
    del uploaded
    if not submission.dry_run and (given_key or settings.retries.key_from_body):
        key = idempotency_key(submission.sender, submission.topic, partition, body, given_key)
        submission = replace(submission, idempotency_key=key, may_be_repeated=not given_key)
        if repeat := gateway.pipeline.find_repeat(submission):
            return repeat
        wait_for_cpu(submission.deadline)
    decode = decode_record_set if sent.is_binary else decode_json_batch
    source = partial(decode, body, partition, settings.server.max_records)
    prepared = gateway.pipeline.prepare(submission, source)
    slot.charge(-len(body))
    return prepared


def _has_hung_up() -> bool:
    client = connection(this_request().environ)
    return client is not None and client.has_hung_up()


def _schema_ids(outcome: Outcome) -> dict[str, Any]:
    return {"key_schema_id": outcome.key_schema_id, "value_schema_id": outcome.value_schema_id}
