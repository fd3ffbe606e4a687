"""The one table from failed checks to statuses. Our own outages are always 5xx."""

import re
from typing import NamedTuple

from app.publish.refusal import Refusal


class Status(NamedTuple):
    http: int
    #: RADAR-Gateway's name for the failure.
    error: str
    #: Confluent's number for it.
    error_code: int


STATUSES = {
    "bad_request": Status(400, "bad_request", 400),
    "broken_body": Status(400, "bad_content", 400),
    "malformed_json": Status(400, "malformed_json", 400),
    "malformed_record_set": Status(400, "bad_content", 400),
    "token_missing": Status(401, "token_missing", 40101),
    "token_rejected": Status(401, "token_unverified", 40101),
    "forbidden": Status(403, "permission_mismatch", 40301),
    "blocked": Status(403, "blocked", 40301),
    "unknown_topic": Status(404, "not_found", 40401),
    "unknown_partition": Status(404, "not_found", 40402),
    "upload_timeout": Status(408, "request_timeout", 408),
    "too_large": Status(413, "request_entity_too_large", 413),
    "invalid_envelope": Status(422, "invalid_content", 422),
    "schema_not_named": Status(422, "invalid_content", 42202),
    "invalid_record": Status(422, "invalid_content", 42203),
    "unknown_schema": Status(422, "schema_not_found", 42205),
    "unusable_schema": Status(422, "schema_not_found", 42205),
    "empty_stream": Status(422, "invalid_content", 42206),
    "idempotency_key_reused": Status(422, "idempotency_key_reused", 422),
    "quota_exceeded": Status(429, "quota_exceeded", 429),
    "internal_error": Status(500, "unknown", 500),
    "kafka_failed": Status(500, "kafka_send_failure", 50002),
    "registry_unavailable": Status(502, "bad_gateway", 50002),
    # Never 401 or 403, which would make an app discard its token.
    "kafka_refused": Status(502, "bad_gateway", 50002),
    "keys_unavailable": Status(503, "keys_unavailable", 50003),
    "blocks_unavailable": Status(503, "blocks_unavailable", 50003),
    "unavailable": Status(503, "unavailable", 50003),
    "rehearsal": Status(503, "rehearsal", 50003),
    "request_timeout": Status(503, "timeout", 50003),
    "client_gone": Status(503, "timeout", 50003),
    "overloaded": Status(503, "overloaded", 50003),
    "kafka_unavailable": Status(503, "kafka_unavailable", 50003),
    "kafka_interrupted": Status(503, "kafka_unavailable", 50003),
    "kafka_timeout": Status(504, "kafka_timeout", 50003),
}


def status_of(refusal: Refusal) -> Status:
    status = STATUSES[refusal.check]
    return status._replace(error_code=42201) if refusal.path == "key_schema_id" else status


def challenge(status: Status, message: str) -> str | None:
    """Return the WWW-Authenticate header that goes with a failure."""
    if status.http not in (401, 403):
        return None
    realm = 'Bearer realm="RADAR-base"'
    description = re.sub(r'[^ -~]|["\\]', "?", message)
    if status.http == 403:
        scope = 'scope="MEASUREMENT.CREATE"'
        return f'{realm}, error="insufficient_scope", error_description="{description}", {scope}'
    if status.error == "token_missing":
        return realm
    return f'{realm}, error="invalid_token", error_description="{description}"'
