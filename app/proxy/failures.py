"""The one table from failures to statuses. Our own outages are always 5xx."""

import logging
import re
import traceback
from typing import NamedTuple

from werkzeug.exceptions import HTTPException

from app.auth import Forbidden, KeysUnavailable, TokenMissing, TokenRejected
from app.codec import errors as codec
from app.context import Refusal
from app.proxy.errors import BadRequest, BrokenBody, EmptyStream, UploadTimeout
from app.publish import errors as ingest
from workers.messages import Cause, PoolError

log = logging.getLogger(__name__)


class Kind(NamedTuple):
    status: int
    #: RADAR-Gateway's name for the failure.
    error: str
    #: Confluent's number for it.
    error_code: int
    #: Our name for the failed check, in the log and the metrics.
    check: str


_UNKNOWN = Kind(500, "unknown", 500, "internal_error")
_OVERLOADED = Kind(503, "overloaded", 50003, "overloaded")

_BY_TYPE: dict[type[Exception], Kind] = {
    BadRequest: Kind(400, "bad_request", 400, "bad_request"),
    BrokenBody: Kind(400, "bad_content", 400, "broken_body"),
    codec.MalformedJson: Kind(400, "malformed_json", 400, "malformed_json"),
    codec.MalformedRecordSet: Kind(400, "bad_content", 400, "malformed_record_set"),
    TokenMissing: Kind(401, "token_missing", 40101, "token_missing"),
    TokenRejected: Kind(401, "token_unverified", 40101, "token_rejected"),
    Forbidden: Kind(403, "permission_mismatch", 40301, "forbidden"),
    ingest.UnknownTopic: Kind(404, "not_found", 40401, "unknown_topic"),
    ingest.UnknownPartition: Kind(404, "not_found", 40402, "unknown_partition"),
    UploadTimeout: Kind(408, "request_timeout", 408, "upload_timeout"),
    codec.TooLarge: Kind(413, "request_entity_too_large", 413, "too_large"),
    codec.InvalidEnvelope: Kind(422, "invalid_content", 422, "invalid_envelope"),
    ingest.SchemaNotNamed: Kind(422, "invalid_content", 42202, "schema_not_named"),
    codec.InvalidRecord: Kind(422, "invalid_content", 42203, "invalid_record"),
    ingest.UnknownSchema: Kind(422, "schema_not_found", 42205, "unknown_schema"),
    ingest.UnusableSchema: Kind(422, "schema_not_found", 42205, "unusable_schema"),
    EmptyStream: Kind(422, "invalid_content", 42206, "empty_stream"),
    ingest.RegistryUnavailable: Kind(502, "bad_gateway", 50002, "registry_unavailable"),
    KeysUnavailable: Kind(503, "keys_unavailable", 50003, "keys_unavailable"),
    ingest.Unavailable: Kind(503, "unavailable", 50003, "unavailable"),
    ingest.OutOfTime: Kind(503, "timeout", 50003, "request_timeout"),
    ingest.Overloaded: _OVERLOADED,
}
_BY_CAUSE = {
    Cause.KEY_REUSED: Kind(422, "idempotency_key_reused", 422, "idempotency_key_reused"),
    Cause.FAILED: Kind(500, "kafka_send_failure", 50002, "kafka_failed"),
    # Never 401 or 403, which would make an app discard its token.
    Cause.REFUSED: Kind(502, "bad_gateway", 50002, "kafka_refused"),
    Cause.OVERLOADED: _OVERLOADED,
    Cause.UNAVAILABLE: Kind(503, "kafka_unavailable", 50003, "kafka_unavailable"),
    Cause.INTERRUPTED: Kind(503, "kafka_unavailable", 50003, "kafka_interrupted"),
    Cause.TIMEOUT: Kind(504, "kafka_timeout", 50003, "kafka_timeout"),
}
#: Flask's own texts for these speak to a browser's user.
_HTTP_TEXTS = {404: "No such path", 405: "This path does not take that method"}


def classify(error: Exception) -> tuple[Kind, Refusal]:
    message, detail = str(error), None
    if isinstance(error, PoolError):
        kind, detail = _BY_CAUSE[error.failure.cause], error.failure.detail or None
    elif isinstance(error, HTTPException):
        status, name = error.code or 500, error.name.lower().replace(" ", "_")
        kind, message = (
            Kind(status, name, status, name),
            _HTTP_TEXTS.get(status, str(error.description)),
        )
    elif isinstance(error, MemoryError):
        kind, message = _OVERLOADED, "The gateway is short of memory"
    elif (kind := _kind_of(type(error))) is _UNKNOWN:
        # An unforeseen error's own text could quote a record.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("Unexpected %s\n%s", type(error).__name__, frames)
        message = "The gateway failed unexpectedly"
    elif isinstance(error, TokenRejected):
        kind = kind._replace(error=error.code)
    elif isinstance(error, ingest.SchemaNotNamed) and error.side == "key":
        kind = kind._replace(error_code=42201)
    path, user = getattr(error, "path", None), getattr(error, "user", None)
    return kind, Refusal(kind.check, message, path, detail, user)


def _kind_of(type_: type[Exception]) -> Kind:
    return next((_BY_TYPE[base] for base in type_.__mro__ if base in _BY_TYPE), _UNKNOWN)


def challenge(kind: Kind, message: str) -> str | None:
    """The WWW-Authenticate header that goes with a failure."""
    if kind.status not in (401, 403):
        return None
    realm = 'Bearer realm="RADAR-base"'
    description = re.sub(r'[^ -~]|["\\]', "?", message)
    if kind.status == 403:
        scope = 'scope="MEASUREMENT.CREATE"'
        return f'{realm}, error="insufficient_scope", error_description="{description}", {scope}'
    if kind.error == "token_missing":
        return realm
    return f'{realm}, error="invalid_token", error_description="{description}"'
