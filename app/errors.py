"""The one table of reasons for which a request fails, and the base of every expected failure."""

from enum import StrEnum
from typing import Self


class Reason(StrEnum):
    """Why a request failed. The value is its name in the log, the metrics and the console.

    `python -m tests.error_table` writes the members, with their comments, into the manual.
    """

    #: The HTTP status.
    status: int
    #: RADAR-Gateway's name for the failure.
    error: str
    #: Confluent's number for it in a v2 reply, and in an entry of a v3 stream.
    error_code: int
    stream_code: int

    def __new__(
        cls, name: str, status: int = 0, error: str = "", code: int = 0, v3: int = 0
    ) -> Self:
        reason = str.__new__(cls, name)
        reason._value_, reason.status, reason.error = name, status, error
        reason.error_code, reason.stream_code = code, v3 or code
        return reason

    @property
    def is_outage(self) -> bool:
        """Whether the gateway or a service behind it is at fault, and not the request."""
        return self.status >= 500

    #: The HTTP is malformed, or the `Idempotency-Key` is empty, too long or on a stream.
    BAD_REQUEST = "bad_request", 400, "bad_request", 400
    #: The upload was cut off, or is not in its `Content-Encoding`.
    BROKEN_BODY = "broken_body", 400, "bad_content", 400
    #: The body is not exactly one JSON value in UTF-8.
    MALFORMED_JSON = "malformed_json", 400, "malformed_json", 400
    #: The body is not exactly one RecordSet.
    MALFORMED_RECORD_SET = "malformed_record_set", 400, "bad_content", 400
    #: There is no bearer token. See whether a proxy drops `Authorization`.
    TOKEN_MISSING = "token_missing", 401, "token_missing", 40101
    #: The token has expired, is a refresh token, or has another audience, issuer or key.
    TOKEN_REJECTED = "token_rejected", 401, "token_unverified", 40101
    #: The token may not write this topic or key. A source added later needs a new token.
    FORBIDDEN = "forbidden", 403, "permission_mismatch", 40301
    #: The token, or an id in a key, is blocked. `sluicegate block list` says why.
    BLOCKED = "blocked", 403, "blocked", 40301
    #: There is no such path. Compare the proxy's prefix with `server.baseUri`.
    NOT_FOUND = "not_found", 404, "not_found", 404
    #: The topic does not exist, or Kafka hides it from the gateway's account.
    UNKNOWN_TOPIC = "unknown_topic", 404, "not_found", 40401
    #: The client chose a partition that does not exist.
    UNKNOWN_PARTITION = "unknown_partition", 404, "not_found", 40402
    #: The path does not take this method.
    METHOD_NOT_ALLOWED = "method_not_allowed", 405, "method_not_allowed", 405
    #: `Accept` allows none of the reply's types.
    NOT_ACCEPTABLE = "not_acceptable", 406, "not_acceptable", 406
    #: The upload stalled, or outlasted `server.uploadTimeout`.
    UPLOAD_TIMEOUT = "upload_timeout", 408, "request_timeout", 408
    #: The body, the batch or one record is past the limit that the message names.
    TOO_LARGE = "too_large", 413, "request_entity_too_large", 413
    #: The `Content-Type` or `Content-Encoding` is not served.
    UNSUPPORTED_MEDIA_TYPE = "unsupported_media_type", 415, "unsupported_media_type", 415
    #: The JSON is not a produce request, or a record has a reserved header.
    INVALID_ENVELOPE = "invalid_envelope", 422, "invalid_content", 422, 400
    #: The batch names no value schema, or no key schema (42201).
    SCHEMA_NOT_NAMED = "schema_not_named", 422, "invalid_content", 42202
    #: The field at `path` does not fit its schema, and the record was not quarantined.
    INVALID_RECORD = "invalid_record", 422, "invalid_content", 42203, 400
    #: The registry has no such subject, id or version. Register it.
    UNKNOWN_SCHEMA = "unknown_schema", 422, "schema_not_found", 42205, 42207
    #: The schema is invalid or does not map to the topic's, or the subject has a write rule.
    UNUSABLE_SCHEMA = "unusable_schema", 422, "schema_not_found", 42205
    #: A v3 body holds no record.
    EMPTY_STREAM = "empty_stream", 422, "invalid_content", 42206
    #: The same key came with another body.
    IDEMPOTENCY_KEY_REUSED = "idempotency_key_reused", 422, "idempotency_key_reused", 422
    #: The sender has spent its quota on this gateway.
    QUOTA_EXCEEDED = "quota_exceeded", 429, "quota_exceeded", 429
    #: A fault in Sluicegate. Report it, with the stack from standard error.
    INTERNAL_ERROR = "internal_error", 500, "unknown", 500
    #: Kafka refused the records. The log's `detail` has its reason.
    KAFKA_FAILED = "kafka_failed", 500, "kafka_send_failure", 50002
    #: The registry fails, and the schema is not cached.
    REGISTRY_UNAVAILABLE = "registry_unavailable", 502, "bad_gateway", 50002
    #: Kafka refuses the gateway's own login or rights. A 401 would make apps drop their tokens.
    KAFKA_REFUSED = "kafka_refused", 502, "bad_gateway", 50002
    #: A source of keys fails, and no known key signed the token.
    KEYS_UNAVAILABLE = "keys_unavailable", 503, "keys_unavailable", 50003
    #: The block list has not been read yet, or not for five minutes.
    BLOCKS_UNAVAILABLE = "blocks_unavailable", 503, "blocks_unavailable", 50003
    #: `quarantine.enabled` is true but its topic cannot be had, or a stream met a shutdown.
    UNAVAILABLE = "unavailable", 503, "unavailable", 50003
    #: The batch is valid, but this gateway only rehearses and stores nothing.
    REHEARSAL = "rehearsal", 503, "rehearsal", 50003
    #: The post's deadline passed while it waited for the CPU.
    REQUEST_TIMEOUT = "request_timeout", 503, "timeout", 50003
    #: The client closed its connection while its post waited.
    CLIENT_GONE = "client_gone", 503, "timeout", 50003
    #: The gateway is short of CPU, or a cap is full. Add gateways, unless Kafka is slow.
    OVERLOADED = "overloaded", 503, "overloaded", 50003
    #: No broker or producer answers, or an earlier delivery to the partition is overdue.
    KAFKA_UNAVAILABLE = "kafka_unavailable", 503, "kafka_unavailable", 50003
    #: A partition lacks its leader or replicas, or a producer ended.
    KAFKA_INTERRUPTED = "kafka_interrupted", 503, "kafka_unavailable", 50003
    #: Kafka did not acknowledge in time. Delivery goes on, and a resend takes it over.
    KAFKA_TIMEOUT = "kafka_timeout", 504, "kafka_timeout", 50003


class CheckFailed(Exception):
    """A request was refused for a known reason.

    The message is shown to the client, and must never quote a token or a record's value.
    """

    check: Reason
    #: The field at fault, such as `records[3].value.time`.
    path: str | None = None
    #: Further text for the operator alone.
    detail: str | None = None
    #: When it is worth trying again, if that is known.
    retry_after_s: float | None = None


class Refused(CheckFailed):
    """For the reasons that no caller needs to catch by a class of their own."""

    def __init__(self, check: Reason, message: str, path: str | None = None) -> None:
        super().__init__(message)
        self.check, self.path = check, path


class Unavailable(CheckFailed):
    """The gateway cannot do the work now. Nothing was written."""

    check = Reason.UNAVAILABLE


class Overloaded(Unavailable):
    check = Reason.OVERLOADED


def error_body(error: str, error_code: int, message: str) -> dict[str, object]:
    """The body of every failure's reply, which both RADAR's and Confluent's clients can read."""
    return {
        "error": error,
        "error_description": message,
        "error_code": error_code,
        "message": message,
    }
