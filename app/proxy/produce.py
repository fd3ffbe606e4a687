"""The routes that take a batch."""

import time
from collections.abc import Callable
from typing import Any

from flask import Response, request

from app.context import Services, services
from app.ingest.publisher import Post, Publisher
from app.ingest.submission import Submission
from app.proxy import media
from app.proxy.blueprint import admit, bp
from app.proxy.errors import BadRequest
from app.proxy.replies import findings, json_reply, receipt_body
from app.proxy.upload import read_body

MOST_FAULTS = 100
_LONGEST_IDEMPOTENCY_KEY = 255
_REQUEST_TYPES = media.JSON_TYPES + media.BINARY_TYPES


@bp.post("/topics/<topic>", provide_automatic_options=False)
@bp.post("/topics/<topic>/partitions/<int(signed=True):partition>")
def publish(topic: str, partition: int | None = None) -> Response:
    return _take(topic, partition, _publish)


@bp.post("/topics/<topic>/validate")
def validate(topic: str) -> Response:
    return _take(topic, None, _validate)


@bp.route("/topics/<topic>", methods=["OPTIONS"])
def options(topic: str) -> Response:
    headers = {
        "Allow": "HEAD,GET,POST,OPTIONS",
        "Accept": ",".join(_REQUEST_TYPES),
        "Accept-Encoding": "gzip,lzfse",
        "Accept-Charset": "utf-8",
    }
    return Response(status=204, headers=headers)


def _publish(publisher: Publisher, submission: Submission, post: Post) -> dict[str, Any]:
    # No app reads offsets, and they would outweigh a binary upload.
    return receipt_body(publisher.publish(submission, post), with_offsets=not post.binary)


def _validate(publisher: Publisher, submission: Submission, post: Post) -> dict[str, Any]:
    submission.notes.most_faults = MOST_FAULTS
    summary = publisher.validate(submission, post)
    ids = {"key_schema_id": summary.key_schema_id, "value_schema_id": summary.value_schema_id}
    return ids | findings(submission, [])


def _take(
    topic: str, partition: int | None, act: Callable[[Publisher, Submission, Post], dict[str, Any]]
) -> Response:
    environ = request.environ
    gateway: Services = services()
    server = gateway.settings.server
    binary = media.is_binary(environ, _REQUEST_TYPES)
    coding = media.content_coding(environ)
    reply_type = media.reply_type(environ)
    ticket, submission = admit(environ, gateway, topic)
    with ticket:
        key = environ.get("HTTP_IDEMPOTENCY_KEY")
        if key is not None and not 0 < len(key) <= _LONGEST_IDEMPOTENCY_KEY:
            raise BadRequest(
                f"Idempotency-Key must have 1 to {_LONGEST_IDEMPOTENCY_KEY} characters"
            )
        post = Post(read_body(environ, coding, ticket, server), binary, partition, key)
        submission.deadline = time.monotonic() + server.request_timeout_s
        return json_reply(act(gateway.publisher, submission, post), reply_type)
