"""The one table of reasons for which a request fails, and the base of every expected failure."""

from enum import StrEnum
from typing import Self


class Reason(StrEnum):
    """Why a request failed. The value is its name in the log, the metrics and the console."""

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

    BAD_REQUEST = "bad_request", 400, "bad_request", 400
    BROKEN_BODY = "broken_body", 400, "bad_content", 400
    MALFORMED_JSON = "malformed_json", 400, "malformed_json", 400
    MALFORMED_RECORD_SET = "malformed_record_set", 400, "bad_content", 400
    TOKEN_MISSING = "token_missing", 401, "token_missing", 40101
    TOKEN_REJECTED = "token_rejected", 401, "token_unverified", 40101
    FORBIDDEN = "forbidden", 403, "permission_mismatch", 40301
    BLOCKED = "blocked", 403, "blocked", 40301
    NOT_FOUND = "not_found", 404, "not_found", 404
    UNKNOWN_TOPIC = "unknown_topic", 404, "not_found", 40401
    UNKNOWN_PARTITION = "unknown_partition", 404, "not_found", 40402
    METHOD_NOT_ALLOWED = "method_not_allowed", 405, "method_not_allowed", 405
    NOT_ACCEPTABLE = "not_acceptable", 406, "not_acceptable", 406
    UPLOAD_TIMEOUT = "upload_timeout", 408, "request_timeout", 408
    TOO_LARGE = "too_large", 413, "request_entity_too_large", 413
    UNSUPPORTED_MEDIA_TYPE = "unsupported_media_type", 415, "unsupported_media_type", 415
    INVALID_ENVELOPE = "invalid_envelope", 422, "invalid_content", 422, 400
    SCHEMA_NOT_NAMED = "schema_not_named", 422, "invalid_content", 42202
    INVALID_RECORD = "invalid_record", 422, "invalid_content", 42203, 400
    UNKNOWN_SCHEMA = "unknown_schema", 422, "schema_not_found", 42205, 42207
    UNUSABLE_SCHEMA = "unusable_schema", 422, "schema_not_found", 42205
    EMPTY_STREAM = "empty_stream", 422, "invalid_content", 42206
    IDEMPOTENCY_KEY_REUSED = "idempotency_key_reused", 422, "idempotency_key_reused", 422
    QUOTA_EXCEEDED = "quota_exceeded", 429, "quota_exceeded", 429
    INTERNAL_ERROR = "internal_error", 500, "unknown", 500
    KAFKA_FAILED = "kafka_failed", 500, "kafka_send_failure", 50002
    REGISTRY_UNAVAILABLE = "registry_unavailable", 502, "bad_gateway", 50002
    # Kafka's refusal of the gateway is never 401 or 403, which would make an app discard its token.
    KAFKA_REFUSED = "kafka_refused", 502, "bad_gateway", 50002
    KEYS_UNAVAILABLE = "keys_unavailable", 503, "keys_unavailable", 50003
    BLOCKS_UNAVAILABLE = "blocks_unavailable", 503, "blocks_unavailable", 50003
    UNAVAILABLE = "unavailable", 503, "unavailable", 50003
    REHEARSAL = "rehearsal", 503, "rehearsal", 50003
    REQUEST_TIMEOUT = "request_timeout", 503, "timeout", 50003
    CLIENT_GONE = "client_gone", 503, "timeout", 50003
    OVERLOADED = "overloaded", 503, "overloaded", 50003
    KAFKA_UNAVAILABLE = "kafka_unavailable", 503, "kafka_unavailable", 50003
    KAFKA_INTERRUPTED = "kafka_interrupted", 503, "kafka_unavailable", 50003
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
